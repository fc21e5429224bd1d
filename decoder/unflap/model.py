"""A model is a scorer with its own penalty and lag. Its file is JSON, so loading runs no code."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from unflap.arrays import Floats, Ints, Memory, describe_shape
from unflap.decoding.bank import DecoderBank
from unflap.decoding.offline import viterbi
from unflap.decoding.transitions import Transitions, as_costs
from unflap.errors import InputError
from unflap.scorers.base import Scorer
from unflap.scorers.bayes import Bayes
from unflap.scorers.classes import Classes
from unflap.scorers.linear import COVERAGE, LinearGrid
from unflap.scorers.logistic import LinearVector
from unflap.scorers.margins import judge_frames
from unflap.scorers.places import Places
from unflap.scorers.presence import Presence
from unflap.scorers.score import Score

FORMAT_VERSION = 1
NOMINAL_INTERVAL = 0.1  # seconds between frames, where a recording does not say
_COSTS_PER_PART = 2**18


@dataclass(frozen=True)
class Model:
    scorer: Scorer
    penalty: float
    lag: int

    def __post_init__(self) -> None:
        _check_common_fields(self.scorer)
        DecoderBank(self.transitions, self.lag, regions=0)  # checks the penalty and the lag

    @functools.cached_property
    def transitions(self) -> Transitions:
        return self.scorer.transitions(self.penalty)

    def replace(self, **settings: Any) -> Self:
        """A copy with another `penalty`, `lag` or scorer setting. None keeps the model's own."""
        changes = {name: value for name, value in settings.items() if value is not None}
        penalty = changes.pop("penalty", self.penalty)
        lag = changes.pop("lag", self.lag)
        unknown_names = changes.keys() - set(self.scorer.settings)
        if unknown_names:
            raise InputError(f"`{min(unknown_names)}` does not apply to a {self.scorer.kind} model")
        scorer = msgspec.structs.replace(self.scorer, **changes)
        return type(self)(scorer, penalty, lag)

    @functools.cached_property
    def for_jpeg(self) -> Self:
        """The model for frames that came as JPEG: with `jpeg` on, unless that has been set."""
        if isinstance(self.scorer, Presence) and self.scorer.jpeg is msgspec.UNSET:
            return self.replace(jpeg=True)
        return self

    def costs(self, frames: ArrayLike, times: ArrayLike | None = None) -> Floats:
        """Costs (T, K) for the frames (T, *shape) of one fresh region."""
        return self.scorer.costs(*self._as_one_region(frames, times))

    def costs_in_parts(self, frames: ArrayLike, times: ArrayLike | None = None) -> Iterator[Floats]:
        """The same, a few megabytes at a time: `places` has nine costs for every pixel."""
        frames, rows, times, memory = self._as_one_region(frames, times)
        frames_per_part = _COSTS_PER_PART // self.transitions.states
        for start in range(0, len(frames), frames_per_part):
            part = slice(start, start + frames_per_part)
            yield self.scorer.costs(frames[part], rows[part], times[part], memory)

    def _as_one_region(
        self, frames: ArrayLike, times: ArrayLike | None
    ) -> tuple[Floats, Ints, Floats, Memory]:
        """The arguments of `Scorer.costs`, for a region that has seen nothing yet."""
        frames = np.ascontiguousarray(frames, np.float64)
        count = len(frames)
        shape = frames.shape[1:]
        self.scorer.check(shape)
        if times is None:
            times = np.arange(count) * NOMINAL_INTERVAL
        times = np.ascontiguousarray(times, np.float64)
        if times.shape != (count,):
            raise InputError(f"times must be {count} numbers, found shape {times.shape}")
        memory = np.zeros((1, self.scorer.memory_size(shape)), np.float32)
        rows = np.zeros(count, np.int64)
        return frames, rows, times, memory

    def offline(self, costs: Floats) -> Ints:
        """The labels (T,) of the cheapest path through `costs` (T, K)."""
        states = viterbi(costs, self.transitions)
        return self.transitions.labels[states]

    def judge(self, costs: Floats) -> tuple[Floats, Ints]:
        """Each frame by itself: its `margin` (T,) and its label `alone` (T,)."""
        costs = as_costs(costs, self.transitions.states)
        margins = np.empty(len(costs))
        labels = np.empty(len(costs), np.int64)
        judge_frames(costs, self._label_bounds, margins, labels)
        return margins, labels

    def alone(self, costs: Floats) -> Ints:
        """The labels (T,) of the frames, each judged by itself. A missing frame gets the first."""
        _, labels = self.judge(costs)
        return labels

    def margin(self, costs: Floats) -> Floats:
        """Each frame's own evidence (T,) against the first label, `idle`. NaN where missing."""
        margins, _ = self.judge(costs)
        return margins

    @functools.cached_property
    def _label_bounds(self) -> Ints:
        """Label i has the states from bounds[i] up to bounds[i + 1]."""
        labels = np.arange(len(self.scorer.labels) + 1)
        return np.searchsorted(self.transitions.labels, labels).astype(np.int64)

    def to_json(self) -> bytes:
        stored = _File(FORMAT_VERSION, self.penalty, self.lag, self.scorer)  # type: ignore[arg-type]
        return msgspec.json.encode(stored, enc_hook=np.generic.item)

    def save(self, path: Path | str) -> None:
        if not math.isfinite(self.penalty):  # JSON has no way to write it
            raise InputError(f"a model file's penalty must be finite, found {self.penalty}")
        Path(path).write_bytes(self.to_json())


