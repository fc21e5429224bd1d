"""Noticing a table that holds several series, which no column of a usual name tells apart.

Run together, two sensors look like one that flaps. So the user is asked for `--by`.
"""

from collections import defaultdict
from itertools import pairwise

import numpy as np

from unflap import InputError
from unflapd.recordings.cells import Kind, name_key
from unflapd.recordings.sheet import Sheet
from unflapd.recordings.time_columns import Times

Series = list[list[str]]  # the cells of its rows

_LEAST_TURNS = 0.25  # the share of rows in which another sender takes over


def may_hold_names(sheet: Sheet, column: int) -> bool:
    """Whether it is full of words, or of whole numbers that repeat."""
    cells = sheet.column(column)
    if sheet.kinds[column] is Kind.TEXT and all(cells):
        return True
    return all(map(str.isdecimal, cells)) and 2 * len(set(cells)) <= len(cells)


def group(sheet: Sheet, by: list[int]) -> list[Series]:
    """The sample's rows, grouped by these columns."""
    groups = defaultdict(list)
    for cells in sheet.sample:
        names = tuple(name_key(cells[column]) for column in by)
        groups[names].append(cells)
    return list(groups.values())


def take_turns(names: list[str]) -> bool:
    """Senders interrupt each other all the time, whereas a mode or a status lasts."""
    changes = sum(earlier != later for earlier, later in pairwise(names))
    return changes > len(set(names)) and changes >= _LEAST_TURNS * len(names)


def are_in_order(groups: list[Series], times: Times) -> bool:
    """Whether the times of each series run one way, and none comes twice."""
    for rows in groups:
        try:
            steps = np.diff(times.read(rows))
        except InputError:
            return False  # it is reported later, with its line
        if not ((steps > 0).all() or (steps < 0).all()):
            return False
    return True
