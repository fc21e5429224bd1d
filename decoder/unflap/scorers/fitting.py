"""What the trained scorers share: picking the usable frames, and checking stored numbers.

Recordings hold failed reads, and may fill much of the memory. So ranges and spreads are measured
in ways that a wild value does not move, and no more than one copy of the frames is made.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from unflap.arrays import Flags, Floats, Ints, describe_shape
from unflap.errors import InputError
from unflap.example import Example

_LARGEST_STORED = 1e100  # so that no product overflows
_LARGEST_VALUE = np.float64(1e25)  # in a frame
_FRAMES_FOR_A_MEDIAN = 5_000
_VALUES_PER_COPY = 2**18
_SPREAD_PER_DEVIATION = 1.4826  # for normal noise


def labelled(examples: Sequence[Example], labels: Sequence[str]) -> tuple[Floats, Ints]:
    """The frames (T, *shape) that have a label and a value, and their labels (T,)."""
    _check_examples(examples, labels)
    selections = [usable_indices(example) for example in examples]
    truths = []
    for example, indices in zip(examples, selections, strict=True):
        truths.append(example.labels[indices])
    truth = np.concatenate(truths, dtype=np.int64)

    frames_per_label = np.bincount(truth, minlength=len(labels))
    if not frames_per_label.all():
        absent_label = labels[int(frames_per_label.argmin())]
        raise InputError(
            f"no frame with a value is labelled {absent_label!r}; "
            "training needs examples of every label"
        )

    frames = _gather(examples, selections)
    if np.fmin.reduce(frames, axis=None) == np.fmax.reduce(frames, axis=None):
        raise InputError("every frame is the same, so there is nothing to learn from")
    return frames, truth


def _check_examples(examples: Sequence[Example], labels: Sequence[str]) -> None:
    if len(labels) < 2:
        raise InputError(f"training needs at least two labels, found {list(labels)}")
    for example in examples:
        shape = example.frames.shape[1:]
        first_shape = examples[0].frames.shape[1:]
        if shape != first_shape:
            raise InputError(
                f"all frames must have one shape, but {examples[0].name} has "
                f"{describe_shape(first_shape)} and {example.name} has {describe_shape(shape)}"
            )
        if example.labels.shape != (len(example.frames),):
            raise InputError(
                f"{example.name} has {len(example.frames)} frames but {example.labels.size} labels"
            )
        highest_label = example.labels.max(initial=0)
        if highest_label >= len(labels):
            raise InputError(f"{example.name} has label {highest_label}, beyond {list(labels)}")
    if not any((example.labels >= 0).any() for example in examples):
        raise InputError("training needs labelled frames, and there are none")


def _gather(examples: Sequence[Example], selections: Sequence[Ints]) -> Floats:
    """The selected frames (T, *shape) of all examples, with NaN for values out of range."""
    shape = examples[0].frames.shape[1:]
    frames = np.empty((sum(map(len, selections)), *shape))
    start = 0
    for example, indices in zip(examples, selections, strict=True):
        part_count = 1 + example.frames.size // _VALUES_PER_COPY
        for part in np.array_split(indices, part_count):
            values = example.frames[part]
            stop = start + len(part)
            frames[start:stop] = np.where(in_range(values), values, np.nan)
            start = stop
    return frames


def usable_indices(example: Example) -> Ints:
    """The indices of the frames that have a label and at least one value."""
    frame_axes = tuple(range(1, example.frames.ndim))
    has_value = in_range(example.frames).any(axis=frame_axes)
    has_label = example.labels >= 0
    return np.flatnonzero(has_value & has_label)


def in_range(values: Floats) -> Flags:
    """False for NaN, and for values so large that training takes them as missing."""
    return (values >= -_LARGEST_VALUE) & (values <= _LARGEST_VALUE)


def usual_range(values: Floats, truth: Ints) -> tuple[float, float]:
    """The range of `values` (T, ...), without the wildest of each label in `truth` (T,)."""
    ends: list[float] = []
    for label in np.unique(truth):
        ends += _trimmed_ends(values[truth == label].ravel())
    return min(ends, default=0.0), max(ends, default=0.0)


def _trimmed_ends(values: Floats) -> list[float]:
    """The lowest and highest but for a thousandth at each end, if any. Reorders `values`."""
    count = values.size - np.count_nonzero(np.isnan(values))
    if count == 0:
        return []
    first = count // 1000
    if count >= 20:  # enough to spare one
        first += 1
    last = count - 1 - first
    values.partition([first, last])  # NaN sorts last
    return [float(values[first]), float(values[last])]


def clipping_range(low: float, high: float) -> tuple[float, float]:
    """Twice as wide as a usual range: room for real values, but none for a failed read."""
    room = (high - low) / 2
    return low - room, high + room


def idle_sample(frames: Floats, truth: Ints) -> Floats:
    """The idle frames, or enough of them for a median, evenly spaced."""
    idle_indices = np.flatnonzero(truth == 0)
    count = min(len(idle_indices), _FRAMES_FOR_A_MEDIAN)
    positions = np.arange(count) * len(idle_indices) // count
    return frames.take(idle_indices[positions], axis=0)


def robust_spread(values: Floats, axis: int | None = None) -> Floats:
    """The standard deviation that the median absolute deviation implies."""
    deviations = values - np.nanmedian(values, axis, keepdims=True)
    np.abs(deviations, out=deviations)
    median_deviation = np.nanmedian(deviations, axis, overwrite_input=True)
    return np.asarray(_SPREAD_PER_DEVIATION * median_deviation)


def count_transitions(examples: Sequence[Example], label_count: int) -> Ints:
    """How often (L, L) one label is followed by another or by itself, indexed [from, to]."""
    counts = np.zeros((label_count, label_count), np.int64)
    for example in examples:
        before = example.labels[:-1]
        after = example.labels[1:]
        both_labelled = (before >= 0) & (after >= 0)
        np.add.at(counts, (before[both_labelled], after[both_labelled]), 1)
    return counts


def as_field(array: Floats | Ints) -> tuple[Any, ...]:
    """An array as a scorer's field holds it: flat, immutable, and of Python's own numbers."""
    return tuple(array.ravel().tolist())


def check_numbers(
    name: str,
    values: ArrayLike,
    count: int = 1,
    low: float = -_LARGEST_STORED,
    high: float = _LARGEST_STORED,
) -> None:
    """Kernels check no bounds, so a model's numbers are checked when it is made or loaded."""
    numbers = np.asarray(values, np.float64).ravel()
    if len(numbers) != count:
        raise InputError(f"{name} must hold {count} numbers, found {len(numbers)}")
    allowed = (numbers >= low) & (numbers <= high)
    if not allowed.all():
        raise InputError(f"{name} must be from {low:g} to {high:g}, found {numbers[~allowed][0]}")
