"""A region's past under other settings."""

import asyncio
import contextlib
import pickle
import sys
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import msgspec

from unflap import InputError
from unflap.compiled import never_compile
from unflapd.config import Config
from unflapd.config.loading import overridden
from unflapd.config.source import DELAYS, FRAME_SETTINGS
from unflapd.engine import Alert, Engine
from unflapd.history.listing import alert_document
from unflapd.history.reading import History, Location
from unflapd.messages import Time
from unflapd.replay import replay_in_pieces
from unflapd.replay.differences import Change, compare_alerts
from unflapd.replay.playback import Playback
from unflapd.web import timeline
from unflapd.web.view import Document, Sample, View

_SETTINGS = (*DELAYS, "threshold", "scale", "penalty", "lag")
_MOST_READINGS = 1_000_000


class Question(NamedTuple):
    location: Location
    config: Config
    region: str
    view: View
    present: Time


def changed(engine: Engine, settings: Mapping[int, Mapping[str, Any]]) -> tuple[Config, str]:
    """What an engine needs of the config with these settings, and the lines that set them."""
    config, feeds = engine.config, engine.feeds
    sources, lines = list(config.sources), []
    for index, given in settings.items():
        if index not in range(len(sources)):
            raise InputError(f"there is no source {index!r}")
        if unknown := given.keys() - {*_SETTINGS}:
            raise InputError(f"{min(unknown)!r} is none of {', '.join(_SETTINGS)}")
        present, source = timeline.settings(feeds[index]), sources[index]
        typed = {key: _value(key, value) for key, value in given.items()}
        changes = {key: value for key, value in typed.items() if value != present.get(key)}
        if not changes:
            continue
        if changes.keys() & DELAYS and not source.has_time_settings:
            # The usual delays hold only while no setting of time is written.
            changes = {
                key: typed.get(key, present[key]) for key in present.keys() & DELAYS
            } | changes
            changes = {key: changes[key] for key in _SETTINGS if changes.get(key) is not None}
        sources[index] = overridden(source, changes)
        lines.append(f"# in the [[source]] with topic = {_toml(source.topic)}")
        lines += [f"{key} = {_toml(value)}" for key, value in changes.items() if value is not None]
        lines += [
            f"# remove {key}"
            for key in dict.fromkeys((*_SETTINGS, *FRAME_SETTINGS))
            if getattr(source, key) is not None and getattr(sources[index], key) is None
        ]
    bare = Config(
        prefix=config.prefix,
        forget_after=config.forget_after,
        max_regions=config.max_regions,
        sources=tuple(sources),
    )
    return bare, "\n".join(lines)


def _value(key: str, typed: object) -> object:
    """Text from a form. Left empty, it is not set."""
    if not isinstance(typed, str):
        return typed
    if key not in ("on_after", "off_after"):
        for number in (int, float):
            with contextlib.suppress(ValueError):
                return number(typed)
    return typed.strip() or None


def _toml(value: object) -> str:
    return msgspec.json.encode(value).decode()  # for text and numbers they are the same


async def ask(question: Question) -> Document:
    """In a process of its own, because a thread would take turns with the daemon's loop."""
    command = sys.executable, "-P", "-c", f"from {__name__} import main; main()"
    pipe = asyncio.subprocess.PIPE
    child = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe)
    try:
        output, _ = await child.communicate(pickle.dumps(question))
    finally:
        if child.returncode is None:  # nobody waits for its answer any more
            child.kill()
            await child.wait()
    if child.returncode:
        raise InputError(f"trying the settings failed with status {child.returncode}; see the log")
    document: Document = msgspec.msgpack.decode(output)
    if "error" in document:
        raise InputError(document["error"])
    return document


def answer(question: Question) -> Document:
    location, config, region, view, present = question
    feeds = Engine(config).feeds
    drawing = timeline.Drawing(region, view, feeds)
    changes = {kind: Sample[Change](view) for kind in ("come", "go", "move", "same")}

    def new_alerts(playback: Playback) -> Iterator[Alert]:
        for piece in replay_in_pieces(config, playback.items(present)):
            events = [event for event in piece.events if getattr(event, "region", None) == region]
            drawing.add_series(piece)
            drawing.add_events(events)
            yield from (event for event in events if type(event) is Alert)

    with History(location) as history:
        playback = Playback(history, feeds, view.start, view.end, region)
        if sum(playback.readings.values()) > _MOST_READINGS:
            raise InputError(
                f"that span has more than {_MOST_READINGS:,} readings; "
                "zoom in, or use `unflap replay --history`"
            )
        if playback.parts:
            drawing.add_events(history.standing(playback.parts[0], region))
        alerts = playback.published(), new_alerts(playback)
        for change in compare_alerts(*alerts, view.start, view.end):
            changes[change.kind].add(change.alert.time, change)

    drawn = drawing.document(present.time)
    totals = {kind: changes[kind].total for kind in ("come", "go", "move")}
    return {key: drawn[key] for key in ("alerts", "states", "level", "near_misses")} | {
        "come": [alert_document(change.alert) for change in changes["come"].items()],
        "go": [alert_document(change.alert) for change in changes["go"].items()],
        "move": [
            {"before": alert_document(before), "after": after and alert_document(after)}
            for _, before, after in changes["move"].items()
        ],
        "same": changes["same"].total,
        "totals": {"alerts": drawn["totals"]["alerts"], **totals},
        "notes": playback.notes,
    }


def main() -> None:
    never_compile()  # numba alone would take more memory than all the rest
    try:
        document = answer(pickle.load(sys.stdin.buffer))  # from the daemon that started it
    except InputError as error:
        document = {"error": str(error)}
    sys.stdout.buffer.write(msgspec.msgpack.encode(document))