def _check_common_fields(scorer: Scorer) -> None:
    """Check the fields that every scorer has."""
    labels = scorer.labels
    shape = scorer.shape
    columns = scorer.columns
    if len(set(labels)) != len(labels) or len(labels) < 2 or not all(labels):
        raise InputError(f"labels must be two or more different names, found {list(labels)}")
    if len(labels) > 2 and not isinstance(scorer, Bayes | Classes | LinearVector):
        raise InputError(f"a {scorer.kind} model has two labels, found {len(labels)}")
    if shape is not None and (len(shape) > 2 or min(shape, default=1) < 1):
        raise InputError(f"shape must be that of a number, a vector or a grid, found {list(shape)}")
    if isinstance(scorer, Score) and shape != ():
        raise InputError(f"a score model takes a number, found shape {shape}")
    if columns is not None and shape is not None and len(columns) != math.prod(shape):
        raise InputError(f"{len(columns)} columns do not fit {describe_shape(shape)}")


class _Header(msgspec.Struct):
    """Read first, so that a newer file asks for an upgrade, whatever else is in it."""

    format: int


class _File(_Header, forbid_unknown_fields=True):
    penalty: float
    lag: int
    scorer: Score | LinearGrid | LinearVector | Bayes | Places | Presence


BUILT_IN: dict[str, Callable[[], Model]] = {
    "coverage": lambda: Model(COVERAGE, penalty=0.15, lag=4),
    "presence": lambda: Model(Presence(), penalty=4.5, lag=64),
    # Two frames of a sure reading outweigh going there and back, one does not, and nothing ties.
    "score": lambda: Model(Score(), penalty=0.9, lag=8),
}


def load_model(name: Path | str) -> Model:
    """A built-in model by its name, or a model file."""
    if name in BUILT_IN:
        return BUILT_IN[str(name)]()
    try:
        text = Path(name).read_text("utf-8-sig")
        version = msgspec.json.decode(text, type=_Header).format
        if version != FORMAT_VERSION:
            raise InputError(f"it has format {version}; upgrade unflap to read it")
        stored = msgspec.json.decode(text, type=_File)
        return Model(stored.scorer, stored.penalty, stored.lag)
    except OSError as error:
        raise InputError(
            f"model {name} is none of {', '.join(BUILT_IN)}, and as a file: {error.strerror}"
        ) from None
    except (msgspec.DecodeError, ValueError, OverflowError, RecursionError) as error:
        raise InputError(f"{name} is not a usable model file: {error}") from None
