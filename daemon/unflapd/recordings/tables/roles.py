"""Which of a table's columns hold the observation, the label, the region and the time."""

from itertools import pairwise
from typing import NamedTuple

from unflap import InputError
from unflapd.recordings import columns
from unflapd.recordings.items import Selection
from unflapd.recordings.tables.cells import FLAGS, Kind
from unflapd.recordings.tables.table import Table

_COUNTERS = {"#", "id", "index", "row", "no", "no.", "nr", "frame", "seq", "unnamed:_0"}
_SENDERS = {"sensor", "sensor_id", "device", "device_id"}


class Roles(NamedTuple):
    names: list[str]  # a column with no name goes by its number
    values: list[int]
    label: int | None
    region: int | None
    times: list[int]


def assign_roles(table: Table, selection: Selection) -> Roles:
    names = [name or str(at + 1) for at, name in enumerate(table.names)]
    region = columns.named(names, columns.REGION_NAMES)
    if region is None or table.kinds[region] is Kind.EMPTY:
        senders = (at for at, name in enumerate(names) if columns.fold(name) in _SENDERS)
        region = next((at for at in senders if table.kinds[at] is Kind.TEXT), None)
    if selection.label is None:
        label = columns.named(names, columns.LABEL_NAMES)
    else:
        label = columns.find(names, selection.label)
        region = None if region == label else region
    times = [at for at in range(len(names)) if _is_time(table, at) and at not in (label, region)]
    if selection.columns:
        values = columns.select(names, selection.columns)
        if label in values:
            raise InputError(f"{names[label]} holds the labels; leave it out of --columns")
    else:
        spoken_for = {label, region, *times}
        rest = [at for at in range(len(names)) if at not in spoken_for and not _counts(table, at)]
        values = _observation(table, names, rest, labelled=label is not None)
        if len(names) > 1:
            taken = columns.listed([names[at] for at in values])
            text = f"took the observation from column{'s' * (len(values) > 1)} {taken}"
            used = {label, region, *values}
            left = [names[at] for at in range(len(names)) if at not in used and _matters(table, at)]
            table.note(text + (f"; left out {columns.listed(left)}" if left else ""))
    return Roles(names, values, label, region, [at for at in times if at not in values])


def _observation(table: Table, names: list[str], rest: list[int], labelled: bool) -> list[int]:
    lists = [[at] for at in rest if table.kinds[at] is Kind.LIST]
    usual = [[at] for at in rest if columns.fold(names[at]) in columns.OBSERVATION_NAMES]
    grids = columns.families(table.names, [at for at in rest if table.kinds[at] is not Kind.TEXT])
    for choices in (lists + grids, usual):
        if len(choices) == 1:
            return choices[0]
        if choices:
            ends = (dict.fromkeys((names[each[0]], names[each[-1]])) for each in choices[:4])
            options = " or ".join("..".join(end) for end in ends)
            raise InputError(f"the observation could be {options}; choose with --columns")
    numeric = [at for at in rest if table.kinds[at] in (Kind.NUMBER, Kind.FLAG)]
    if not numeric:
        raise InputError(
            f"no column looks like an observation; choose from {columns.listed(names)} "
            "with --columns"
        )
    *others, last = numeric
    # Learning from the answer would look perfect and mean nothing.
    if not labelled and _is_binary(table, last) and not all(_is_binary(table, at) for at in others):
        table.note(
            f"column {names[last]} looks like labels; to use them, give --label {names[last]}"
        )
        return others
    return numeric


def _matters(table: Table, at: int) -> bool:
    """Whether leaving a column out is worth a mention."""
    name, kind = table.names[at], table.kinds[at]
    is_time = kind is Kind.TIME or columns.fold(name) in columns.TIME_WORDS
    return not is_time and bool(name or kind is Kind.TEXT)


def _is_binary(table: Table, at: int) -> bool:
    cells = {cell.lower().removesuffix(".0") for cell in table.column(at)}
    return cells <= {"0", "1", "-1", "", *FLAGS}


def _is_time(table: Table, at: int) -> bool:
    if table.kinds[at] is not Kind.NUMBER:
        return table.kinds[at] is Kind.TIME
    name = table.names[at]
    if columns.fold(name) in columns.TIME_WORDS:
        return True
    try:
        numbers = [float(cell.replace(",", ".")) for cell in table.column(at)[:20]]
    except ValueError:
        return False
    if any(all(1e9 < number / unit < 5e9 for number in numbers) for unit in (1, 1e3, 1e6, 1e9)):
        return True  # named or not, a count since the epoch
    # By name alone, t could be a temperature and response_time a reading.
    rising = numbers == sorted(numbers) and numbers[0] < numbers[-1]
    return rising and (name == "t" or bool(columns.words(name) & columns.TIME_WORDS))


def _counts(table: Table, at: int) -> bool:
    """Whether a column numbers the rows."""
    if columns.fold(table.names[at]) in _COUNTERS:
        return table.kinds[at] is not Kind.LIST and table.names[at] != "NO"  # nitric oxide
    if at or len(table.names) == 1 or table.kinds[at] is not Kind.NUMBER:
        return False
    if table.headed and not table.names[at]:
        return True
    cells = table.column(at)
    enough = len(cells) > (3 if cells[0] in ("0", "1") else 20)
    whole = enough and all(cell.isdecimal() and len(cell) < 20 for cell in cells)
    return whole and all(int(b) == int(a) + 1 for a, b in pairwise(cells))
