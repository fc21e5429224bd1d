"""`unflap run` and `unflap check`."""

import math
from typing import TYPE_CHECKING, Annotated

import typer

from unflapd.cli import start_daemon
from unflapd.cli.options import ConfigFile, configure

if TYPE_CHECKING:
    from unflapd.engine.feed import Feed

RunBroker = Annotated[
    str | None,
    typer.Option("--broker", metavar="URL", help="mqtt://host:1883, mqtts, ws, wss, or embedded."),
]


def run(config: ConfigFile = None, broker: RunBroker = None) -> None:
    """Read frames from MQTT and publish stabilized alerts."""
    start_daemon(config, broker)


def check(
    config: ConfigFile = None,
    notify: Annotated[
        bool, typer.Option("--notify", help="Send a test message to each [[notify]] target.")
    ] = False,
) -> None:
    """Validate a config and its models."""
    from unflapd import service

    loaded = configure(config)
    for feed in service.check(loaded).feeds:
        typer.echo(f"{feed.source.topic}: {_describe(feed)}")
    typer.echo("The config is valid.")
    if notify:
        from unflapd.loop import run_loop
        from unflapd.notify.notifications import send_tests

        troubles = run_loop(send_tests(loaded))
        for name, trouble in troubles.items():
            typer.echo(f"{name}: {trouble or 'sent'}")
        raise typer.Exit(1 if any(troubles.values()) else 0)


def _describe(feed: "Feed") -> str:
    """In the units that the source is set in."""
    from unflapd.config.duration import say_duration
    from unflapd.config.source import CYCLE

    source, model = feed.source, feed.model
    if feed.delays is None:
        return f"{model.scorer.kind}, penalty {model.penalty:g}, lag {model.lag}"
    on, off = (
        "never" if delay == math.inf else f"after {say_duration(delay)}" if delay else "at once"
        for delay in feed.delays
    )
    if source.model == CYCLE:
        return f"{CYCLE}, which learns how long its appliance pauses"
    return f"{model.scorer.kind}, on {on}, off {off}"
