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
    from unflapd import service

    service.run(config, broker)


def check(
    config: ConfigFile = None,
    notify: Annotated[
        bool, typer.Option("--notify", help="Send a test message to each [[notify]] target.")
    ] = False,
) -> None:
    """Validate a config and its models."""
    from unflapd import service
    from unflapd.tools.check import describe

    loaded = configure(config)
    for line in describe(service.check(loaded).feeds):
        typer.echo(line)
    typer.echo("The config is valid.")
    if notify:
        from unflapd.notify.tables import send_tests
        from unflapd.runtime.loop import run_loop

        troubles = run_loop(send_tests(loaded))
        for name, trouble in troubles.items():
            typer.echo(f"{name}: {trouble or 'sent'}")
        if any(troubles.values()):
            raise typer.Exit(1)
