"""What particular programs write, made into plain tables with a header.

Each form is known by a mark that only it has, so nothing here is a guess.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

from unflap import InputError
from unflapd.recordings.columns import fold
from unflapd.recordings.splitting import Row, Splitter

KNOWN_FORMS = (
    "unflap reads tables, JSON Lines, "
    "and the logs of mosquitto_sub, zigbee2mqtt, Tasmota, ESPHome and openHAB"
)

_TITLE_ROWS = 20
_STATES_HEADER = ["time", "entity_id", "state"]
_INFLUX_1_HEADER = ["name", "tags", "time"]
_INFLUX_OWN = ("", "result", "table", "_start", "_stop")
_INFLUX_ANNOTATIONS = {"#group", "#datatype", "#default"}
_INFLUX_HEADING = re.compile(r"name: .*\n(tags: .*\n)?time +\S")

_OPENHAB_EVENT = re.compile(r"\[[\w.]*(Item|Thing)\w+Event *\] - ")
_OPENHAB_CHANGE = re.compile(
    r"(?P<time>[-\d]+ [:.\d]+) .{0,80}ItemStateChangedEvent\W+"
    r"(?:Item\W+)?(?P<name>\w+)\W+changed from .*? to (?P<state>.*)"
)
_OPENHAB_CAUSE = re.compile(r" through \w+| \(source: .*")
_COLOUR = re.compile(r"(?:\x1b|\\033)\[[\d;]*m")
_ESPHOME_LINE = re.compile(r"\[[CDIWESV]\]\[[\w.]+(:\d+)?\](\[\w+\])?: ")
# The wording has changed with its releases.
_ESPHOME_STATE = re.compile(
    r"(?:\[(?P<time>[-:. \d]+)\])?\[[DSV]\]"
    r"\[(?:sensor|binary_sensor|text_sensor|switch|number|select|lock)(?::\d+)?\](?:\[\w+\])?: "
    r"'(?P<name>.{1,200}?)'(?: >>|: Sending (?:initial )?state|: New state is|:(?= (?:ON|OFF)$)) "
    r"'?(?P<state>.*?)'?(?: with -?\d+ decimals of accuracy| \(index \d+\))?"
)


def console_splitter(lines: Sequence[str]) -> Splitter | None:
    """For a file that starts with these lines, if it has no separators but a layout of its own."""
    if any(map(_OPENHAB_EVENT.search, lines)):
        return _from_openhab
    if any(map(_ESPHOME_LINE.search, lines)):
        return _from_esphome
    if _INFLUX_HEADING.search("".join(lines[:_TITLE_ROWS])):
        return lambda lines: _from_influx_1(_from_influx_shell(lines))
    return None


def as_plain_table(rows: Iterator[Row]) -> Iterator[Row]:
    """Any other table passes as it is."""
    first_rows = list(islice(rows, _TITLE_ROWS))
    rows = chain(first_rows, rows)
    for _, cells in first_rows:
        names = [fold(cell) for cell in cells]
        if {"result", "table", "_time"} <= {*cells}:
            return _from_influx_2(rows)
        if names[:3] == _INFLUX_1_HEADER:
            return _from_influx_1(rows)
        if names[:3] == ["entity_id", "state", "last_changed"]:
            return _from_home_assistant(rows, len(cells))
    return rows


def _from_home_assistant(rows: Iterable[Row], width: int) -> Iterator[Row]:
    """Thermostats and their like add columns of attributes, which other entities' rows lack."""
    for number, cells in rows:
        if len(cells) >= 3:
            cells += [""] * (width - len(cells))
        yield number, cells


