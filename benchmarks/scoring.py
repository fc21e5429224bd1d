"""`bayes` scoring against scikit-learn's CategoricalNB, which gets its pixels ready quantised."""

import functools
import timeit
from collections.abc import Callable

import numpy as np
from sklearn.naive_bayes import CategoricalNB

from unflap import Example
from unflap.arrays import Floats
from unflap.compiled import compile_now
from unflap.training import train

CASES = (  # shape, levels, classes, frames in a call
    ((10, 10), 5, 23, 1),
    ((10, 10), 5, 23, 100),
    ((10, 10), 5, 23, 10_000),
    ((10, 10), 256, 23, 10_000),
    ((24, 32), 5, 2, 2_000),
)


@compile_now()
def measure() -> list[tuple[str, float, float]]:
    """The case, and our and scikit-learn's nanoseconds per frame."""
    return [_compare(*case) for case in CASES]


def _compare(
    shape: tuple[int, int], levels: int, classes: int, count: int
) -> tuple[str, float, float]:
    rng = np.random.default_rng(0)
    templates = rng.integers(0, 256, (classes, *shape))
    truth = np.arange(2_000 + count) % classes
    images = (templates[truth] + rng.normal(0, 30, (len(truth), *shape))).round().clip(0, 255)
    known, fresh = Example("images", images[:2_000], truth[:2_000]), images[2_000:]

    def quantised(frames: Floats) -> Floats:
        return (frames.reshape(len(frames), -1) * (levels / 256)).astype(np.intp)

    model = train("bayes", [known], list(map(str, range(classes))), levels=levels)
    rival = CategoricalNB(min_categories=levels).fit(quantised(known.frames), known.labels)
    ours = functools.partial(model.costs, fresh)
    theirs = functools.partial(rival.predict_joint_log_proba, quantised(fresh))
    if (ours().argmin(axis=1) == theirs().argmax(axis=1)).mean() < 0.95:
        raise RuntimeError("the two classifiers disagree, so their times do not compare")
    case = f"{shape[0]}x{shape[1]}, {levels} levels, {classes} classes, {count:,} a call"
    return case, _nanoseconds(ours, count), _nanoseconds(theirs, count)


def _nanoseconds(call: Callable[[], object], frames: int) -> float:
    calls = max(1, min(50, 2_000 // frames))
    return min(timeit.repeat(call, number=calls, repeat=9)) / calls / frames * 1e9
