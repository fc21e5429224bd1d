"""`unflap inspect`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from unflapd.cli.options import BrokerUrl, ConfigFile, Settings

if TYPE_CHECKING:
    from unflapd.config import Broker, Config, Source
    from unflapd.tools.inspect.listening import Heard
    from unflapd.tools.inspect.makes.home_assistant import Inventory
    from unflapd.tools.inspect.proposal import Proposal

TOPIC_SECONDS = 10
BROKER_SECONDS = 35  # an older Shelly retains nothing, and reports every 30 s

Topic = Annotated[
    str | None,
    Argument(
        metavar="[TOPIC]", help="A topic with +, # or {region}, or an entity. Or else, everything."
    ),
]
AddTo = Annotated[
    Path | None, Option("--add", metavar="CONFIG", help="Add what is new to this config.")
]
HassUrl = Annotated[
    str | None,
    Option(
        "--hass",
        metavar="URL",
        help="Also read this Home Assistant, with UNFLAP_HASS_TOKEN's token.",
    ),
]
Seconds = Annotated[
    float | None,
    Option(min=0, help=f"How long to listen: {TOPIC_SECONDS}, or {BROKER_SECONDS} without TOPIC."),
]


def inspect(
    topic: Topic = None,
    add: AddTo = None,
    broker: BrokerUrl = None,
    hass: HassUrl = None,
    config: ConfigFile = None,
    seconds: Seconds = None,
    count: Annotated[int, Option(min=1, help="With TOPIC, stop after this many messages.")] = 200,
    settings: Settings = None,
) -> None:
    """Find the devices on a broker and in Home Assistant, and print a config for them."""
    from unflap import InputError
    from unflapd.config import load_config, topics
    from unflapd.text import terminal
    from unflapd.tools.inspect import findings, listening, proposal, writing

    if add and config:
        raise InputError("--add takes the broker from its own config, so leave out --config")
    if topic is not None:
        topics.check_pattern(topic)
    elif settings:
        raise InputError("--set needs a TOPIC, which says what it is for")
    base = _with_hass(load_config(add or config, broker), hass)
    chosen = proposal.chosen_settings(settings or [])

    inventory = _fetch_inventory(base, topic)
    if inventory and topic in inventory.states:
        heard = listening.Heard()
    else:
        heard = _listen(base.broker, topic, seconds, count)

    existing: tuple[Source, ...] = ()
    offered: set[str] = set()
    if add:  # read again, since the file may have been edited meanwhile
        existing = load_config(add).sources
        offered = writing.offered_in(add)
    result = proposal.propose(heard, topic, chosen, base.prefix, existing, offered, inventory)
    findings.show(terminal.console(stderr=True), result)
    if topic:
        _check_found(result, topic, inventory)

    if not add:
        _print_config(result, base)
    elif result.regions:
        has_run = f"{base.prefix}/status" in heard.messages
        writing.add_to(add, result, base, keep_default=has_run)
        terminal.note(f"Added {len(result.drafts)} source(s) to {add}.")
    else:
        terminal.note(f"Nothing is new, so {add} stays as it is.")


def _fetch_inventory(config: "Config", topic: str | None) -> "Inventory | None":
    from unflapd.runtime.loop import run_loop
    from unflapd.tools.inspect.makes import home_assistant

    may_be_entity = topic is None or ("." in topic and "/" not in topic)
    if config.hass and may_be_entity and not config.cluster:
        return run_loop(home_assistant.fetch(config.hass))
    return None


def _listen(broker: "Broker", topic: str | None, seconds: float | None, count: int) -> "Heard":
    from unflapd.config import topics
    from unflapd.text import terminal
    from unflapd.tools.inspect import listening, makes

    if seconds is None:
        seconds = TOPIC_SECONDS if topic else BROKER_SECONDS
    terminal.note(f"Listening to {topic or broker.url} for {seconds:g} s; Ctrl-C ends it early.")
    if not topic:
        return listening.listen(broker, seconds)
    availability = makes.usual_availability(topics.subscription(topic))
    return listening.listen(broker, seconds, topic, availability, count)


def _check_found(result: "Proposal", topic: str, inventory: "Inventory | None") -> None:
    from unflap import InputError

    if result.regions or result.not_new:
        return
    if result.left_out:
        raise InputError("cannot write a config: all that was found is left out, as listed")
    complaint = f"heard nothing on {topic!r}"
    if inventory:
        complaint += ", and Home Assistant has no such entity"
    raise InputError(f"{complaint}; check it, or raise --seconds and make a device report")


def _print_config(result: "Proposal", base: "Config") -> None:
    from unflapd.text import terminal
    from unflapd.tools.inspect import writing

    # TOML is UTF-8 whatever the terminal's encoding.
    sys.stdout.buffer.write(writing.whole_config(result, base).encode())
    if not result.regions:
        terminal.note(
            f"Found no device to use on {base.broker.url}, so the config has no sources yet. "
            "Check the address, or make a device report and run `unflap inspect --add FILE`."
        )


def _with_hass(config: "Config", url: str | None) -> "Config":
    from msgspec.structs import replace

    from unflapd.config import Hass

    if url is None:
        return config
    if config.hass:
        return replace(config, hass=replace(config.hass, url=url))
    return replace(config, hass=Hass(url=url), home_assistant=True)
