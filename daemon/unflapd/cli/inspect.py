"""`unflap inspect`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from unflapd.cli.options import BrokerUrl, ConfigFile, Settings

TOPIC_SECONDS = 10
BROKER_SECONDS = 35  # an older Shelly retains nothing, and reports every 30 s

Topic = Annotated[
    str | None,
    Argument(metavar="[TOPIC]", help="May hold +, # or {region}. Without it, the whole broker."),
]
AddTo = Annotated[
    Path | None, Option("--add", metavar="CONFIG", help="Add what is new to this config.")
]
Seconds = Annotated[
    float | None,
    Option(min=0, help=f"How long to listen: {TOPIC_SECONDS}, or {BROKER_SECONDS} without TOPIC."),
]


def inspect(
    topic: Topic = None,
    add: AddTo = None,
    broker: BrokerUrl = None,
    config: ConfigFile = None,
    seconds: Seconds = None,
    count: Annotated[int, Option(min=1, help="With TOPIC, stop after this many messages.")] = 200,
    settings: Settings = None,
) -> None:
    """Find the devices on a broker, and print a config for them."""
    from unflap import InputError
    from unflapd import terminal
    from unflapd.config import load_config, topics
    from unflapd.tools.inspect import findings, listening, makes, proposal, writing

    if add and config:
        raise InputError("--add takes the broker from its own config, so leave out --config")
    if topic is not None:
        topics.check_pattern(topic)
    elif settings:
        raise InputError("--set needs a TOPIC, which says what it is for")
    base = load_config(add or config, broker)
    chosen = proposal.chosen_settings(settings or [])
    if seconds is None:
        seconds = TOPIC_SECONDS if topic else BROKER_SECONDS

    where = topic or base.broker.url
    terminal.note(f"Listening to {where} for {seconds:g} s; Ctrl-C ends it early.")
    if topic:
        also = makes.usual_availability(topics.subscription(topic))
        heard = listening.listen(base.broker, seconds, topic, also, count)
    else:
        heard = listening.listen(base.broker, seconds)

    # Read again, since the file may have been edited meanwhile.
    existing, offered = (load_config(add).sources, writing.offered_in(add)) if add else ((), ())
    found = proposal.propose(heard, topic, chosen, base.prefix, existing, offered)
    findings.show(terminal.console(stderr=True), found)
    if add and found.regions:
        writing.add_to(add, found, base, keep_default=f"{base.prefix}/status" in heard.messages)
        terminal.note(f"Added {sum(map(len, found.regions.values()))} source(s) to {add}.")
    elif add and (found.known or not topic):
        terminal.note(f"Nothing is new, so {add} stays as it is.")
    elif found.regions:
        # TOML is UTF-8 whatever the terminal's encoding.
        sys.stdout.buffer.write(writing.whole_config(found, base).encode())
    elif found.left_out:
        raise InputError("cannot write a config: all that was found is left out, as listed above")
    else:
        raise InputError(
            f"heard nothing on {where!r}; check it, or raise --seconds and make a device report"
        )
