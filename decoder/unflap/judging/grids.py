"""The values that tuning tries for each setting.

Readings come in any unit, so thresholds and bands are multiples of a typical frame's margin. Every
value is rounded before it is tried, so what is printed is exactly what was judged. A list starts
from the model's own value, which wins a tie.
"""

from collections.abc import Collection, Sequence

import numpy as np

from unflap.arrays import Floats, Ints
from unflap.errors import InputError
from unflap.example import Example
from unflap.judging import running
from unflap.judging.corrections import Correction
from unflap.judging.measures import episodes
from unflap.model import Model
from unflap.scorers.fitting import usual_range
from unflap.scorers.score import Score

FRAME_DELAYS = (0, 1, 2, 3, 5, 8, 13, 21, 34, 55)
# Delays as people write them, from 0.1 s to 12 h.
DURATIONS = (
    *(0.1, 0.2, 0.5, 1, 2, 3, 5, 10, 20, 30),
    *(60 * minutes for minutes in (1, 1.5, 2, 3, 5, 10, 15, 20, 30, 45)),
    *(3600 * hours for hours in (1, 2, 4, 8, 12)),
)
_MOST_DURATIONS = 20  # of more than these, only every other one is tried
_FINE_STEPS = (1, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10, 12, 15, 20, 25, 30, 40, 50)
_FINE_DURATIONS = [unit * step for unit in (1, 60, 3600) for step in _FINE_STEPS]

_PENALTY_FACTORS = (1, 1.4, 0.7, 2, 0.5, 3, 0.25, 4, 0.125, 8, 16, 32, 0)
_SHIFT_FACTORS = (0.15, -0.15, 0.3, -0.3, 0.5, -0.5, 0.8, -0.8)
_BAND_FACTORS = (0, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.65, 0.8, 0.95, 1.25, 1.5, 2, 3)
_UNSURE_FRAMES = 25


def penalties(model: Model) -> list[float]:
    penalty = model.penalty
    if not 0 < penalty < np.inf:
        penalty = 1
    return [_rounded(penalty * factor) for factor in _PENALTY_FACTORS]


def bands(margin: Floats) -> list[float]:
    typical = _typical(margin)
    return [_rounded(typical * factor, like=typical) for factor in _BAND_FACTORS]


def frame_durations(timeline: running.Timeline) -> list[float]:
    """`FRAME_DELAYS` in seconds. Each ends between two frames, so that jitter changes nothing."""
    intervals = timeline.seconds[timeline.seconds > 0]
    if not intervals.size:
        return [0]
    interval = float(np.median(intervals))
    delays = [_rounded((frames + 0.5) * interval) for frames in FRAME_DELAYS]
    return [0, *dict.fromkeys(delays)]


def durations(verdicts: Ints, truth: Ints, timeline: running.Timeline) -> list[float]:
    """Round delays, from the readings' short flickers to the truth's long stays."""
    flickers = _run_lengths(verdicts, timeline)
    shortest = 0.0
    if flickers.any():
        shortest = float(np.quantile(flickers[flickers > 0], 0.05)) / 2
    longest = _run_lengths(truth, timeline).max()
    delays = [delay for delay in DURATIONS if shortest <= delay <= longest]
    if len(delays) > _MOST_DURATIONS:
        delays = delays[::2]
    return [0, *delays]


def just_longer(corrections: Sequence[Correction], timeline: running.Timeline) -> list[float]:
    """For each corrected span, the least delay that outlasts it, and so spares longer ones."""
    delays = []
    for correction in corrections:
        length = timeline.seconds[correction.first : correction.stop].sum()
        for delay in _FINE_DURATIONS:
            if delay > length:
                delays.append(delay)
                break
    return delays


def threshold_of(model: Model) -> float:
    """0 for a scorer that has none."""
    return getattr(model.scorer, "threshold", 0.0)


def thresholds(
    model: Model, examples: Sequence[Example], margin: Floats, truth: Ints
) -> list[float]:
    """Values of the scorer's `threshold`, in its own units."""
    threshold = threshold_of(model)
    values = [threshold]
    if model.scorer.threshold_factors:  # its threshold does more than shift the margin
        for factor in model.scorer.threshold_factors:
            values.append(_rounded(threshold * factor))
        return _accepted(model, values)

    per_margin = _threshold_per_margin(model, examples, margin)
    if per_margin is None:
        return values
    typical_shift = abs(per_margin) * _typical(margin)
    for shift in _shifts(model, margin, truth):
        values.append(_rounded(threshold + shift * per_margin, like=typical_shift))
    return _accepted(model, values)


