"""Changes the settings of one `[[source]]` in a config's text, and leaves every other line be.

tomlkit is given one statement at a time. Given the whole file, it would gather all sources in one
place, away from their comments, and put a new key under the comment that heads the next table.
"""

import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import tomlkit

from unflapd.config.duration import Duration, write_duration
from unflapd.config.source import Source

Settings = Mapping[str, Any]  # as a file writes them; None takes one away

_MARK = "\ufeff"  # some editors begin a file with it
_LINE = re.compile(r"[^\n]*\n|[^\n]+")


class Edit(NamedTuple):
    text: str  # of the whole file
    table: str  # the part that holds the source, as it now reads


class _Statement(NamedTuple):
    """A header, a key with its value, a comment or a blank line."""

    text: str
    content: dict[str, Any]

    @property
    def is_header(self) -> bool:
        return self.text.lstrip().startswith("[")


def edit_source(text: str, index: int, settings: Settings) -> Edit:
    """`text` is a valid config that has the source at `index`."""
    mark = _MARK if text.startswith(_MARK) else ""
    newline = "\r\n" if "\r\n" in text else "\n"
    text = text.removeprefix(mark)
    if not text.endswith("\n"):
        text += newline
    statements = _split(text)

    headers = [
        place
        for place, statement in enumerate(statements)
        if statement.is_header and statement.content == {"source": [{}]}
    ]
    if headers:
        first = headers[index]
        stop = _end_of_table(statements, first)
        table = _edit_table(statements[first:stop], settings, newline)
    else:
        first = next(place for place, line in enumerate(statements) if "source" in line.content)
        stop = first + 1
        table = _edit_array(statements[first].text, index, settings)

    texts = [statement.text for statement in statements]
    texts[first:stop] = [table]
    return Edit(mark + "".join(texts), table)


def write_source(source: Source) -> str:
    """A config that has only this source."""
    written = {}
    for field in msgspec.structs.fields(Source):
        value = getattr(source, field.name)
        if isinstance(value, Duration):
            written[field.name] = write_duration(value)
        elif field.name == "model" and Path(value).is_file():
            written[field.name] = str(Path(value).absolute())
        elif field.name == "topic" or value not in (field.default, {}):
            written[field.name] = value
    if source.entity:  # it stands for the topic
        del written["topic"]
    return tomlkit.dumps({"source": [written]})


def _split(text: str) -> list[_Statement]:
    statements = []
    lines = ""
    for line in _LINE.findall(text):
        lines += line
        if line.rstrip().endswith(",") and "#" not in line:  # saves parsing a long array each time
            continue
        try:
            content = tomllib.loads(lines)
        except tomllib.TOMLDecodeError:  # its value goes on in the next line
            continue
        statements.append(_Statement(lines, content))
        lines = ""
    return statements


def _end_of_table(statements: list[_Statement], header: int) -> int:
    """After its last key. Comments below that belong to what follows."""
    stop = header + 1
    for place in range(header + 1, len(statements)):
        if statements[place].is_header:
            break
        if statements[place].content:
            stop = place + 1
    return stop


def _edit_table(statements: list[_Statement], settings: Settings, newline: str) -> str:
    remaining = dict(settings)
    lines = []
    for text, content in statements:
        key = next(iter(content), "")
        if key not in remaining:
            lines.append(text)
        elif (value := remaining.pop(key)) is None:
            lines.append(f"{_indent(text)}# {text.lstrip()}")
        else:
            assignment = tomlkit.parse(text)
            assignment[key] = value
            lines.append(assignment.as_string())

    indent = _indent(statements[-1].text)
    for key, value in remaining.items():
        if value is not None:
            lines.append(f"{indent}{key} = {tomlkit.item(value).as_string()}{newline}")
    return "".join(lines)


def _edit_array(text: str, index: int, settings: Settings) -> str:
    """For `source = [{…}, {…}]`."""
    assignment: Any = tomlkit.parse(text)
    table = assignment["source"][index]
    for key, value in settings.items():
        if value is None:
            table.pop(key, None)
        else:
            table[key] = value
    return tomlkit.dumps(assignment)


def _indent(line: str) -> str:
    return line.removesuffix(line.lstrip())
