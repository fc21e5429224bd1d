"""The options that several commands share."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

if TYPE_CHECKING:
    from unflapd.config import Config

ConfigFile = Annotated[Path | None, Option("--config", metavar="FILE", help="A TOML config.")]
BrokerUrl = Annotated[
    str | None, Option("--broker", metavar="URL", help="mqtt://host:1883, or mqtts, ws, wss.")
]
Recordings = Annotated[
    list[Path] | None,
    Argument(metavar="[RECORDING]...", help=".jsonl, .npz, a table, or a folder of images."),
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
Intervals = Annotated[
    Path | None, Option("--intervals", metavar="FILE", help="Labels, as a table of time spans.")
]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]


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


def protect(inputs: Sequence[Path | None], *outputs: Path | None) -> None:
    """Refuse to write over a file that is being read."""
    from unflap import InputError

    for output in filter(None, outputs):
        if output.resolve() in (each.resolve() for each in inputs if each):
            raise InputError(f"{output} is also an input; choose another name for the output")
