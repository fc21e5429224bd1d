"""The settings that tuning tries. Each list starts from the model's own, which wins a tie."""

from collections.abc import Collection, Sequence
from contextlib import suppress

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

WAITS = (0, 1, 2, 3, 5, 8, 13, 21, 34, 55)  # on and off delays, in frames
# Delays as people write them, from 0.1 s to 12 h.
DURATIONS = (
    *(0.1, 0.2, 0.5, 1, 2, 3, 5, 10, 20, 30),
    *(60 * m for m in (1, 1.5, 2, 3, 5, 10, 15, 20, 30, 45)),
    *(3600 * h for h in (1, 2, 4, 8, 12)),
)
_STEPS = (1, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10, 12, 15, 20, 25, 30, 40, 50)
_FINE_DURATIONS = [unit * step for unit in (1, 60, 3600) for step in _STEPS]
_MOST_DURATIONS = 16
_PENALTIES = (1, 1.4, 0.7, 2, 0.5, 3, 0.25, 4, 0.125, 8, 16, 32, 0)  # times the model's own
# These two are in units of a typical frame's margin.
_OFFSETS = (0.15, -0.15, 0.3, -0.3, 0.5, -0.5, 0.8, -0.8)
_BANDS = (0, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.65, 0.8, 0.95, 1.25, 1.5, 2, 3)


def penalties(model: Model) -> list[float]:
    own = model.penalty if 0 < model.penalty < np.inf else 1
    return [_rounded(own * factor, own * factor) for factor in _PENALTIES]


def bands(margin: Floats) -> list[float]:
    unit = _typical(margin)
    return [_rounded(unit * factor, unit) for factor in _BANDS]


def frame_durations(interval: float) -> list[float]:
    """`WAITS` in seconds. Each ends between two frames, so that jitter changes nothing."""
    lengths = [(wait + 0.5) * interval for wait in WAITS]
    return [0, *dict.fromkeys(_rounded(each, each) for each in lengths if each)]


def durations(verdicts: Ints, truth: Ints, timeline: running.Timeline) -> list[float]:
    """Round delays, from the readings' short flickers to the truth's long stays."""
    elapsed = np.append(0, timeline.seconds.cumsum())
    flickers, stays = (
        np.diff(elapsed[episodes(labels, None, timeline.opens)[:, :2]])[:, 0]
        for labels in (verdicts, truth)
    )
    shortest = np.quantile(flickers[flickers > 0], 0.05) / 2 if flickers.any() else 0
    found = [each for each in DURATIONS if shortest <= each <= stays.max()]
    return [0, *found[:: 1 + len(found) // (_MOST_DURATIONS + 5)]]


def just_longer(corrections: Sequence[Correction], timeline: running.Timeline) -> list[float]:
    """For each corrected span, the least delay that outlasts it, and so spares longer ones."""
    found = []
    for correction in corrections:
        length = timeline.seconds[correction.first : correction.stop].sum()
        longer = [each for each in _FINE_DURATIONS if each > length]
        found += longer[:1]
    return found


def thresholds(
    model: Model, examples: Sequence[Example], margin: Floats, truth: Ints
) -> list[float]:
    """Values of the scorer's `threshold`, in its own units."""
    own: float = model.scorer.threshold  # type: ignore[attr-defined]
    if factors := model.scorer.threshold_factors:  # it does more than shift the margin
        return _accepted(model, [own, *(_rounded(own * each, own * each) for each in factors)])
    step = abs(getattr(model.scorer, "scale", 1)) / 100
    with np.errstate(invalid="ignore"):
        moved = margin - margins(model.replace(threshold=own + step), examples)
    changed = np.flatnonzero(np.isfinite(moved) & (moved != 0))
    if not changed.size:
        return [own]
    # Only the frames nearest to a toss-up: sure ones may be clipped, and move less.
    unsure = changed[np.abs(margin[changed]).argsort()[:25]]
    unit = step / float(np.median(moved[unsure]))
    size = abs(unit) * _typical(margin)
    shifts = _shifts(margin, truth, tails=isinstance(model.scorer, Score))
    return _accepted(model, [own, *(_rounded(own + shift * unit, size) for shift in shifts)])


def margins(model: Model, examples: Sequence[Example]) -> Floats:
    """Each frame's evidence for `active`. For `score`, unclipped and in the readings' unit."""
    if not isinstance(scorer := model.scorer, Score):
        return running.alone(model, examples)[1]
    readings = np.concatenate([example.frames for example in examples], dtype=np.float64)
    return np.asarray((readings - scorer.threshold) * np.sign(scorer.scale))


def _shifts(margin: Floats, truth: Ints, tails: bool) -> list[float]:
    """Thresholds on the margin: around 0, and between the labels in case 0 is far off."""
    found = [_typical(margin) * factor for factor in _OFFSETS]
    idle, active = (margin[(truth == label) & np.isfinite(margin)] for label in (0, 1))
    if idle.size and active.size:
        low, high = np.median(idle), np.median(active)
        found += np.linspace(low, high, 6)[1:-1].tolist()
        if tails:  # a washer rests at 1 W, pauses at 5 W and heats at 2,000 W
            found += [low + (high - low) * share for share in (0.01, 0.03)]
    return found


def _accepted(model: Model, values: Sequence[float]) -> list[float]:
    """Without repeats, and without the thresholds that the scorer does not take."""
    accepted = []
    for value in dict.fromkeys(values):
        with suppress(InputError):
            model.replace(threshold=value)
            accepted.append(value)
    return accepted


def in_the_readings_units(
    model: Model, examples: Sequence[Example], fixed: Collection[str]
) -> Model:
    """Fit a `score` model that is still set for 0 to 1 to readings in watts, ppm or counts."""
    if not isinstance(model.scorer, Score) or model.scorer.scale != 1 or "scale" in fixed:
        return model
    readings = np.concatenate([example.frames for example in examples])
    truth = np.concatenate([example.labels for example in examples])
    sides = [readings[(truth == label) & np.isfinite(readings)] for label in (0, 1)]
    if not all(side.size for side in sides):
        return model
    idle, active = (float(np.median(side)) for side in sides)
    low, high = usual_range(readings, truth)
    if idle == active or 0 <= low <= idle < active <= high <= 1:
        return model
    scale = active - idle
    middle = None if "threshold" in fixed else _rounded(idle + scale / 2, scale)
    return model.replace(threshold=middle, scale=_rounded(scale, scale))


def _typical(margin: Floats) -> float:
    sizes = np.abs(margin[np.isfinite(margin) & (margin != 0)])
    return float(np.median(sizes)) if sizes.size else 1.0


def _rounded(value: float, size: float) -> float:
    """To the third digit of `size`, so that a person can copy it."""
    return float(round(value, 2 - int(np.floor(np.log10(abs(size) or 1)))))
