"""The commands. They import their work only when they run, so that `--help` is quick."""

from typing import Annotated

import typer

from unflapd.cli.demo import demo
from unflapd.cli.history import history
from unflapd.cli.inspect import inspect
from unflapd.cli.record import record
from unflapd.cli.replay import replay
from unflapd.cli.run import check, run
from unflapd.cli.train import train
from unflapd.cli.tune import tune
from unflapd.cli.watch import watch
from unflapd.cli.worker import cluster_config, worker

app = typer.Typer(
    help="Stable alerts from flapping detectors.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
COMMANDS = (
    demo,
    run,
    check,
    inspect,
    watch,
    history,
    record,
    replay,
    train,
    tune,
    worker,
    cluster_config,
)
for command in COMMANDS:
    app.command()(command)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"unflap {version('unflap')}")
        raise typer.Exit


@app.callback()
def _common(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass
