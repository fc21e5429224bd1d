"""What particular programs write, made into plain tables with a header.

Each form is known by a feature that only it has, so nothing here is a guess.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

from unflap import InputError
from unflapd.recordings.columns import normalize
from unflapd.recordings.splitting import Splitter, TableRow

KNOWN_FORMS = (
    "unflap reads tables, JSON Lines, "
    "and the logs of mosquitto_sub, zigbee2mqtt, Tasmota, ESPHome and openHAB"
)

_TITLE_ROWS = 20
_STATES_HEADER = ["time", "entity_id", "state"]
_HOME_ASSISTANT_HEADER = ["entity_id", "state", "last_changed"]
_INFLUX_1_HEADER = ["name", "tags", "time"]
_INFLUX_INTERNAL = ("", "result", "table", "_start", "_stop")
_INFLUX_ANNOTATIONS = {"#group", "#datatype", "#default"}
_INFLUX_TAG_VALUE = re.compile(r"=((?:\\.|[^,])*)")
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


def as_plain_table(rows: Iterator[TableRow]) -> Iterator[TableRow]:
    """Any other table passes as it is."""
    first_rows = list(islice(rows, _TITLE_ROWS))
    rows = chain(first_rows, rows)
    for row in first_rows:
        if {"result", "table", "_time"} <= set(row.cells):
            return _from_influx_2(rows)
        first_names = list(map(normalize, row.cells[:3]))
        if first_names == _INFLUX_1_HEADER:
            return _from_influx_1(rows)
        if first_names == _HOME_ASSISTANT_HEADER:
            return _from_home_assistant(rows, len(row.cells))
    return rows


def _from_home_assistant(rows: Iterable[TableRow], width: int) -> Iterator[TableRow]:
    """Thermostats and their like add columns of attributes, which other entities' rows lack."""
    for row in rows:
        if len(row.cells) >= len(_HOME_ASSISTANT_HEADER):
            row.cells += [""] * (width - len(row.cells))
        yield row


def _from_influx_1(rows: Iterable[TableRow]) -> Iterator[TableRow]:
    """The measurement and the values of its tags name each series."""
    names = None
    for row in rows:
        if len(row.cells) < len(_INFLUX_1_HEADER):
            yield row
            continue
        measurement, tags, *fields = row.cells
        if [cell.strip().lower() for cell in row.cells[:3]] == _INFLUX_1_HEADER:
            if names and fields != names:
                raise InputError(
                    f"line {row.line} starts other columns; export each query by itself"
                )
            names = fields
            yield TableRow(row.line, ["series", *names])
        elif names:
            series = _series_name([measurement, *_INFLUX_TAG_VALUE.findall(tags)])
            yield TableRow(row.line, [series.replace("\\", ""), *fields])
        else:
            yield row


def _from_influx_shell(lines: Iterable[str]) -> Iterator[TableRow]:
    """The aligned columns that `influx` prints by default, as the rows of its CSV."""
    name = ""
    tags = ""
    header = ""
    columns: list[slice] = []
    for number, line in enumerate(map(str.rstrip, lines), 1):
        if line.startswith("name: "):
            name = line.removeprefix("name: ")
            tags = ""
        elif line.startswith("tags: "):
            tags = line.removeprefix("tags: ")
        elif line.startswith("time "):
            header = line
        elif line.startswith("---- "):
            starts = [underline.start() for underline in re.finditer("-+", line)]
            columns = list(map(slice, starts, [*starts[1:], None]))
            yield TableRow(number - 1, ["name", "tags", *_cut(header, columns)])
        elif line[:1].isdecimal():
            yield TableRow(number, [name, tags, *_cut(line, columns)])


def _cut(line: str, columns: list[slice]) -> list[str]:
    return [line[column].strip() for column in columns]


def _from_influx_2(rows: Iterable[TableRow]) -> Iterator[TableRow]:
    """The file is a run of tables, each with annotations and a header of its own."""
    names: list[str] = []
    group_flags: list[str] = []  # "true" over each column that tells series apart
    for row in rows:
        if row.cells[:1] == ["#group"]:
            group_flags = row.cells
        if not any(row.cells) or not _INFLUX_ANNOTATIONS.isdisjoint(row.cells):
            continue
        is_header = "_time" in row.cells
        if is_header:
            names = row.cells
        record = dict(zip(names, row.cells, strict=False))
        for name in _INFLUX_INTERNAL:
            record.pop(name, None)

        if "_value" not in names:  # pivoted, with a column for each field
            series = "series"
            if not is_header:
                series = _pivoted_series(record, names, group_flags)
            cells = [series, *record.values()]
        elif is_header:
            cells = ["_time", "_value", "series"]
        elif len(row.cells) < len(names):
            cells = [record.get("_time", "")]  # cut off
        else:
            time = record.pop("_time")
            value = record.pop("_value")
            measurement = record.pop("_measurement", "")
            field = record.pop("_field", "")
            cells = [time, value, _series_name([measurement, field, *record.values()]) or "series"]
        yield TableRow(row.line, cells)


def _pivoted_series(record: dict[str, str], names: list[str], group_flags: list[str]) -> str:
    parts = []
    for name, flag in zip(names, group_flags, strict=False):
        if flag == "true":
            parts.append(record.get(name, ""))
    return _series_name(parts)


def _series_name(parts: list[str]) -> str:
    return "-".join(filter(None, parts))


def _from_openhab(lines: Iterable[str]) -> Iterator[TableRow]:
    return _with_header(_openhab_changes(lines), "no item changes its state in this log of openHAB")


def _openhab_changes(lines: Iterable[str]) -> Iterator[TableRow]:
    """Only changes count. A command or a prediction may never come true."""
    for number, line in enumerate(lines, 1):
        change = _OPENHAB_CHANGE.match(_as_typed(line))
        if not change:
            continue
        state = _OPENHAB_CAUSE.split(change["state"])[0]
        if state == "UNDEF":
            state = "null"
        yield TableRow(number, [change["time"], change["name"], state])


def _from_esphome(lines: Iterable[str]) -> Iterator[TableRow]:
    if_empty = "this log of ESPHome holds no states; set its level to DEBUG"
    return _with_header(_esphome_states(lines), if_empty)


def _esphome_states(lines: Iterable[str]) -> Iterator[TableRow]:
    for number, line in enumerate(lines, 1):
        sent = _ESPHOME_STATE.fullmatch(_as_typed(line))
        if not sent:
            continue
        state = sent["state"].strip()
        if state.lower().startswith("nan "):  # it keeps its unit
            state = "nan"
        yield TableRow(number, [sent["time"] or "", sent["name"], state])


def _as_typed(line: str) -> str:
    """Without what copying it from a terminal or a web page adds."""
    return " ".join(_COLOUR.sub("", line).split())


def _with_header(states: Iterator[TableRow], if_empty: str) -> Iterator[TableRow]:
    first = next(states, None)
    if first is None:
        raise InputError(if_empty)
    return chain([TableRow(0, _STATES_HEADER.copy()), first], states)
