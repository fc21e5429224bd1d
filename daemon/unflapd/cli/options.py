"""The options that several commands share."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

if TYPE_CHECKING:
    from unflapd.config import Config
    from unflapd.recordings import Selection

ConfigFile = Annotated[Path | None, Option("--config", metavar="FILE", help="A TOML config.")]
BrokerUrl = Annotated[
    str | None, Option("--broker", metavar="URL", help="mqtt://host:1883, or mqtts, ws, wss.")
]
Recordings = Annotated[
    list[Path] | None,
    Argument(metavar="[RECORDING]...", help=".jsonl, .npz, a table, a log, or a folder of images."),
]
ModelName = Annotated[
    str | None, Option("--model", help="coverage, score, presence, or a model file.")
]
Penalty = Annotated[float | None, Option("--penalty", help="The cost of changing state.")]
Lag = Annotated[int | None, Option("--lag", help="How many frames a decision may wait.")]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any source setting.")
]
LabelColumn = Annotated[
    str | None, Option("--label", metavar="COLUMN", help="The column that holds the labels.")
]
Columns = Annotated[
    str | None, Option("--columns", metavar="A,B", help="The columns that hold the observation.")
]
RegionColumns = Annotated[
    str | None,
    Option("--by", metavar="A,B", help="The columns that tell regions apart, or none."),
]
TimeColumn = Annotated[
    str | None,
    Option("--time", metavar="COLUMN", help="The column of times: dates, seconds, or COLUMN:ms."),
]
Only = Annotated[
    str | None,
    Option("--only", metavar="A,B*", help="Read only these entities, series or topics."),
]
Intervals = Annotated[
    Path | None, Option("--intervals", metavar="FILE", help="Labels, as a table of time spans.")
]
Encoding = Annotated[
    str | None,
    Option("--encoding", metavar="NAME", help="Of text files that are not UTF-8: cp1252, utf-16."),
]
History = Annotated[
    str | None,
    Option("--history", metavar="SPAN", help="Use the daemon's last 7d or 3h, not a recording."),
]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]

_REPORT_SUFFIXES = {"html": (".html", ".htm"), "plot": (".png", ".svg", ".pdf")}
_FIRST_LINES = {
    "decisions": rb'{"region":.*,"online":.*,"offline":',
    "published": rb'{"topic":"[^"]*/(availability","payload":"o|rejected","payload":{)',
}


def configure(
    file: Path | None,
    broker: str | None = None,
    settings: list[str] | None = None,
    **options: object,
) -> "Config":
    """The config, with `settings` and the `options` that were given applied to every source."""
    from unflapd.config import load_config

    given = [f"{key}={value}" for key, value in options.items() if value is not None]
    return load_config(file, broker, [*(settings or []), *given])


def asked_for(settings: Sequence[str] | None, **options: object) -> set[str]:
    """The names of the settings that the command line gives."""
    named = {setting.partition("=")[0].strip() for setting in settings or ()}
    return named | {name for name, value in options.items() if value is not None}


def model_for(
    recordings: Sequence[Path] | None, settings: list[str] | None, chosen: "Selection"
) -> str | None:
    """For a command without --config and --model: a model that can read its recordings."""
    from unflapd.recordings.preview import fitting_model
    from unflapd.text import terminal

    if not recordings or "model" in asked_for(settings):
        return None
    source = configure(None, None, settings).sources[0]
    model = fitting_model(source, recordings[0], chosen)
    if model != source.model:
        terminal.note(f"{recordings[0]}: took the model {model}; --model chooses another")
    return model


def timed_if_switch(
    config: "Config", recordings: Sequence[Path] | None, chosen: "Selection"
) -> "Config":
    """For a command without --config: a table of on and off with their times is a switch's."""
    import msgspec

    from unflapd.config.loading import overridden
    from unflapd.engine import USUAL_DELAY
    from unflapd.recordings.preview import is_a_switch
    from unflapd.text import terminal

    (source,) = config.sources
    is_open = source.model == "score" and config.counts_frames(source)
    if not (recordings and is_open) or source.has_frame_settings:
        return config
    if not is_a_switch(source, recordings[0], chosen):
        return config
    delay = f"{USUAL_DELAY:g}s"
    terminal.note(f"{recordings[0]}: took on_after and off_after of {delay}; --set chooses others")
    source = overridden(source, {"on_after": delay, "off_after": delay})
    return msgspec.structs.replace(config, sources=(source,))


def selection(
    label: str | None,
    columns: str | None,
    encoding: str | None,
    by: str | None = None,
    time: str | None = None,
    only: str | None = None,
) -> "Selection":
    from unflapd.recordings import Selection

    regions = () if by == "none" else _names(by)
    return Selection(label, _names(columns), encoding, regions, time, _names(only))


def _names(listed: str | None) -> tuple[str, ...] | None:
    return tuple(name.strip() for name in listed.split(",")) if listed else None


def span(option: str, written: str | None) -> float:
    """Seconds. With nothing written, there is no limit."""
    from unflap import InputError
    from unflapd.config.duration import Duration

    try:
        return Duration.parse("never" if written is None else written)
    except InputError as error:
        raise InputError(f"{option}: {error}") from None


def protect(inputs: Sequence[Path | None], **outputs: Path | None) -> None:
    """Before the work starts, refuse an output that cannot be written or may destroy a recording.

    The keywords name each output's kind: html, plot, model, decisions or published.
    """
    from unflap import InputError

    uses = {_identity(path): "an input" for path in inputs if path}
    for kind, path in outputs.items():
        if path is None:
            continue
        if cause := _why_not_write(path, kind, uses):
            raise InputError(f"cannot write {path}: {cause}")
        uses[_identity(path)] = "another output"


def _why_not_write(path: Path, kind: str, uses: dict[object, str]) -> str | None:
    if path.is_dir():
        return "it is a folder"
    if path.exists() and not path.is_file():
        return None  # a terminal or a pipe
    if not path.parent.is_dir():
        return f"there is no folder {path.parent}"
    if _identity(path) in uses:
        return f"it is also {uses[_identity(path)]}; choose another name"
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        return "permission denied"
    if path.exists() and _may_be_recording(path, kind):
        return "it exists, and may be a recording; remove it, or choose another name"
    return None


def _identity(path: Path) -> object:
    """The same for all names of one file, links included."""
    return (path.stat().st_dev, path.stat().st_ino) if path.exists() else path.resolve()


def _may_be_recording(path: Path, kind: str) -> bool:
    """In `replay --html *.npz`, the shell makes the first recording the output.

    So a page or a plot replaces only a file that is named like one, and a model only a model.
    Recordings can be JSON lines too, so those replace only a file that begins as they do.
    """
    from unflap import InputError, load_model

    if path.stat().st_size == 0:
        return False
    if kind in _REPORT_SUFFIXES:
        return path.suffix.lower() not in _REPORT_SUFFIXES[kind]
    if kind in _FIRST_LINES:
        with path.open("rb") as file:
            return not re.match(_FIRST_LINES[kind], file.readline(4096))
    try:
        load_model(path)
    except InputError:
        return True
    return False
