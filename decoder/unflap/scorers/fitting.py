"""What the trained scorers share: picking the usable frames, and checking stored numbers."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from unflap.arrays import Flags, Floats, Ints, describe_shape
from unflap.errors import InputError
from unflap.example import Example

LARGEST = 1e100  # of any stored number, so that no product overflows
_LARGEST_VALUE = np.float64(1e25)
_ENOUGH = 5_000  # frames
_PART = 2**18  # values that are copied at a time


def labelled(examples: Sequence[Example], labels: Sequence[str]) -> tuple[Floats, Ints]:
    """The frames (T, *shape) that have a label and a value, and their labels (T,)."""
    if len(labels) < 2:
        raise InputError(f"training needs at least two labels, found {list(labels)}")
    for example in examples:
        shape, first = example.frames.shape[1:], examples[0].frames.shape[1:]
        if shape != first:
            raise InputError(
                f"all frames must have one shape, but {examples[0].name} has "
                f"{describe_shape(first)} and {example.name} has {describe_shape(shape)}"
            )
        if example.labels.shape != (len(example.frames),):
            raise InputError(
                f"{example.name} has {len(example.frames)} frames but {example.labels.size} labels"
            )
        if (highest := example.labels.max(initial=0)) >= len(labels):
            raise InputError(f"{example.name} has label {highest}, beyond {list(labels)}")
    if not any((example.labels >= 0).any() for example in examples):
        raise InputError("training needs labelled frames, and there are none")
    kept = [(example, usable(example)) for example in examples]
    truth = np.concatenate([example.labels[keep] for example, keep in kept], dtype=np.int64)
    counts = np.bincount(truth, minlength=len(labels))
    if not counts.all():
        raise InputError(
            f"no frame with a value is labelled {labels[int(counts.argmin())]!r}; "
            "training needs examples of every label"
        )
    frames, start = np.empty((len(truth), *examples[0].frames.shape[1:])), 0
    for example, keep in kept:
        for part in np.array_split(keep, 1 + example.frames.size // _PART):
            values = example.frames[part]
            frames[start : start + len(part)] = np.where(in_range(values), values, np.nan)
            start += len(part)
    if np.fmin.reduce(frames, axis=None) == np.fmax.reduce(frames, axis=None):
        raise InputError("every frame is the same, so there is nothing to learn from")
    return frames, truth


def usable(example: Example) -> Ints:
    """The indices of the frames that have a label and at least one value."""
    within = tuple(range(1, example.frames.ndim))
    seen = in_range(example.frames).any(axis=within)
    return np.flatnonzero(seen & (example.labels >= 0))


def in_range(values: Floats) -> Flags:
    """False for NaN, and for values so large that training takes them as missing."""
    return (values >= -_LARGEST_VALUE) & (values <= _LARGEST_VALUE)


def usual_range(values: Floats, truth: Ints) -> tuple[float, float]:
    """The range of the values, without each label's wildest thousandth."""
    ends = []
    for label in np.unique(truth):
        own = values[truth == label].ravel()
        if size := own.size - np.count_nonzero(np.isnan(own)):
            skip = size // 1000 + (size >= 20)
            own.partition([skip, size - 1 - skip])  # NaN sorts last
            ends += [float(own[skip]), float(own[size - 1 - skip])]
        del own  # before the next copy is made
    return min(ends, default=0.0), max(ends, default=0.0)


def idle_sample(frames: Floats, truth: Ints) -> Floats:
    """The idle frames, or an even spread of enough of them for a median."""
    idle = np.flatnonzero(truth == 0)
    count = min(len(idle), _ENOUGH)
    return frames.take(idle[np.arange(count) * len(idle) // count], axis=0)


def robust_spread(values: Floats, axis: int | None = None) -> Floats:
    """The standard deviation that the median absolute deviation implies."""
    deviations = values - np.nanmedian(values, axis, keepdims=True)
    np.abs(deviations, out=deviations)
    return np.asarray(1.4826 * np.nanmedian(deviations, axis, overwrite_input=True))


def changes(examples: Sequence[Example], labels: int) -> Ints:
    """How often each label follows each, indexed [from, to]."""
    counts = np.zeros((labels, labels), np.int64)
    for example in examples:
        before, after = example.labels[:-1], example.labels[1:]
        known = (before >= 0) & (after >= 0)
        np.add.at(counts, (before[known], after[known]), 1)
    return counts


def check_numbers(
    name: str, values: ArrayLike, count: int = 1, low: float = -LARGEST, high: float = LARGEST
) -> None:
    """Kernels check no bounds, so a model's numbers are checked when it is made or loaded."""
    numbers = np.asarray(values, np.float64).ravel()
    if len(numbers) != count:
        raise InputError(f"{name} must hold {count} numbers, found {len(numbers)}")
    if (wrong := numbers[~((numbers >= low) & (numbers <= high))]).size:
        raise InputError(f"{name} must be from {low:g} to {high:g}, found {wrong[0]}")