def _from_influx_1(rows: Iterable[Row]) -> Iterator[Row]:
    """The measurement and the values of its tags name each series."""
    fields = None
    for number, cells in rows:
        if [cell.strip().lower() for cell in cells[:3]] == _INFLUX_1_HEADER:
            if fields and cells[2:] != fields:
                raise InputError(f"line {number} starts other columns; export each query by itself")
            fields = cells[2:]
            yield number, ["series", *fields]
        elif fields and len(cells) > 2:
            tags = re.findall(r"=((?:\\.|[^,])*)", cells[1])
            series = "-".join(filter(None, [cells[0], *tags])).replace("\\", "")
            yield number, [series, *cells[2:]]
        else:
            yield number, cells


def _from_influx_shell(lines: Iterable[str]) -> Iterator[Row]:
    """The aligned columns that `influx` prints by default, as the rows of its CSV."""
    name = tags = header = ""
    columns: list[slice] = []
    for number, line in enumerate(lines, 1):
        line = line.rstrip()
        if line.startswith("name: "):
            name = line.removeprefix("name: ")
            tags = ""
        elif line.startswith("tags: "):
            tags = line.removeprefix("tags: ")
        elif line.startswith("time "):
            header = line
        elif line.startswith("---- "):
            starts = [rule.start() for rule in re.finditer("-+", line)]
            columns = list(map(slice, starts, [*starts[1:], None]))
            yield number - 1, ["name", "tags", *(header[column].strip() for column in columns)]
        elif line[:1].isdecimal():
            yield number, [name, tags, *(line[column].strip() for column in columns)]


def _from_influx_2(rows: Iterable[Row]) -> Iterator[Row]:
    """The file is a run of tables, each with annotations and a header of its own."""
    names: list[str] = []
    grouped: list[str] = []  # "true" over each column that tells series apart
    for number, cells in rows:
        if cells[:1] == ["#group"]:
            grouped = cells
        if not any(cells) or _INFLUX_ANNOTATIONS & {*cells}:
            continue
        if is_header := "_time" in cells:
            names = cells
        row = {
            name: cell for name, cell in zip(names, cells, strict=False) if name not in _INFLUX_OWN
        }
        if "_value" not in names:  # pivoted, with a column for each field
            keys = [name for name, flag in zip(names, grouped, strict=False) if flag == "true"]
            series = [row[name] for name in keys if row.get(name)]
            yield number, ["series" if is_header else "-".join(series), *row.values()]
        elif is_header:
            yield number, ["_time", "_value", "series"]
        elif len(cells) < len(names):
            yield number, [row.get("_time", "")]  # cut off
        else:
            time = row.pop("_time")
            value = row.pop("_value")
            series = [row.pop("_measurement", ""), row.pop("_field", ""), *row.values()]
            yield number, [time, value, "-".join(filter(None, series)) or "series"]


def _from_openhab(lines: Iterable[str]) -> Iterator[Row]:
    """Only changes count. A command or a prediction may never come true."""

    def changes() -> Iterator[Row]:
        for number, line in enumerate(lines, 1):
            if change := _OPENHAB_CHANGE.match(_as_typed(line)):
                state = _OPENHAB_CAUSE.split(change["state"])[0]
                yield (
                    number,
                    [change["time"], change["name"], "null" if state == "UNDEF" else state],
                )

    return _with_header(changes(), "no item changes its state in this log of openHAB")


def _from_esphome(lines: Iterable[str]) -> Iterator[Row]:
    def states() -> Iterator[Row]:
        for number, line in enumerate(lines, 1):
            if sent := _ESPHOME_STATE.fullmatch(_as_typed(line)):
                state = sent["state"].strip()
                if state.lower().startswith("nan "):  # it keeps its unit
                    state = "nan"
                yield number, [sent["time"] or "", sent["name"], state]

    return _with_header(states(), "this log of ESPHome holds no states; set its level to DEBUG")


def _as_typed(line: str) -> str:
    """Without what copying it from a terminal or a web page adds."""
    return " ".join(_COLOUR.sub("", line).split())


def _with_header(states: Iterator[Row], if_empty: str) -> Iterator[Row]:
    first = next(states, None)
    if first is None:
        raise InputError(if_empty)
    return chain([(0, _STATES_HEADER.copy()), first], states)
