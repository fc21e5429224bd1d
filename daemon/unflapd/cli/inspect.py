"""`unflap inspect`."""

import sys
from typing import Annotated

from typer import Argument, Option

from unflapd.cli.options import BrokerUrl, ConfigFile, Settings


def inspect(
    topic: Annotated[str, Argument(metavar="TOPIC", help="May hold +, # or {region}.")],
    broker: BrokerUrl = None,
    config: ConfigFile = None,
    seconds: Annotated[float, Option(min=0, help="How long to listen.")] = 10,
    count: Annotated[int, Option(min=1, help="Stop after this many messages.")] = 200,
    settings: Settings = None,
) -> None:
    """Say what a device sends, and print a config for it."""
    from rich.console import Console

    from unflap import InputError
    from unflapd.config import load_config, topics
    from unflapd.tools.inspect import listening, proposal, report

    topics.check_pattern(topic)
    base = load_config(config, broker)
    chosen = proposal.chosen_settings(settings or [])
    console = Console(stderr=True, markup=False, highlight=False, emoji=False)
    console.print(f"Listening to {topic} for {seconds:g} s; Ctrl-C ends it early.")
    heard = listening.listen(base.broker, topic, count, seconds)

    findings = proposal.study(topic, heard, chosen, base.prefix)
    if not findings:
        raise InputError(
            f"heard nothing on {topic!r}; check the topic, or raise --seconds and make the "
            "device report"
        )
    for finding in findings:
        report.show(console, finding)
    if not any(finding.advice for finding in findings):
        raise InputError(f"cannot write a config: {findings[0].problem}")
    console.print()
    # TOML is UTF-8 whatever the terminal's encoding.
    sys.stdout.buffer.write(proposal.write_config(topic, findings, heard, base).encode())
