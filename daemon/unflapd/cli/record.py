"""`unflap record`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from unflapd.cli.options import BrokerUrl, ConfigFile, configure


def record(
    out: Annotated[Path, Option(metavar="FILE", help="A new .jsonl file.")],
    config: ConfigFile = None,
    broker: BrokerUrl = None,
    seconds: Annotated[float | None, Option(min=0, help="Stop after this long.")] = None,
    count: Annotated[int | None, Option(min=1, help="Stop after this many messages.")] = None,
) -> None:
    """Capture the sources' messages as they arrive, to replay, train or tune on."""
    from unflap import InputError
    from unflapd.runtime.loop import run_loop
    from unflapd.tools.record import CaptureWriter

    def say(text: str) -> None:
        typer.echo(text, err=True)

    if out.exists():
        raise InputError(f"{out} already exists; remove it, or choose another name")
    recorder = CaptureWriter(configure(config, broker), out, say, seconds, count)
    run_loop(recorder.run())
    say(f"Messages in {out}: {recorder.messages}, over {recorder.clock:.1f} s of listening.")
