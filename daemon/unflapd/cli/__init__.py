"""The `unflap` command. `app.py` lists the commands, and each has a module here.

A daemon runs for months, often on a small board, and typer with the pydantic that it loads would
be a fifth of its memory. So argparse reads the two options of `unflap run`. Every other command
line, and so all help and all complaints about usage, go to typer.
"""

import argparse
import atexit
import gc
import io
import sys
from pathlib import Path


def main() -> None:
    """Exits with status 2 for bad input, and with 1 for any other failure that it can explain."""
    try:
        options = _options_of_run(sys.argv[1:])
        if options is None:
            _run_typer()
        else:
            from unflapd import service

            service.run(options.config, options.broker)
    except (ValueError, OSError) as error:
        from unflap import InputError
        from unflapd.text.terminal import printable

        if not isinstance(error, InputError | OSError):
            raise
        print(f"unflap: {printable(str(error))}", file=sys.stderr)
        if isinstance(error, InputError) or error.filename is not None:
            raise SystemExit(2) from None
        raise SystemExit(1) from None


def _options_of_run(arguments: list[str]) -> argparse.Namespace | None:
    """None unless the arguments are a well-formed `run`."""
    if arguments[:1] != ["run"]:
        return None
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--config", type=Path)
    parser.add_argument("--broker")
    try:
        options, unrecognized = parser.parse_known_args(arguments[1:])
    except argparse.ArgumentError:
        return None
    if unrecognized:
        return None
    return options


def _run_typer() -> None:
    from unflapd.cli.app import app

    if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may lack a region's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    atexit.register(gc.freeze)  # looking for garbage at the exit takes up to half a second
    app(prog_name="unflap")
