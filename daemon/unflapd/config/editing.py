"""Changing a config file that a person also edits, so that every other line stays as it is.

A change has three steps: `read_config` gives the text, `edit_source` or the caller makes a new one,
and `rewrite_config` puts it in the file. The page, the app and `inspect --add` all go this way.

The file is written in place, not replaced. That keeps its owner, its mode and its links, and works
where the file alone is mounted or writable, as in a container.

tomlkit is given one statement at a time. Given the whole file, it would gather all sources in one
place, away from their comments, and put a new key under the comment that heads the next table.
"""

import json
import os
import re
import stat
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import tomlkit

from unflap import InputError
from unflapd.config.duration import Duration, write_duration
from unflapd.config.loading import BYTE_ORDER_MARK, parse_config, read_config
from unflapd.config.source import Source

__all__ = [
    "Edit",
    "check_writable",
    "edit_source",
    "extend_source_array",
    "newline_of",
    "read_config",
    "rewrite_config",
    "write_source",
    "write_value",
]

_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_BARE_KEY = re.compile(r"[A-Za-z0-9_-]+")
_WRITABLE_BY_ANYONE = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH
_LARGEST_EXACT_INTEGER = 1e15  # about, in a float


def rewrite_config(path: Path, before: str, after: str, backup: Path | None = None) -> None:
    """Write `after`, if it is a valid config and the file still holds `before`.

    A power cut could tear the file, so `before` is first saved as `backup`, if that is given.
    Raises InputError, and the file is then as it was.
    """
    try:
        parse_config(after, path.parent)
    except InputError as error:
        raise InputError(f"left {path} as it was, since after the change: {error}") from None
    try:
        check_writable(path)
        with path.open("r+b", buffering=0) as file:
            if file.read() != before.encode():
                raise InputError(f"{path} has been edited meanwhile, so it is left as it is")
            if backup:
                _write_privately(backup, before)
            try:
                _overwrite(file.fileno(), after)
            except OSError:  # a full disk still has room for what was there
                _overwrite(file.fileno(), before)
                raise
    except OSError as error:
        raise InputError(f"cannot write {error.filename or path}: {error.strerror}") from None


def check_writable(path: Path) -> None:
    """Root could write any file, but one that nobody may write is meant to stay as it is."""
    if not os.access(path, os.W_OK) or not path.stat().st_mode & _WRITABLE_BY_ANYONE:
        raise InputError(f"unflap may not write {path}")


def _write_privately(path: Path, text: str) -> None:
    """Only the owner may read the new file, since a config may hold secrets."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
    try:
        _overwrite(descriptor, text)
    finally:
        os.close(descriptor)


def _overwrite(descriptor: int, text: str) -> None:
    """Truncate last. An empty file is a valid config, and a reload at that moment would take it."""
    with open(descriptor, "wb", closefd=False) as file:
        file.seek(0)
        file.write(text.encode())
        file.truncate()
    os.fsync(descriptor)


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


def edit_source(text: str, index: int, settings: Mapping[str, Any]) -> Edit:
    """Give the source at `index` these settings, as a file writes them. None takes one away."""
    mark = _mark_of(text)
    newline = newline_of(text)
    text = text.removeprefix(mark)
    if not text.endswith("\n"):
        text += newline
    statements = _split(text)

    start = _find_source_array(statements)
    if start is None:
        start = _source_headers(statements)[index]
        stop = _end_of_table(statements, start)
        table = _edit_table(statements[start:stop], settings, newline)
    else:
        stop = start + 1
        table = _edit_array(statements[start].text, index, settings)

    texts = [statement.text for statement in statements]
    texts[start:stop] = [table]
    return Edit(mark + "".join(texts), table)


def extend_source_array(text: str, entries: Iterable[tuple[Mapping[str, Any], str]]) -> str | None:
    """Add sources, each with a comment, to `source = [{…}]`. None if the text has no such array.

    TOML allows no `[[source]]` after that array.
    """
    mark = _mark_of(text)
    statements = _split(text.removeprefix(mark))
    place = _find_source_array(statements)
    if place is None:
        return None
    assignment: Any = tomlkit.parse(statements[place].text)
    array = assignment["source"]
    for settings, comment in entries:
        array.add_line(tomlkit.value(write_value(settings)), indent="  ", comment=comment)
    array.add_line(indent="")

    texts = [statement.text for statement in statements]
    texts[place] = re.sub(r"\r?\n", newline_of(text), assignment.as_string())
    return mark + "".join(texts)


def newline_of(text: str) -> str:
    return "\r\n" if "\r\n" in text else "\n"


def _mark_of(text: str) -> str:
    return BYTE_ORDER_MARK if text.startswith(BYTE_ORDER_MARK) else ""


def _split(text: str) -> list[_Statement]:
    statements = []
    lines = ""
    for line in _LINE.findall(text):
        lines += line
        # Inside an array. Parsing it anew at each line would take quadratic time.
        if line.rstrip().endswith(",") and "#" not in line:
            continue
        try:
            content = tomllib.loads(lines)
        except tomllib.TOMLDecodeError:  # the value goes on in the next line
            continue
        statements.append(_Statement(lines, content))
        lines = ""
    return statements


def _find_source_array(statements: list[_Statement]) -> int | None:
    """The place of `source = [{…}]`, which can stand only above the first table."""
    for place, statement in enumerate(statements):
        if statement.is_header:
            break
        if "source" in statement.content:
            return place
    return None


def _source_headers(statements: list[_Statement]) -> list[int]:
    places = []
    for place, statement in enumerate(statements):
        if statement.is_header and statement.content == {"source": [{}]}:
            places.append(place)
    return places


def _end_of_table(statements: list[_Statement], header: int) -> int:
    """The place after the table's last key. Comments below that belong to what follows."""
    stop = header + 1
    for place in range(header + 1, len(statements)):
        if statements[place].is_header:
            break
        if statements[place].content:
            stop = place + 1
    return stop


