"""`unflap watch`."""

import contextlib
from typing import Annotated

from typer import Option

from unflapd.cli.options import BrokerUrl, ConfigFile, configure


def watch(
    config: ConfigFile = None,
    broker: BrokerUrl = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON lines, as when piped.")] = False,
) -> None:
    """Show the regions live, from the MQTT topics alone."""
    from unflapd.runtime.loop import run_loop
    from unflapd.tools import watch as watching

    with contextlib.suppress(KeyboardInterrupt):
        run_loop(watching.watch(configure(config, broker), as_json))
