"""Small decoding problems full of ties and dead ends, and slow, plain ways to solve them."""

import itertools
from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st

from unflap import DecoderBank, Transitions

INF, NAN = np.inf, np.nan

# Multiples of 1/4 add up exactly, so a tie is a tie in any order of summing.
EXACT = st.sampled_from([0, 0.25, 0.5, 1, 2, -0.5] * 5 + [INF, INF, NAN, -INF])
ROUNDED = st.sampled_from([n / 10 for n in range(11)] * 4 + [INF, INF, NAN, -INF, 1e308, -1e308])
PRICES = st.sampled_from([0, 0.25, 0.5, 1, 1, 2, 2, 4, INF])


class Case(NamedTuple):
    moves: Transitions
    costs: np.ndarray
    ends: np.ndarray
    lag: int

    @property
    def sequences(self):
        return [part for part in np.split(self.costs, np.flatnonzero(self.ends) + 1) if len(part)]


def table(draw, elements, rows, columns):
    cells = draw(st.lists(elements, min_size=rows * columns, max_size=rows * columns))
    return np.array(cells, float).reshape(rows, columns)


@st.composite
def transitions(draw, labels=4):
    """A constant penalty, a full matrix or uneven groups, over at most four states."""
    sizes = draw(st.sampled_from([[2], [2], [1], [3], [1, 1], [1, 1, 1], [1, 3], [2, 1, 1]]))
    groups, states = len(sizes), sum(sizes)
    stay, switch = table(draw, PRICES, 1, groups)[0], table(draw, PRICES, groups, groups)
    np.fill_diagonal(switch, np.maximum(switch.diagonal(), stay))
    stay[np.isinf(switch).all(axis=1) & np.isinf(stay)] = 0
    shared = st.lists(st.integers(0, labels - 1), min_size=states - 1, max_size=states - 1)
    rest = draw(st.just([state % labels for state in range(1, states)]) | shared)
    return Transitions.grouped(sizes, stay, switch, [0, *rest])


@st.composite
def cases(draw, elements=EXACT, frames=24, labels=4):
    moves, count = draw(transitions(labels)), draw(st.integers(1, frames))
    ends = np.zeros(count, bool)
    ends[[-1, *draw(st.lists(st.integers(0, count - 1), max_size=2))]] = True
    return Case(moves, table(draw, elements, count, moves.states), ends, draw(st.integers(0, 5)))


def matrix_of(moves):
    group = np.repeat(np.arange(len(moves.stay)), np.diff(moves.bounds))
    matrix = moves.switch[np.ix_(group, group)]
    np.fill_diagonal(matrix, moves.stay[group])
    return matrix


def without_missing(costs, matrix):
    """The costs, with zeros for each frame that the rule counts as missing."""
    costs, reachable = costs.copy(), np.ones(len(matrix), bool)
    for row in costs:
        if not (row > -INF).all() or not np.isfinite(row[reachable]).any():
            row[:] = 0
        reachable = np.isfinite(matrix[reachable & np.isfinite(row)]).any(axis=0)
    return costs


def brute_force(costs, matrix):
    """The cheapest of all paths. Of equals, the lowest when read from the end."""
    costs = without_missing(costs, matrix)
    paths = np.array(list(itertools.product(range(len(matrix)), repeat=len(costs))))[:, ::-1]
    totals = costs[np.arange(len(costs)), paths].sum(1) + matrix[paths[:, :-1], paths[:, 1:]].sum(1)
    return paths[totals.argmin()].tolist()


def by_the_rule(case):
    """(frame, label, delay, forced) for each frame, keeping every survivor's whole path."""
    matrix, labels, decisions, previous = matrix_of(case.moves), case.moves.labels, [], 0
    for costs in case.sequences:
        first, entry, paths = len(decisions), np.zeros(len(matrix)), [[]] * len(matrix)
        for now, row in enumerate(without_missing(costs, matrix)):
            running = entry + row
            paths = [[*path, state] for state, path in enumerate(paths)]
            cheapest, offers = paths[running.argmin()], running[:, np.newaxis] + matrix
            entry, paths = offers.min(axis=0), [paths[state] for state in offers.argmin(axis=0)]
            survivors = [cheapest]
            if now < len(costs) - 1:
                survivors += itertools.compress(paths, np.isfinite(entry))
            for frame in range(len(decisions) - first, now + 1):
                opinions = {labels[path[frame]] for path in survivors}
                if len(opinions) > 1 and now - frame < case.lag:
                    break
                previous = previous if previous in opinions else labels[cheapest[frame]]
                decisions.append([first + frame, previous, now - frame, len(opinions) > 1])
    return decisions


def online(case):
    """The case's decisions, shaped (T, 7), from one batch."""
    rows = np.zeros(len(case.costs), int)
    return DecoderBank(case.moves, case.lag).push(rows, case.costs, case.ends).decisions


def changes(labels, previous=0):
    return np.count_nonzero(np.diff(labels, prepend=previous))


def squared(scores):
    return np.square(np.subtract.outer(scores, [0.0, 1.0]))
