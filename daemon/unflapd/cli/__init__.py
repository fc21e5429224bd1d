"""The `unflap` command. Commands import their work when they run, so that `--help` is quick."""

import typer

from unflapd.cli.inspect import inspect
from unflapd.cli.record import record
from unflapd.cli.run import check, run
from unflapd.cli.train import train
from unflapd.cli.tune import tune

app = typer.Typer(
    help="Stable alerts from flapping detectors.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(run)
app.command()(train)
app.command()(tune)
app.command()(check)
app.command()(inspect)
app.command()(record)


def main() -> None:
    try:
        app(prog_name="unflap")
    except (ValueError, OSError) as error:
        from unflap import InputError

        if not isinstance(error, InputError | OSError):
            raise
        text = "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in str(error))
        typer.echo(f"unflap: {text}", err=True)
        bad_input = isinstance(error, InputError) or error.filename is not None
        raise SystemExit(2 if bad_input else 1) from None
