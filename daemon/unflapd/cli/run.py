"""`unflap run` and `unflap check`."""

import math
from collections import defaultdict
from typing import TYPE_CHECKING, Annotated

import typer

from unflapd.cli.options import ConfigFile, configure

if TYPE_CHECKING:
    from unflapd.engine import Feed

_READINGS = {
    "changes": "a reading stands until the next",
    "samples": "a lone sample changes nothing",
    "triggers": "each message is one trigger",
}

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

    loaded = configure(config)
    regions = defaultdict(list)
    feeds = service.check(loaded).feeds
    for feed in feeds:
        regions[feed.source.template].append(feed)
    for feed in feeds:
        is_shared = _is_shared(feed, regions)
        does = _describe(feed, feed.counts_frames and not is_shared)
        typer.echo(f"{feed.input_name(feed.source.topic)}: {does}{_hold_limit(feed)}")
    for name, own in regions.items():
        is_shared = _is_shared(own[0], regions)
        if own[0].binary and (is_shared or own[0].source.gathers_inputs):
            typer.echo(f"Region {name}: {_describe_region(own)}")
    for house in dict.fromkeys(feed.source.house for feed in feeds if feed.source.house):
        typer.echo(f"House {house}: {_describe_house(house, feeds)}")
    typer.echo("The config is valid.")
    if notify:
        from unflapd.notify.notifications import send_tests
        from unflapd.runtime.loop import run_loop

        troubles = run_loop(send_tests(loaded))
        for name, trouble in troubles.items():
            typer.echo(f"{name}: {trouble or 'sent'}")
        raise typer.Exit(1 if any(troubles.values()) else 0)


def _is_shared(feed: "Feed", regions: dict[str, list["Feed"]]) -> bool:
    """Whether it names its region outright, and another source does too."""
    return not feed.source.naming_levels and len(regions[feed.source.template]) > 1


def _describe(feed: "Feed", counts_frames: bool) -> str:
    """What it does, in the units that it is set in."""
    from unflapd.config.source import CYCLE

    source = feed.source
    model = feed.model
    if counts_frames:
        return f"counts frames; {model.scorer.kind}, penalty {model.penalty:g}, lag {model.lag}"
    if source.model == CYCLE:
        return f"runs while {feed.phrase(1)}, and learns how long its appliance pauses"
    if feed.is_door:
        return "a door; somebody who moves behind it while it is closed keeps the room active"
    if feed.is_condition:
        met = _when(feed, 1, feed.on_after)
        return f"a condition, which is met {met}, and ends {_when(feed, 0, feed.off_after)}"
    if feed.binary:
        idle, active = feed.labels
        does = f"{active} {_when(feed, 1, feed.on_after)}; {idle} {_when(feed, 0, feed.off_after)}"
    else:
        does = f"takes the label that leads{_lasting(feed.on_after)}"
        if feed.off_after != feed.on_after:
            does += f", and idle when that leads{_lasting(feed.off_after)}"
    if feed.is_score and not (source.has_time_settings or source.on):
        return f"{does}; a lone number needs a second one, or a minute of standing"
    return f"{does}; {_READINGS[feed.reports]}"


def _hold_limit(feed: "Feed") -> str:
    limit = feed.source.hold_for
    if limit is None:
        return ""
    if not limit:
        return "; a way out, in which nobody stays"
    return f"; a hold may last{_lasting(limit)}"


def _describe_region(feeds: list["Feed"]) -> str:
    agree = max(feed.source.agree or 1 for feed in feeds)
    if agree > 1:
        return f"active while {agree} inputs are on together, for the longer of their delays"
    voters = [feed for feed in feeds if not feed.is_condition]
    slowest = max((feed.off_after for feed in voters), default=0.0)
    does = f"active when any input is, and idle when all are off{_lasting(slowest)}"
    return does if voters == feeds else f"while its condition is met, {does}"


def _describe_house(house: str, feeds: list["Feed"]) -> str:
    does = "a room stays active until somebody is seen in another"
    if any(feed.source.house == house and feed.source.is_way_out for feed in feeds):
        return does
    return f'{does}; with no front door (hold_for = "0s"), the last one stays on when you leave'


def _when(feed: "Feed", label: int, delay: float) -> str:
    source = feed.source
    if delay == math.inf:
        return "never by this source"
    reading = feed.phrase(label)
    may_be_a_switch = feed.is_score and source.threshold is None
    if may_be_a_switch and not (source.on or feed.pulses or source.change_over):
        reading = f"{'on' if bool(label) != source.invert else 'off'} (or {reading})"
    return f"when {reading}{_lasting(delay)}"


def _lasting(delay: float) -> str:
    from unflapd.config.duration import say_duration
    from unflapd.engine import INSTANT

    if delay == INSTANT:
        return " for two samples"
    if delay == math.inf:
        return " for ever"
    return f" for {say_duration(delay)}" if delay else ""
