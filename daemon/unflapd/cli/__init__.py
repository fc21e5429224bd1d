"""The `unflap` command.

A daemon runs for months, often on a small board, and typer with what it imports would be a quarter
of its memory. So `unflap run` with well-formed options starts without it. Every other command line,
and so all help and all complaints about usage, go to `app`.
"""

import atexit
import gc
import io
import sys
from pathlib import Path


def main() -> None:
    try:
        words = sys.argv[2:]
        options = dict(zip(words[::2], words[1::2], strict=False))
        plain = len(words) == 2 * len(options) and options.keys() <= {"--config", "--broker"}
        if sys.argv[1:2] == ["run"] and plain:
            config = options.get("--config")
            start_daemon(None if config is None else Path(config), options.get("--broker"))
        else:
            from unflapd.cli.app import app

            if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may lack a region's letters
                sys.stdout.reconfigure(errors="backslashreplace")
            atexit.register(gc.freeze)  # looking for garbage at the exit takes up to half a second
            app(prog_name="unflap")
    except (ValueError, OSError) as error:
        from unflap import InputError
        from unflapd.text.terminal import printable

        if not isinstance(error, InputError | OSError):
            raise
        print(f"unflap: {printable(str(error))}", file=sys.stderr)
        bad_input = isinstance(error, InputError) or error.filename is not None
        raise SystemExit(2 if bad_input else 1) from None


def start_daemon(config: Path | None, broker: str | None) -> None:
    import_structlog_alone()
    from unflapd.config import load_config
    from unflapd.runtime.logs import configure_logs
    from unflapd.runtime.loop import run_loop
    from unflapd.service import serve

    configure_logs()
    run_loop(serve(lambda: load_config(config, broker), config))


def import_structlog_alone() -> None:
    """Where it finds rich, it loads 5 MB of it for tracebacks that the daemon never shows."""
    if "rich" not in sys.modules:
        sys.modules["rich"] = None  # type: ignore[assignment]
        import structlog  # noqa: F401

        del sys.modules["rich"]
