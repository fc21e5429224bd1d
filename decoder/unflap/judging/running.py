"""Running models over examples as the daemon would, with the results laid end to end."""

from collections.abc import Sequence

import numpy as np

from unflap.arrays import Flags, Floats, Ints
from unflap.decoding.bank import DecoderBank
from unflap.decoding.kernels import DECIDED, DELAY, FRAME
from unflap.example import Example
from unflap.judging.rivals import MISSING, Stream
from unflap.model import Model


def first_frames(examples: Sequence[Example]) -> Flags:
    return np.concatenate([np.arange(len(example.frames)) == 0 for example in examples])


def alone(model: Model, examples: Sequence[Example]) -> tuple[Ints, Floats]:
    """Each frame's own verdict, or `MISSING`, and its margin."""
    parts = [
        (model.alone(costs), model.margin(costs))
        for example in examples
        for costs in model.costs_in_parts(example.frames, example.times)
    ]
    verdicts, margin = map(np.concatenate, zip(*parts, strict=True))
    return np.where(np.isnan(margin), MISSING, verdicts), margin


def online(models: Sequence[Model], examples: Sequence[Example]) -> list[Stream]:
    """The decisions of models that share one scorer, each example in a fresh region."""
    total = sum(len(example.frames) for example in examples)
    streams = [Stream(np.empty(total, np.int64), np.empty(total, np.int64)) for _ in models]
    banks = [DecoderBank(model.transitions, model.lag) for model in models]
    start = 0
    for example in examples:
        for bank in banks:
            bank.reset(0, frames=start)
        stop = start + len(example.frames)
        for costs in models[0].costs_in_parts(example.frames, example.times):
            rows, ends = np.zeros(len(costs), np.int64), np.zeros(len(costs), np.bool_)
            start += len(costs)
            ends[-1] = start == stop
            for bank, stream in zip(banks, streams, strict=True):
                decisions = bank.push(rows, costs, ends).decisions
                frames = decisions[:, FRAME]
                stream.labels[frames] = decisions[:, DECIDED]
                stream.sent[frames] = frames + decisions[:, DELAY]
    return streams
