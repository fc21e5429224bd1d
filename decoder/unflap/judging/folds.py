"""Splitting labelled frames for cross-validation."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from unflap.arrays import Ints
from unflap.errors import InputError
from unflap.example import Example

FOLDS = 5


class Folds(NamedTuple):
    of_frame: Ints  # for the sequences laid end to end; 0 where unlabelled
    number: int
    blocks: int | None  # how many contiguous blocks were dealt; None for whole sequences


def deal(examples: Sequence[Example]) -> Folds:
    """Deal whole sequences to the folds in turn, since neighbouring frames are near copies.

    Where a fold would then hold nearly all of some label, as with a single sequence, deal
    contiguous blocks instead: the longest that leave enough of every label to learn from.
    """
    labels = np.concatenate([example.labels for example in examples] or [np.zeros(0, np.int64)])
    known = np.flatnonzero(labels >= 0)
    if len(known) < 2:
        raise InputError(f"cross-validation needs labelled frames, found {len(known)}")
    sizes = [size for example in examples if (size := np.count_nonzero(example.labels >= 0))]
    piece, blocks = np.repeat(np.arange(len(sizes)), sizes), None
    while not _leaves_enough(piece % FOLDS, labels[known]) and blocks != len(known):
        blocks = min(4 * blocks if blocks else FOLDS, len(known))
        piece = np.arange(len(known)) * blocks // len(known)
    of_frame = np.zeros(len(labels), np.int64)
    of_frame[known] = piece % FOLDS
    return Folds(of_frame, int(of_frame.max()) + 1, blocks)


def _leaves_enough(folds: Ints, labels: Ints) -> bool:
    kinds = int(labels.max()) + 1
    held = np.bincount(folds * kinds + labels, minlength=FOLDS * kinds).reshape(FOLDS, kinds)
    total = held.sum(axis=0)
    return bool(folds.any() and ((held.max(axis=0) <= 0.8 * total) | (total < 2)).all())
