"""`unflap run` and `unflap check`."""

from typing import Annotated

import typer

from unflapd.cli.options import ConfigFile, configure

RunBroker = Annotated[
    str | None,
    typer.Option("--broker", metavar="URL", help="mqtt://host:1883, mqtts, ws, wss, or embedded."),
]


def run(config: ConfigFile = None, broker: RunBroker = None) -> None:
    """Read frames from MQTT and publish stabilized alerts."""
    from unflapd.loop import run_loop
    from unflapd.runtime.logs import configure_logs
    from unflapd.service import serve

    configure_logs()
    run_loop(serve(configure(config, broker)))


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
        model = feed.model
        typer.echo(
            f"{feed.source.topic}: {model.scorer.kind}, penalty {model.penalty:g}, lag {model.lag}"
        )
    typer.echo("The config is valid.")
    if notify:
        from unflapd.loop import run_loop
        from unflapd.notify.notifications import send_tests

        troubles = run_loop(send_tests(loaded))
        for name, trouble in troubles.items():
            typer.echo(f"{name}: {trouble or 'sent'}")
        raise typer.Exit(1 if any(troubles.values()) else 0)
