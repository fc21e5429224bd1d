"""`unflap worker` and `unflap cluster-config`."""

from importlib.util import find_spec
from typing import Annotated

import typer

from unflapd.cli.options import ConfigFile, configure

REPLACED = 3  # the exit status; restarting would only evict the successor

Index = Annotated[int, typer.Option("--index", metavar="I", help="Which worker this is, from 0.")]
Workers = Annotated[int, typer.Option("--of", metavar="N", help="How many workers there are.")]
Listen = Annotated[
    str | None, typer.Option("--listen", metavar="HOST:PORT", help="Overrides [http] listen.")
]


def worker(
    index: Index, workers: Workers, config: ConfigFile = None, listen: Listen = None
) -> None:
    """Run one share of the regions, on a NATS cluster."""
    from unflap import InputError

    if find_spec("nats") is None:
        raise InputError("a worker needs the extra unflap[cluster]: pip install nats-py")

    from msgspec.structs import replace

    from unflapd.cluster.journal import Replaced
    from unflapd.cluster.running import serve
    from unflapd.config import Config
    from unflapd.runtime.loop import run_loop
    from unflapd.text.logs import log

    def load() -> Config:
        settings = configure(config)
        if listen:
            return replace(settings, http=replace(settings.http, listen=listen))
        return settings

    try:
        run_loop(serve(load, index, workers))
    except Replaced as error:
        log.warning("replaced by another worker", journal=str(error))
        raise typer.Exit(REPLACED) from None


def cluster_config(config: ConfigFile = None) -> None:
    """Print what the NATS servers' config must include for these sources."""
    from unflapd.cluster.plan import Plan

    typer.echo(Plan(configure(config)).server_config())
