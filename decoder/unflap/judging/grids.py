"""The settings that tuning tries. Each list starts from the model's own, which wins a tie."""

from collections.abc import Collection, Sequence
from contextlib import suppress

import numpy as np

from unflap.arrays import Floats, Ints
from unflap.errors import InputError
from unflap.example import Example
from unflap.judging import running
from unflap.model import Model
from unflap.scorers.fitting import usual_range
from unflap.scorers.score import Score

WAITS = (0, 1, 2, 3, 5, 8, 13, 21, 34, 55)  # on and off delays, in frames
_PENALTIES = (1, 1.4, 0.7, 2, 0.5, 3, 0.25, 4, 0.125, 8, 16, 32, 0)  # times the model's own
# These two are in units of a typical frame's margin.
_OFFSETS = (0, 0.15, -0.15, 0.3, -0.3, 0.5, -0.5, 0.8, -0.8)
_BANDS = (0, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.65, 0.8, 0.95, 1.25, 1.5, 2, 3)


def penalties(model: Model) -> list[float]:
    own = model.penalty if 0 < model.penalty < np.inf else 1
    return [_rounded(own * factor, own * factor) for factor in _PENALTIES]


def bands(margin: Floats) -> list[float]:
    unit = _typical(margin)
    return [_rounded(unit * factor, unit) for factor in _BANDS]


def offsets(margin: Floats, truth: Ints) -> list[float]:
    """Thresholds on the margin: around 0, and between the labels in case 0 is far off."""
    unit = _typical(margin)
    found = [unit * factor for factor in _OFFSETS]
    sides = [margin[(truth == label) & np.isfinite(margin)] for label in (0, 1)]
    if all(side.size for side in sides):
        found += np.linspace(np.median(sides[0]), np.median(sides[1]), 6)[1:-1].tolist()
    return list(dict.fromkeys(_rounded(offset, unit) for offset in found))


def multiples(model: Model) -> list[float]:
    """The values of `threshold` for a scorer that has `threshold_factors`."""
    own: float = model.scorer.threshold  # type: ignore[attr-defined]
    values = (own * factor for factor in model.scorer.threshold_factors)
    return _accepted(model, [own, *(_rounded(value, value) for value in values)])


def thresholds(
    model: Model, examples: Sequence[Example], margin: Floats, shifts: Sequence[float]
) -> list[float]:
    """The values of the scorer's `threshold`, in its own units, that shift the margin so."""
    own: float = model.scorer.threshold  # type: ignore[attr-defined]
    step = abs(getattr(model.scorer, "scale", 1)) / 100
    with np.errstate(invalid="ignore"):
        moved = margin - running.alone(model.replace(threshold=own + step), examples)[1]
    changed = np.flatnonzero(np.isfinite(moved) & (moved != 0))
    if not changed.size:
        return [own]
    # Only the frames nearest to a toss-up: sure ones may be clipped, and move less.
    unsure = changed[np.abs(margin[changed]).argsort()[:25]]
    unit = step / float(np.median(moved[unsure]))
    size = abs(unit) * _typical(margin)
    values = (_rounded(own + shift * unit, size) for shift in shifts if shift)
    return _accepted(model, [own, *values])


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
