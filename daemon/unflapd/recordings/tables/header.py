"""Telling the row of column names from titles above it, units below it, and data."""

import re
from collections.abc import Callable

from unflapd.recordings import columns
from unflapd.recordings.tables.cells import VALUES, Kind, kind_of
from unflapd.recordings.tables.dialect import Row

_USUAL = {*columns.LABEL_NAMES, *columns.REGION_NAMES, *columns.OBSERVATION_NAMES, "start", "end"}
_UNIT = re.compile(r"[(\[].*[)\]]|-+|(°|\\xb0).|%.{0,2}|ppm|lux|lx|m?s|[cm]?m|k?Wh?|[VACK]")
_DATA_HAS_BEGUN = 5  # rows; export details such as `Rows,60` can pass for fewer


def find_header(rows: list[Row], kinds: list[Kind], is_data: Callable[[Row], bool]) -> Row | None:
    candidates: list[Row] = []
    data = 0
    for row in rows:
        names = [cell for cell in row[1] if cell.strip()]
        if _could_name(row[1], kinds):
            if not data or (len({*names}) == len(names) > 1 and not candidates):
                candidates.append(row)
        elif (data := data + is_data(row)) == _DATA_HAS_BEGUN:
            break
    lines = {number for number, cells in candidates if not cells[0].startswith("#")}

    def merit(row: Row) -> tuple[int, int, bool, int]:
        names = [columns.fold(cell) for cell in row[1] if cell.strip()]
        usual = sum(name in _USUAL or name in columns.TIME_WORDS for name in names)
        # Right below another candidate come units, or a first row that is spoilt.
        return len(names), usual, row[0] - 1 not in lines, row[0]

    return max(candidates, key=merit, default=None)


def is_units(cells: list[str], kinds: list[Kind]) -> bool:
    """Whether a row below the header is like `,°C,%,lux`."""
    if any(kind_of(cell) in VALUES for cell in cells):
        return False
    over = [cell.strip() for cell, kind in zip(cells, kinds, strict=False) if kind in VALUES]
    return len({*over} - {""}) > 1 or any(_UNIT.fullmatch(cell) for cell in over)


def _could_name(cells: list[str], kinds: list[Kind]) -> bool:
    found = [kind_of(cell) for cell in cells]
    filled = sum(bool(cell.strip()) for cell in cells)
    # The column of row numbers may have no name.
    width = len(kinds) - kinds.count(Kind.EMPTY)
    unnamed = width > 2 or not cells[0].strip()
    if filled < min(width - unnamed, max(sum(kind in VALUES for kind in kinds), 2)):
        return False
    figures = (Kind.NUMBER, Kind.TIME, Kind.LIST)
    numbers = [cell.strip() for cell, kind in zip(cells, found, strict=True) if kind in figures]
    if not numbers:
        return Kind.TEXT in found
    # pandas numbers the columns that have no names.
    counting = any(numbers == [str(at + base) for at in range(len(numbers))] for base in (0, 1))
    return counting and (len(numbers) > 3 or cells[:2] == ["", "0"])
