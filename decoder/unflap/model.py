"""A model is a scorer with its own penalty and lag. Its file is JSON, so loading runs no code."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from unflap import coverage
from unflap.arrays import Floats, Ints
from unflap.decoding.bank import DecoderBank
from unflap.decoding.offline import viterbi
from unflap.decoding.transitions import Transitions
from unflap.errors import InputError
from unflap.scorers.base import Scorer
from unflap.scorers.linear import LinearGrid
from unflap.scorers.presence import Presence
from unflap.scorers.score import Score

FORMAT_VERSION = 1
NOMINAL_INTERVAL = 0.1  # seconds between frames, where a recording does not say


@dataclass(frozen=True)
class Model:
    scorer: Scorer
    penalty: float
    lag: int

    def __post_init__(self) -> None:
        DecoderBank(self.transitions, self.lag, regions=0)  # checks the penalty and the lag

    @functools.cached_property
    def transitions(self) -> Transitions:
        return self.scorer.transitions(self.penalty)

    def replace(self, **settings: Any) -> Self:
        """A copy with another `penalty`, `lag` or scorer setting. None keeps the model's own."""
        given = {key: value for key, value in settings.items() if value is not None}
        penalty, lag = given.pop("penalty", self.penalty), given.pop("lag", self.lag)
        if unknown := given.keys() - set(self.scorer.settings):
            raise InputError(f"`{min(unknown)}` does not apply to a {self.scorer.kind} model")
        return type(self)(msgspec.structs.replace(self.scorer, **given), penalty, lag)

    def costs(self, frames: ArrayLike, times: ArrayLike | None = None) -> Floats:
        """Costs (T, K) for the frames (T, *shape) of one fresh region."""
        frames = np.ascontiguousarray(frames, np.float64)
        count, shape = len(frames), frames.shape[1:]
        self.scorer.check(shape)
        times = np.arange(count) * NOMINAL_INTERVAL if times is None else times
        times = np.ascontiguousarray(times, np.float64)
        if times.shape != (count,):
            raise InputError(f"times must be {count} numbers, found shape {times.shape}")
        memory = np.zeros((1, self.scorer.memory_size(shape)), np.float32)
        return self.scorer.costs(frames, np.zeros(count, np.int64), times, memory)

    def offline(self, costs: Floats) -> Ints:
        """The labels (T,) of the cheapest path."""
        return self.transitions.labels[viterbi(costs, self.transitions)]

    def alone(self, costs: Floats) -> Ints:
        """The labels (T,) of the frames, each judged by itself. A missing frame gets the first."""
        labels: Ints = self.transitions.labels[costs.argmin(axis=1)]
        return labels

    def to_json(self) -> bytes:
        stored = _File(FORMAT_VERSION, self.penalty, self.lag, self.scorer)  # type: ignore[arg-type]
        return msgspec.json.encode(stored, enc_hook=np.ndarray.tolist)

    def save(self, path: Path | str) -> None:
        Path(path).write_bytes(self.to_json())


class _Header(msgspec.Struct):
    format: int


class _File(_Header):
    penalty: float
    lag: int
    scorer: Score | LinearGrid | Presence


@functools.cache
def _coverage() -> Model:
    return Model(LinearGrid.fit(coverage.sequences(coverage.TRAINING)), penalty=0.15, lag=4)


BUILT_IN: dict[str, Callable[[], Model]] = {
    "coverage": _coverage,
    "presence": lambda: Model(Presence(), penalty=4.0, lag=8),
    # Two frames of a sure reading outweigh going there and back, one does not, and nothing ties.
    "score": lambda: Model(Score(), penalty=0.9, lag=8),
}


def load_model(name: Path | str) -> Model:
    """A built-in model by its name, or a model file."""
    if name in BUILT_IN:
        return BUILT_IN[str(name)]()
    try:
        text = Path(name).read_bytes()
        version = msgspec.json.decode(text, type=_Header).format
        if version != FORMAT_VERSION:
            raise InputError(f"model {name} has format {version}; upgrade unflap to read it")
        stored = msgspec.json.decode(text, type=_File, dec_hook=lambda _, lists: np.array(lists))
    except OSError as error:
        raise InputError(
            f"model {name} is none of {', '.join(BUILT_IN)}, and as a file: {error.strerror}"
        ) from None
    except msgspec.DecodeError as error:
        raise InputError(f"{name} is not a model file: {error}") from None
    return Model(stored.scorer, stored.penalty, stored.lag)