def margins(model: Model, examples: Sequence[Example]) -> Floats:
    """Each frame's evidence for `active`. For `score`, unclipped and in the readings' unit."""
    scorer = model.scorer
    if isinstance(scorer, Score):
        readings = np.concatenate([example.frames for example in examples], dtype=np.float64)
        return np.asarray((readings - scorer.threshold) * np.sign(scorer.scale))
    _, margin = running.alone(model, examples)
    return margin


def in_the_readings_units(
    model: Model, examples: Sequence[Example], fixed: Collection[str]
) -> Model:
    """Fit a `score` model that is still set for 0 to 1 to readings in watts, ppm or counts."""
    if not isinstance(model.scorer, Score) or model.scorer.scale != 1 or "scale" in fixed:
        return model
    readings = np.concatenate([example.frames for example in examples])
    truth = np.concatenate([example.labels for example in examples])
    medians = _medians_by_label(readings, truth)
    if medians is None:
        return model
    idle, active = medians
    low, high = usual_range(readings, truth)
    if idle == active or 0 <= low <= idle < active <= high <= 1:
        return model
    scale = active - idle
    if "threshold" in fixed:
        return model.replace(scale=_rounded(scale))
    middle = _rounded(idle + scale / 2, like=scale)
    return model.replace(threshold=middle, scale=_rounded(scale))


def _run_lengths(labels: Ints, timeline: running.Timeline) -> Floats:
    """In seconds, for each run of one label."""
    elapsed = np.append(0, timeline.seconds.cumsum())
    starts, stops, _ = episodes(labels, idle=None, opens=timeline.opens).T
    lengths: Floats = elapsed[stops] - elapsed[starts]
    return lengths


def _threshold_per_margin(
    model: Model, examples: Sequence[Example], margin: Floats
) -> float | None:
    """How far the threshold must rise to lower the margin by 1. None if it has no effect."""
    step = abs(getattr(model.scorer, "scale", 1)) / 100
    nudged = model.replace(threshold=threshold_of(model) + step)
    with np.errstate(invalid="ignore"):
        drop = margin - margins(nudged, examples)
    moved = np.flatnonzero(np.isfinite(drop) & (drop != 0))
    if not moved.size:
        return None
    # Only the frames nearest to a toss-up: sure ones may be clipped, and move less.
    least_sure_first = moved[np.abs(margin[moved]).argsort()]
    return step / float(np.median(drop[least_sure_first[:_UNSURE_FRAMES]]))


def _shifts(model: Model, margin: Floats, truth: Ints) -> list[float]:
    """Thresholds on the margin: around 0, and between the labels in case 0 is far off."""
    typical = _typical(margin)
    shifts = [typical * factor for factor in _SHIFT_FACTORS]
    medians = _medians_by_label(margin, truth)
    if medians is None:
        return shifts
    idle, active = medians
    shifts += np.linspace(idle, active, 6)[1:-1].tolist()
    if isinstance(model.scorer, Score):
        # A washer rests at 1 W, pauses at 5 W and heats at 2,000 W.
        for share in (0.01, 0.03):
            shifts.append(idle + (active - idle) * share)
    return shifts


def _medians_by_label(values: Floats, truth: Ints) -> tuple[float, float] | None:
    """Of the idle frames and of the active ones, if there are both."""
    is_finite = np.isfinite(values)
    idle = values[is_finite & (truth == 0)]
    active = values[is_finite & (truth == 1)]
    if not (idle.size and active.size):
        return None
    return float(np.median(idle)), float(np.median(active))


def _accepted(model: Model, values: Sequence[float]) -> list[float]:
    """Without repeats, and without the thresholds that the scorer does not take."""
    accepted = []
    for value in dict.fromkeys(values):
        try:
            model.replace(threshold=value)
        except InputError:
            continue
        accepted.append(value)
    return accepted


def _typical(margin: Floats) -> float:
    sizes = np.abs(margin[np.isfinite(margin) & (margin != 0)])
    if not sizes.size:
        return 1.0
    return float(np.median(sizes))


def _rounded(value: float, like: float | None = None) -> float:
    """To the third digit of `like`, or of the value itself, so that a person can copy it."""
    if like is None:
        like = value
    magnitude = int(np.floor(np.log10(abs(like) or 1)))
    return float(round(value, 2 - magnitude))
