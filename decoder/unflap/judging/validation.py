"""Cross-validation: judging a fit on frames that had no say in it.

Neighbouring frames are near copies, so a frame that was held out alone would be no test. Folds are
therefore made of whole sequences or long blocks.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from unflap.arrays import Flags, Ints
from unflap.errors import InputError
from unflap.example import Example
from unflap.judging import running
from unflap.judging.jobs import Progress, no_progress
from unflap.judging.measures import Judge, Measures, Outcome, idle_label, summarise
from unflap.model import Model

FOLDS = 5
_MOST_IN_ONE_FOLD = 0.8  # the share of a label's frames


class Folds(NamedTuple):
    of_frame: Ints  # for the sequences laid end to end; 0 where unlabelled
    number: int
    blocks: int | None  # how many contiguous blocks were dealt; None for whole sequences


def deal(examples: Sequence[Example]) -> Folds:
    """Deal whole sequences to the folds in turn.

    Where a fold would then hold nearly all of some label, as with a single sequence, deal
    contiguous blocks instead: the longest that leave enough of every label to learn from.
    """
    sizes = np.array([np.count_nonzero(example.labels >= 0) for example in examples], np.int64)
    labelled_count = int(sizes.sum())
    if labelled_count < 2:
        raise InputError(f"cross-validation needs labelled frames, found {labelled_count}")
    truth = np.concatenate([example.labels for example in examples])
    is_labelled = truth >= 0

    sizes = sizes[sizes > 0]
    folds = np.repeat(np.arange(len(sizes)), sizes) % FOLDS
    blocks = None
    while not _leaves_enough(folds, truth[is_labelled]) and blocks != labelled_count:
        blocks = FOLDS if blocks is None else 4 * blocks
        blocks = min(blocks, labelled_count)
        block_of_frame = np.arange(labelled_count) * blocks // labelled_count
        folds = block_of_frame % FOLDS

    of_frame = np.zeros(len(truth), np.int64)
    of_frame[is_labelled] = folds
    return Folds(of_frame, int(folds.max()) + 1, blocks)


def _leaves_enough(folds: Ints, labels: Ints) -> bool:
    if not folds.any():
        return False
    label_count = int(labels.max()) + 1
    counts = np.bincount(folds * label_count + labels, minlength=FOLDS * label_count)
    counts = counts.reshape(FOLDS, label_count)
    totals = counts.sum(axis=0)
    is_spread = counts.max(axis=0) <= _MOST_IN_ONE_FOLD * totals
    cannot_be_spread = totals < 2
    return bool((is_spread | cannot_be_spread).all())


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
    progress: Progress = no_progress,
) -> Validation:
    """Fit with each fold's labels hidden, and judge that fold.

    Sequences are decoded whole, so that a block's edge is not taken for a fresh start.
    """
    folds = deal(examples)
    truths = [example.labels for example in examples]
    example_of_frame = np.repeat(np.arange(len(examples)), list(map(len, truths)))
    frames = np.arange(len(example_of_frame))

    verdicts = np.zeros_like(frames)
    decided = np.zeros_like(frames)
    waits = np.zeros_like(frames)
    for fold in range(folds.number):
        in_fold = folds.of_frame == fold
        model = fit(_with_labels_hidden(examples, in_fold))

        tested_numbers = np.unique(example_of_frame[in_fold])
        tested = [examples[number] for number in tested_numbers]
        tested_verdicts, _ = running.alone(model, tested)
        (stream,) = running.online([model], tested)
        tested_waits = stream.sent - np.arange(len(stream.sent))

        tested_in_fold = in_fold[np.isin(example_of_frame, tested_numbers)]
        verdicts[in_fold] = tested_verdicts[tested_in_fold]
        decided[in_fold] = stream.labels[tested_in_fold]
        waits[in_fold] = tested_waits[tested_in_fold]
        progress((fold + 1) / folds.number)

    judge = Judge(truths, idle_label(model.scorer.labels), times=running.times(examples))
    truth = np.concatenate(truths)
    is_labelled = truth >= 0
    held_verdicts = running.held(verdicts, running.Timeline.of(examples).opens)
    return Validation(
        truth=summarise(judge.tally(truth)[0]),
        alone=Outcome.of(judge.tally(held_verdicts, sent=frames)),
        online=Outcome.of(judge.tally(decided, sent=frames + waits)),
        majority=float(np.bincount(truth[is_labelled]).max() / is_labelled.sum()),
        missing=int((verdicts[is_labelled] == running.MISSING).sum()),
        folds=folds,
    )


def _with_labels_hidden(examples: Sequence[Example], is_hidden: Flags) -> list[Example]:
    """`is_hidden` has a flag for each frame of the examples laid end to end."""
    masked = []
    start = 0
    for example in examples:
        stop = start + len(example.labels)
        labels = np.where(is_hidden[start:stop], -1, example.labels)
        masked.append(replace(example, labels=labels))
        start = stop
    return masked
