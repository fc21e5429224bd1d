"""How well a way of training does on frames that it was not trained on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from unflap.example import Example
from unflap.judging import running
from unflap.judging.contest import Outcome
from unflap.judging.folds import Folds, deal
from unflap.judging.measures import Judge, Measures, summarise
from unflap.judging.rivals import MISSING
from unflap.judging.tuning import Progress, idle_label
from unflap.model import Model


@dataclass(frozen=True)
class Validation:
    truth: Measures
    alone: Outcome
    online: Outcome
    majority: float  # the accuracy of always answering the commonest label
    missing: int  # labelled frames that had no value, or were impossible in every state
    folds: Folds


def cross_validate(
    fit: Callable[[Sequence[Example]], Model],
    examples: Sequence[Example],
    progress: Progress = lambda _: None,
) -> Validation:
    """Fit with each fold's labels hidden, and judge that fold.

    Sequences are decoded whole, so that a block's edge is not taken for a fresh start.
    """
    folds, truth = deal(examples), [example.labels for example in examples]
    lengths = list(map(len, truth))
    owners = np.repeat(np.arange(len(examples)), lengths)
    verdicts, decided, waits = np.zeros((3, len(owners)), np.int64)
    for fold in range(folds.number):
        held = folds.of_frame == fold
        parts = zip(examples, np.split(held, np.cumsum(lengths)[:-1]), strict=True)
        model = fit([replace(one, labels=np.where(hide, -1, one.labels)) for one, hide in parts])
        numbers = np.unique(owners[held])
        tested, among = [examples[number] for number in numbers], held[np.isin(owners, numbers)]
        stream = running.online([model], tested)[0]
        verdicts[held] = running.alone(model, tested)[0][among]
        decided[held] = stream.labels[among]
        waits[held] = (stream.sent - np.arange(len(among)))[among]
        progress((fold + 1) / folds.number)
    judge, labels = Judge(truth, idle_label(model.scorer.labels)), np.concatenate(truth)
    frames = np.arange(len(labels))
    return Validation(
        truth=summarise(judge.tally(labels)[0]),
        alone=Outcome.of(judge.tally(verdicts.clip(min=0), frames)),
        online=Outcome.of(judge.tally(decided, frames + waits)),
        majority=float(np.bincount(labels[labels >= 0]).max() / (labels >= 0).sum()),
        missing=int(((verdicts == MISSING) & (labels >= 0)).sum()),
        folds=folds,
    )
