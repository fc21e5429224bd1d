"""Reading a config file, with errors that say where and what."""

import difflib
import functools
import os
import re
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import msgspec

from unflap import InputError
from unflap.model import BUILT_IN
from unflapd.config.duration import Duration
from unflapd.config.schema import Config
from unflapd.config.source import DELAYS, FRAME_SETTINGS, UNTRAINED, Source
from unflapd.config.table import Secret, Table

BYTE_ORDER_MARK = "\ufeff"  # some editors begin a file with it
_TEXTS = (
    "topic",
    "region",
    "model",
    "field",
    "select",
    "time_field",
    "dtype",
)  # whatever they look like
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


def load_config(
    path: Path | None = None, broker: str | None = None, settings: Sequence[str] = ()
) -> Config:
    """The file's config, or the default one. `settings` are KEY=VALUE for every source."""
    config = Config()
    if path:
        text = read_config(path)
        try:
            config = parse_config(text, path.parent)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
    if broker is not None:
        config = msgspec.structs.replace(
            config, broker=msgspec.structs.replace(config.broker, url=broker)
        )
    if settings:
        changes = dict(map(_parse_setting, settings))
        sources = (overridden(source, changes) for source in config.sources)
        config = msgspec.structs.replace(config, sources=tuple(sources))
    return config


def read_config(path: Path) -> str:
    """The file's exact text, with its own line ends and any byte order mark."""
    try:
        return path.read_bytes().decode()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None


def parse_config(text: str, folder: Path) -> Config:
    """Relative paths in the text start at `folder`."""
    try:
        document = tomllib.loads(text.removeprefix(BYTE_ORDER_MARK))
        config: Config = _convert(document, Config, folder)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(str(error)) from None
    return config


def _parse_setting(setting: str) -> tuple[str, Any]:
    key, equals, value = (part.strip() for part in setting.partition("="))
    if not equals:
        raise InputError(f"--set takes KEY=VALUE, found {setting!r}")
    if key in _TEXTS:
        return key, value.strip('"')
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key, value


def overridden(source: Source, changes: dict[str, Any]) -> Source:
    """With settings as a file writes them. Delays replace a penalty, and a penalty delays."""
    settings = msgspec.structs.asdict(source)
    for given, replaced in ((DELAYS, FRAME_SETTINGS), (FRAME_SETTINGS, DELAYS)):
        if not changes.keys().isdisjoint(given):
            settings |= dict.fromkeys(replaced)
    changed: Source = _convert(settings | changes, Source, Path())
    return changed


def _convert(document: dict[str, Any], schema: type[Table], folder: Path) -> Any:
    def decode(kind: type, value: Any) -> Any:
        if issubclass(kind, Duration):
            return kind(value) if isinstance(value, Duration) else kind.parse(value)
        if kind is Secret:
            return Secret(value)
        return folder / os.path.expanduser(value)  # noqa: PTH111 - it leaves an unknown user be

    _check_keys(document, schema)
    for key in _REPEATED:
        if not isinstance(document.get(key, []), list):
            raise InputError(f"write [[{key}]], with two brackets, above each {key}")
    for source in document.get("source", []):
        if isinstance(source, dict) and isinstance(model := source.get("model"), str):
            built_in = model in BUILT_IN or model in UNTRAINED
            source["model"] = model if built_in else str(decode(Path, model))
    try:
        return msgspec.convert(document, schema, dec_hook=decode)
    except msgspec.ValidationError as error:
        raise InputError(re.sub(r" - at `\$\.(.*)`$", r" (in \1)", str(error))) from None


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


def _check_keys(document: dict[str, Any], schema: type[Table], where: str = "") -> None:
    for key, value in document.items():
        if key == "tick":
            raise InputError(_NO_TICK)
        if key == "home_assistant" and isinstance(value, dict):
            raise InputError("home_assistant is true or false; its url and token go under [hass]")
        if key not in _field_types(schema):
            raise InputError(f"unknown key {key!r}{where}{_advice(key.lower(), schema)}")
        choices = _choices(_field_types(schema)[key])
        if choices and isinstance(value, str) and value not in choices:
            listed = ", ".join(map(repr, choices))
            raise InputError(f"{key}{where} cannot be {value!r}; it may be {listed}")
        if inner := _inner_tables(schema).get(key):
            for table in value if isinstance(value, list) else [value]:
                if isinstance(table, dict):
                    _check_keys(table, inner, f" in {_header(key)}")


def _header(table: str) -> str:
    return f"[[{table}]]" if table in _REPEATED else f"[{table}]"


@functools.cache
def _choices(field_type: Any) -> tuple[object, ...]:
    """The values that a key takes, if it takes only certain ones."""
    for inner in (field_type, *get_args(field_type)):
        if get_origin(inner) is Literal:
            return get_args(inner)
    return ()


def _advice(key: str, schema: type[Table]) -> str:
    """For an unknown key. A wild guess would mislead, so there may be none."""
    valid = _field_types(schema)
    meant = [name for name, others in _OTHER_NAMES.items() if name in valid and key in others]
    meant += difflib.get_close_matches(key, valid, n=1, cutoff=_MISSPELT)
    meant += [name for name in valid if name.startswith(f"{key}_")]
    if meant:
        return f"; the nearest valid one is {meant[0]!r}"
    if key in _field_types(Config):
        return "; it belongs at the top of the file, above every table"
    homes = [name for name, table in _inner_tables(Config).items() if key in _field_types(table)]
    if homes:
        return f"; it belongs in {' or '.join(map(_header, homes))}"
    return ""