def _edit_table(statements: list[_Statement], settings: Mapping[str, Any], newline: str) -> str:
    new_settings = dict(settings)
    lines = []
    for text, content in statements:
        key = next(iter(content), "")
        if key not in new_settings:
            lines.append(text)
            continue
        value = new_settings.pop(key)
        if value is None:
            lines.append(f"{_indent(text)}# {text.lstrip()}")
        else:
            assignment = tomlkit.parse(text)
            assignment[key] = value
            lines.append(assignment.as_string())

    indent = _indent(statements[-1].text)
    for key, value in new_settings.items():
        if value is not None:
            lines.append(f"{indent}{key} = {write_value(value)}{newline}")
    return "".join(lines)


def _edit_array(text: str, index: int, settings: Mapping[str, Any]) -> str:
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


def write_source(source: Source) -> str:
    """A config that has only this source."""
    settings = {}
    for field in msgspec.structs.fields(Source):
        value = getattr(source, field.name)
        if field.name == "model" and Path(value).is_file():
            settings[field.name] = Path(value)
        elif field.name == "topic" or value not in (field.default, {}):
            settings[field.name] = value
    if source.entity:  # it stands for the topic
        del settings["topic"]
    lines = [f"{key} = {write_value(value)}\n" for key, value in settings.items()]
    return "[[source]]\n" + "".join(lines)


def write_value(value: object) -> str:
    """A setting's value as TOML, on one line.

    tomlkit would write an escape character as `\\e`, which Python's own reader refuses.
    """
    match value:
        case Duration():
            return _quote(write_duration(value))
        case Path():
            return _quote(str(value.absolute()))
        case str():
            return _quote(value)
        case list() | tuple():
            return f"[{', '.join(map(write_value, value))}]"
        case dict():
            pairs = [f"{_write_key(key)} = {write_value(item)}" for key, item in value.items()]
            return f"{{ {', '.join(pairs)} }}"
        case float() if value.is_integer() and abs(value) < _LARGEST_EXACT_INTEGER:
            return str(int(value))
    return str(value).lower()


def _write_key(key: str) -> str:
    return key if _BARE_KEY.fullmatch(key) else _quote(key)


def _quote(text: str) -> str:
    quoted = json.dumps(text, ensure_ascii=False)
    if quoted.isprintable():
        return quoted
    return "".join(map(_escape, quoted))


def _escape(character: str) -> str:
    return character if character.isprintable() else f"\\U{ord(character):08x}"
