"""Which row of a table names the columns, and which rows below it are not yet data.

Titles and export details may stand above the header, and units below it. So the header is the row
above the data that has the most names.
"""

import re
from collections.abc import Collection

from unflapd.recordings import columns
from unflapd.recordings.cells import VALUES, Kind, kind_of
from unflapd.recordings.splitting import TableRow

_USUAL_NAMES = {
    *columns.TRUTH_NAMES,
    *columns.REGION_NAMES,
    *columns.OBSERVATION_NAMES,
    *columns.TIME_WORDS,
    "start",
    "end",
}
_BRACKETED = re.compile(r"[(\[].*[)\]]")
_UNIT = re.compile(rf"{_BRACKETED.pattern}|-+|°.|%.{{0,2}}|ppm|lux|lx|m?s|[cm]?m|k?Wh?|[VACK]")
_RATE = re.compile(r"1/[a-z]+")
_DATA_HAS_BEGUN = 5  # rows; export details such as `Rows,60` can pass for fewer


def find_header(
    rows: list[TableRow], kinds: list[Kind], data_lines: Collection[int]
) -> TableRow | None:
    """`kinds` are the columns', and `data_lines` the rows that fit those."""
    candidates = _candidates(rows, kinds, data_lines)
    uncommented_lines = {row.line for row in candidates if not row.cells[0].startswith("#")}

    def rank(row: TableRow) -> tuple[int, int, bool, int]:
        names = set()
        for cell in map(str.strip, row.cells[: len(kinds)]):
            if cell and not _BRACKETED.fullmatch(cell):
                names.add(columns.normalize(cell))
        # Right below another candidate come units, or a first row that is spoilt.
        stands_first = row.line - 1 not in uncommented_lines
        return len(names), len(names & _USUAL_NAMES), stands_first, row.line

    return max(candidates, key=rank, default=None)


def is_subheader(cells: list[str], kinds: list[Kind]) -> bool:
    """Whether a row below the header says more about the columns, like `,°C,1/min` or `,Avg`."""
    if any(kind_of(cell) in VALUES and not _RATE.fullmatch(cell) for cell in cells):
        return False
    over_values = []
    for cell, kind in zip(cells, kinds, strict=False):
        if kind in VALUES:
            over_values.append(cell.strip())
    if any(map(_UNIT.fullmatch, over_values)):
        return True
    has_words = any(kind_of(cell) is not Kind.EMPTY for cell in over_values)
    return has_words and len(over_values) > 1


def _candidates(
    rows: list[TableRow], kinds: list[Kind], data_lines: Collection[int]
) -> list[TableRow]:
    candidates: list[TableRow] = []
    data_rows = 0
    for row in rows:
        if _could_name(row.cells, kinds):
            # Once something like data has come, only a first row of distinct names will do.
            if data_rows == 0 or (not candidates and _has_distinct_names(row.cells)):
                candidates.append(row)
        elif row.line in data_lines:
            data_rows += 1
            if data_rows == _DATA_HAS_BEGUN:
                break
    return candidates


def _has_distinct_names(cells: list[str]) -> bool:
    names = list(filter(str.strip, cells))
    return len(names) > 1 and len(set(names)) == len(names)


def _could_name(cells: list[str], kinds: list[Kind]) -> bool:
    if len(list(filter(str.strip, cells))) < _fewest_names(cells, kinds):
        return False
    has_text = False
    figures = []
    for cell in cells:
        kind = kind_of(cell)
        if kind is Kind.TEXT:
            has_text = True
        elif kind in (Kind.NUMBER, Kind.TIME, Kind.LIST):
            figures.append(cell.strip())
    if not figures:
        return has_text
    # pandas numbers the columns that have no names.
    return _counts_up(figures) and (len(figures) > 3 or cells[:2] == ["", "0"])


def _fewest_names(cells: list[str], kinds: list[Kind]) -> int:
    """A header names each column of values, and two at least, unless the table is narrower."""
    width = len(kinds) - kinds.count(Kind.EMPTY)
    if width > 2 or not cells[0].strip():
        width -= 1  # the column of row numbers may have no name
    value_columns = sum(map(kinds.count, VALUES))
    return min(width, max(value_columns, 2))


def _counts_up(figures: list[str]) -> bool:
    """From 0 or from 1."""
    numbers = list(map(str, range(len(figures) + 1)))
    return figures in (numbers[:-1], numbers[1:])
