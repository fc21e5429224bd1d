"""Checking a config's keys before msgspec does, to say what was probably meant.

msgspec would name only the unknown key. People who write a config by hand bring names from other
programs, misspell, and put a key under the wrong table.
"""

import difflib
import functools
from typing import Any, Literal, get_args, get_origin

import msgspec

from unflap import InputError
from unflapd.config.schema import Config
from unflapd.config.table import Table

_NO_TICK = (
    "`tick` has gone. In place of it, `penalty` and `lag`, set on_after and off_after to "
    '2 x penalty x tick. In place of tick = "off", set a penalty, such as 0.9'
)
_REPEATED = ("source", "notify")  # tables that take two brackets
_MISSPELT = 0.8  # how alike a key must be to a valid one
# What other programs call a setting, or people guess.
_OTHER_NAMES = {
    "between": ("when", "hours", "time", "schedule", "during", "quiet_hours", "only_between"),
    "repeat": ("remind", "reminder", "remind_every", "repeat_every", "repeat_interval", "interval"),
    "message": ("body", "text", "template"),
    "title": ("subject",),
    "device_class": ("type", "class"),
    "kind": ("type",),
    "on_after": ("for", "delay", "delay_on", "on_delay", "debounce"),
    "off_after": ("timeout", "delay_off", "off_delay"),
    "stale_after": ("expire_after",),
    "field": ("key", "value_template"),
    "topic": ("state_topic",),
    "name": ("friendly_name",),
    "unit": ("unit_of_measurement",),
    "on": ("payload_on",),
    "username": ("user",),
    "url": ("uri", "host", "port", "server"),
    "listen": ("host", "port", "bind"),
    "broker": ("mqtt",),
    "notify": ("notification", "notifications"),
}


def check_keys(document: dict[str, Any], schema: type[Table], where: str = "") -> None:
    """Raises InputError for the first key that is unknown, or has none of its few valid values."""
    field_types = _field_types(schema)
    for key, value in document.items():
        if key == "tick":
            raise InputError(_NO_TICK)
        if key == "home_assistant" and isinstance(value, dict):
            raise InputError("home_assistant is true or false; its url and token go under [hass]")
        if key not in field_types:
            raise InputError(f"unknown key {key!r}{where}{_advice(key.lower(), schema)}")
        choices = _choices(schema, key)
        if choices and isinstance(value, str) and value not in choices:
            listed = ", ".join(map(repr, choices))
            raise InputError(f"{key}{where} cannot be {value!r}; it may be {listed}")
        if key in _inner_tables(schema):
            _check_tables(key, value, _inner_tables(schema)[key])


def _check_tables(key: str, value: object, schema: type[Table]) -> None:
    tables = value if isinstance(value, list) else [value]
    for table in tables:
        if isinstance(table, dict):
            check_keys(table, schema, f" in {_header(key)}")
    if key in _REPEATED and not isinstance(value, list):
        raise InputError(f"write [[{key}]], with two brackets, above each {key}")


def _advice(key: str, schema: type[Table]) -> str:
    """For an unknown key. A wild guess would mislead, so there may be none."""
    nearest = _nearest(key, list(_field_types(schema)))
    if nearest:
        return f"; the nearest valid one is {nearest!r}"
    if key in _field_types(Config):
        return "; it belongs at the top of the file, above every table"
    headers = []
    for name, table in _inner_tables(Config).items():
        if key in _field_types(table):
            headers.append(_header(name))
    if headers:
        return f"; it belongs in {' or '.join(headers)}"
    return ""


def _nearest(key: str, valid_keys: list[str]) -> str | None:
    for name, other_names in _OTHER_NAMES.items():
        if name in valid_keys and key in other_names:
            return name
    alike = difflib.get_close_matches(key, valid_keys, n=1, cutoff=_MISSPELT)
    if alike:
        return alike[0]
    for name in valid_keys:
        if name.startswith(f"{key}_"):
            return name
    return None


def _header(table: str) -> str:
    return f"[[{table}]]" if table in _REPEATED else f"[{table}]"


@functools.cache
def _field_types(schema: type[Table]) -> dict[str, Any]:
    """Cached, since finding them takes longer than reading a table."""
    return {field.encode_name: field.type for field in msgspec.structs.fields(schema)}


@functools.cache
def _inner_tables(schema: type[Table]) -> dict[str, type[Table]]:
    tables = {}
    for key, field_type in _field_types(schema).items():
        for inner in (field_type, *get_args(field_type)):
            if isinstance(inner, type) and issubclass(inner, Table):
                tables[key] = inner
    return tables


@functools.cache
def _choices(schema: type[Table], key: str) -> tuple[object, ...]:
    """The values that a key takes, if it takes only certain ones."""
    field_type = _field_types(schema)[key]
    for inner in (field_type, *get_args(field_type)):
        if get_origin(inner) is Literal:
            return get_args(inner)
    return ()
