"""Reading a config file, with errors that say where and what."""

import os
import re
import tomllib
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from unflap import InputError
from unflap.model import BUILT_IN
from unflapd.config.duration import Duration
from unflapd.config.keys import check_keys
from unflapd.config.schema import Config
from unflapd.config.source import DELAYS, FRAME_SETTINGS, UNTRAINED, Source
from unflapd.config.table import Secret, Table

BYTE_ORDER_MARK = "\ufeff"  # some editors begin a file with it
# On the command line, these settings are text even if they look like a number or a list.
_TEXT_SETTINGS = ("topic", "region", "model", "field", "select", "time_field", "dtype")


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
        config = replace(config, broker=replace(config.broker, url=broker))
    if settings:
        changes = dict(map(_parse_setting, settings))
        sources = (overridden(source, changes) for source in config.sources)
        config = replace(config, sources=tuple(sources))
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
    text = text.removeprefix(BYTE_ORDER_MARK)
    try:
        document = tomllib.loads(text)
        config: Config = _convert(document, Config, folder)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{error}{_name_stray_character(text, str(error))}") from None
    return config


def _name_stray_character(text: str, complaint: str) -> str:
    """Text that is pasted from a page brings characters that look right, or cannot be seen.

    The line is not quoted, since it may hold a secret.
    """
    place = re.search(r"at line (\d+), column (\d+)", complaint)
    if not place:
        return ""
    line = text.split("\n")[int(place[1]) - 1]
    rest = line[int(place[2]) - 1 :]
    if rest.startswith("```"):
        return "; remove the ``` lines, which belong to the page that it was copied from"
    character = rest[:1]
    if character.isascii() or character.isalnum():
        return ""
    name = unicodedata.name(character, ascii(character)).lower()
    return f"; found a {name} there, and TOML takes only plain spaces and quotes"


def _parse_setting(setting: str) -> tuple[str, Any]:
    key, equals, value = map(str.strip, setting.partition("="))
    if not equals:
        raise InputError(f"--set takes KEY=VALUE, found {setting!r}")
    if key in _TEXT_SETTINGS:
        return key, value.strip('"')
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key, value


def overridden(source: Source, changes: dict[str, Any]) -> Source:
    """The source with other settings, given as a file writes them.

    Delays replace a penalty, and a penalty replaces delays.
    """
    settings = msgspec.structs.asdict(source)
    if not changes.keys().isdisjoint(DELAYS):
        settings |= dict.fromkeys(FRAME_SETTINGS)
    if not changes.keys().isdisjoint(FRAME_SETTINGS):
        settings |= dict.fromkeys(DELAYS)
    changed: Source = _convert(settings | changes, Source, Path())
    return changed


def _convert(document: dict[str, Any], schema: type[Table], folder: Path) -> Any:
    def decode(kind: type, value: Any) -> Any:
        if kind is Secret:
            return Secret(value)
        if not issubclass(kind, Duration):
            return _resolve(value, folder)
        if isinstance(value, Duration):
            return kind(value)
        return kind.parse(value)

    check_keys(document, schema)
    for source in document.get("source", []):
        if isinstance(source, dict) and _is_model_file(source.get("model")):
            source["model"] = str(_resolve(source["model"], folder))
    try:
        return msgspec.convert(document, schema, dec_hook=decode)
    except msgspec.ValidationError as error:
        raise InputError(_in_terms_of_toml(str(error))) from None


def _in_terms_of_toml(complaint: str) -> str:
    """msgspec speaks of JSON, with its paths and its null."""
    complaint = re.sub(r" - at `\$\.(.*)`$", r" (in \1)", complaint)
    complaint = complaint.replace(" | null`", "`")
    if re.match(r"Expected `(float|int|bool)`, got `str`", complaint):
        complaint += "; a number, true or false takes no quotes"
    return complaint


def _is_model_file(model: object) -> bool:
    return isinstance(model, str) and model not in BUILT_IN and model not in UNTRAINED


def _resolve(path: str, folder: Path) -> Path:
    return folder / os.path.expanduser(path)  # noqa: PTH111 - it leaves an unknown user be
