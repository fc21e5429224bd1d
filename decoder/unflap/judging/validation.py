"""Cross-validation: judging a fit, or a choice of settings, on frames that had no say in it.

Neighbouring frames are near copies, so folds are whole sequences or long blocks. Settings need no
refitting: each candidate is run once and tallied fold by fold. To judge the choice on one fold, it
is then made again from the tallies of the others.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from unflap.arrays import Flags, Floats, Ints
from unflap.errors import InputError
from unflap.example import Example
from unflap.judging import running
from unflap.judging.measures import (
    MENDED,
    TIE,
    WAITED,
    WANTED,
    Judge,
    Measures,
    Outcome,
    event_f1,
    idle_label,
    mean_delay,
    objective,
    summarise,
)
from unflap.model import Model

FOLDS = 5
_ROUNDS = 2  # of confirming: one that does worse than its estimate may lose its place
_LATER_GRID, _NEIGHBOURS, _BY_FAR = 0.3, 0.5, 3  # margins, in standard errors
_CHANGE = 0.05  # the objective that changing one more setting must bring

Settings = dict[str, float]
Grid = list[tuple[Settings, Floats]]  # each candidate, with its tally in every fold
Progress = Callable[[float], object]  # takes the share of the work that is done
Spread = Callable[[Callable[[Any], Any], Sequence[Any], Progress], list[Any]]  # as `in_turn`


def in_turn(work: Callable[[Any], Any], jobs: Sequence[Any], progress: Progress) -> list[Any]:
    """The results of jobs that do not depend on each other."""
    results = []
    for job in jobs:
        results.append(work(job))
        progress(len(results) / len(jobs))
    return results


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
    judge = Judge(truth, idle_label(model.scorer.labels), times=running.times(examples))
    labels = np.concatenate(truth)
    frames, opens = np.arange(len(labels)), running.Timeline.of(examples).opens
    return Validation(
        truth=summarise(judge.tally(labels)[0]),
        alone=Outcome.of(judge.tally(running.held(verdicts, opens), frames)),
        online=Outcome.of(judge.tally(decided, frames + waits)),
        majority=float(np.bincount(labels[labels >= 0]).max() / (labels >= 0).sum()),
        missing=int(((verdicts == running.MISSING) & (labels >= 0)).sum()),
        folds=folds,
    )


class Limit(NamedTuple):
    """On the mean delay from a true onset to its alert."""

    most: float = np.inf
    column: int = WAITED  # in frames, or SECONDS


NO_LIMIT = Limit()


@dataclass(frozen=True)
class Choice:
    settings: Settings  # chosen on all folds
    fitted: Outcome  # of those settings, on the frames that chose them
    held_out: Outcome  # of each fold, with the settings that the other folds chose
    in_time: bool  # whether any settings kept to the delay that was asked for


class Candidates:
    """Settings on one or more full grids, with their tallies in every fold.

    With a few dozen episodes, the best of a thousand candidates is partly lucky. Three rules guard
    against that. Within a grid, a tie goes to the candidate with the best neighbours, and then to
    the quickest. A later grid has more settings to get wrong, so it must win by a margin. And the
    settings in use stay unless the winner's neighbours beat them too, or it wins by far.
    """

    def __init__(
        self,
        grids: Sequence[Grid],
        given: Floats | None = None,
        confirm: Callable[[list[Settings]], list[Floats]] | None = None,
    ) -> None:
        """`given` is the tally of the settings in use. Choosing those gives empty settings.

        If the grids' tallies are only estimates, `confirm` gives the true ones. A choice is then
        made of true tallies alone.
        """
        grids = grids if given is None else [[({}, given)], *grids]
        self._confirm = confirm
        self._has_given = given is not None
        self._settings = [settings for grid in grids for settings, _ in grid]
        self._tallies = np.array([tally for grid in grids for _, tally in grid])  # (N, folds, 10)
        self._is_true = np.full(len(self._tallies), confirm is None)
        self._is_true[0] |= self._has_given
        starts = np.cumsum([0, *map(len, grids)])
        self._grids = [
            (start, start + _neighbours([settings for settings, _ in grid]))
            for start, grid in zip(starts.tolist(), grids, strict=False)
        ]

    def choose(self, limit: Limit = NO_LIMIT) -> Choice:
        return self.choose_each([limit])[0]

    def choose_each(self, limits: Sequence[Limit]) -> list[Choice]:
        """Together, so that all that they need can be confirmed at once."""
        for _ in range(_ROUNDS):
            picks = {pick for limit in limits for pick in self._picks(limit)}
            estimated = sorted(pick for pick in picks if not self._is_true[pick])
            if self._confirm and estimated:
                self._tallies[estimated] = self._confirm([self._settings[at] for at in estimated])
                self._is_true[estimated] = True
        return [self._choice(limit) for limit in limits]

    def _choice(self, limit: Limit) -> Choice:
        tallies = self._tallies
        *picks, best = self._picks(limit, only_true=True)
        return Choice(
            self._settings[best],
            fitted=Outcome.of(tallies[best]),
            held_out=Outcome.of(tallies[picks, np.arange(len(picks))]),
            in_time=bool(mean_delay(tallies[best].sum(axis=0), limit.column) <= limit.most),
        )

    def _picks(self, limit: Limit, only_true: bool = False) -> list[int]:
        """The best without each fold, and then the best in all of them."""
        folds = np.arange(self._tallies.shape[1])
        picks = []
        for left_out in (*folds, None):
            tallies = self._tallies[:, folds != left_out].sum(axis=1)
            best = self._best(tallies, limit, np.ones_like(self._is_true))
            if only_true and not self._is_true[best]:
                best = self._best(tallies, limit, self._is_true)
            picks.append(best)
        return picks

    def _best(self, tallies: Floats, limit: Limit, eligible: Flags) -> int:
        """The best within the limit, or nearest to it."""
        objectives, delay = objective(tallies), mean_delay(tallies, limit.column)
        allowed = _in_time(tallies, limit, eligible)
        best, around = None, 0.0
        for start, neighbours in self._grids[self._has_given :]:
            level = start + np.flatnonzero(allowed[start : start + len(neighbours)])
            if not level.size:
                continue
            level = level[objectives[level] >= objectives[level].max() - TIE]
            safety = objectives[neighbours[level - start]].mean(axis=1)
            level = level[safety >= safety.max() - TIE]
            winner = int(level[np.lexsort((-objectives[level], delay[level]))[0]])
            if best is None or objectives[winner] > _bar(tallies[best], _LATER_GRID):
                others = {*neighbours[winner - start].tolist()} - {winner} or {winner}
                best, around = winner, objectives[list(others)].mean()
        if best is None:
            return 0
        if self._has_given and allowed[0]:
            safe = min(around, objectives[best]) > _bar(tallies[0], _NEIGHBOURS)
            return best if safe or objectives[best] > _bar(tallies[0], _BY_FAR) else 0
        return best


class Mending(Candidates):
    """For labels that are what the settings in use decide, with a user's corrections.

    Those settings are right by definition everywhere else, so others are chosen only if they mend
    more corrections. Each setting that changes has a price, so that no other changes along with it.
    """

    def __init__(
        self,
        grids: Sequence[Grid],
        given: Floats,
        in_use: Settings,
        confirm: Callable[[list[Settings]], list[Floats]] | None = None,
    ) -> None:
        super().__init__(grids, given, confirm)
        self._prices = np.array([_price(settings, in_use) for settings in self._settings])

    def _best(self, tallies: Floats, limit: Limit, eligible: Flags) -> int:
        objectives = objective(tallies)
        is_better = (tallies[:, MENDED] > tallies[0, MENDED]) & (objectives > objectives[0])
        if not (eligible & is_better).any():
            return 0
        allowed = np.flatnonzero(_in_time(tallies, limit, eligible & is_better))
        return int(allowed[np.argmax((objectives - self._prices)[allowed])])


def _price(settings: Settings, in_use: Settings) -> float:
    """Of two values that do equally well, the one nearer to that in use is a little cheaper."""
    price = 0.0
    for name, value in settings.items():
        old = in_use.get(name, math.inf)
        if value != old:
            distance = abs(value - old) / (abs(value) + abs(old)) if old < math.inf else 1.0
            price += _CHANGE + TIE * distance
    return price


def _in_time(tallies: Floats, limit: Limit, eligible: Flags) -> Flags:
    """Those that are within the limit or, if none is, the nearest."""
    delay = mean_delay(tallies, limit.column)
    allowed: Flags = eligible & (delay <= max(limit.most, delay[eligible].min()))
    return allowed


def _bar(tally: Floats, errors: float) -> float:
    """The objective that beats this tally by so many standard errors of its event F1."""
    wanted = tally[WANTED]
    # One hit and one miss are added, since a perfect score on four episodes is far from certain.
    f1 = (float(event_f1(tally)) * wanted + 1) / (wanted + 2)
    return float(objective(tally)) + errors * math.sqrt(f1 * (1 - f1) / (wanted + 2)) + TIE


def _neighbours(candidates: Sequence[Settings]) -> Ints:
    """For each candidate, those one step away in one setting; itself at the end of a range."""
    columns = zip(*(settings.values() for settings in candidates), strict=True)
    ranks = [np.unique(column, return_inverse=True)[1] for column in columns]
    varied = [rank for rank in ranks if rank.any()]
    steps = np.column_stack(varied or [np.zeros(len(candidates), np.int64)])
    grid = np.empty(steps.max(axis=0) + 1, np.int64)
    grid[tuple(steps.T)] = np.arange(len(steps))
    moves = np.vstack([sign * np.eye(grid.ndim, dtype=np.int64) for sign in (1, -1)])
    beside = (steps[:, np.newaxis] + moves).clip(0, steps.max(axis=0))
    neighbours: Ints = grid[tuple(np.moveaxis(beside, 2, 0))]
    return neighbours
