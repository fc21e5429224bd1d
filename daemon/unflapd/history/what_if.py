"""A region's past under other settings."""

import contextlib
import pickle
import subprocess
import sys
from collections.abc import Mapping
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec

from unflap import InputError
from unflapd.config import Config
from unflapd.config.loading import overridden
from unflapd.config.source import DELAYS, FRAME_SETTINGS
from unflapd.engine import Engine
from unflapd.history import timeline
from unflapd.history.archive import Archive, Location, Trace, alerts_in
from unflapd.history.differences import difference
from unflapd.history.entries import Overview, Tick
from unflapd.history.playback import Playback
from unflapd.history.recorder import HistoryRecorder
from unflapd.history.timeline import Document, View, alert_document
from unflapd.history.writer import MemoryWriter

_SETTINGS = (*DELAYS, "threshold", "scale", "penalty", "lag")
_MOST_READINGS = 1_000_000


class Question(NamedTuple):
    location: Location
    config: Config
    region: str
    view: View
    present: Tick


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


def ask(question: Question) -> Document:
    """In a process of its own, because a thread would take turns with the daemon's loop."""
    command = [sys.executable, "-P", "-c", f"from {__name__} import main; main()"]
    child = subprocess.run(command, input=pickle.dumps(question), stdout=subprocess.PIPE)
    if child.returncode:
        raise InputError(f"trying the settings failed with status {child.returncode}; see the log")
    document: Document = msgspec.msgpack.decode(child.stdout)
    if "error" in document:
        raise InputError(document["error"])
    return document


def answer(question: Question) -> Document:
    location, config, region, view, present = question
    playback = Playback(Archive(location), view.start, view.end, region)
    if sum(each.rows for each in playback.entries if type(each) is Overview) > _MOST_READINGS:
        raise InputError(
            f"that span has more than {_MOST_READINGS:,} readings; "
            "zoom in, or use `unflap replay --history`"
        )
    engine, writer = Engine(config), MemoryWriter(everything=True)
    recorder, batches = HistoryRecorder(writer), playback.play(engine, present)
    recorder.hear(next(batches, []))
    recorder.open(engine, playback.start)
    for batch in batches:
        recorder.hear(batch)
    recorder.flush()
    trace = Archive(writer.location()).trace(region, 0, present.time) or Trace()
    drawn = timeline.timeline(region, trace, view, engine.feeds, now=present.time)
    come, go, move, same = difference(
        playback.published, alerts_in(trace.entries), view.start, view.end
    )
    by_time = attrgetter("time")
    totals = {"come": len(come), "go": len(go), "move": len(move)}
    return {key: drawn[key] for key in ("alerts", "states", "level", "near_misses")} | {
        "come": [alert_document(alert) for alert in view.spread(come, by_time)],
        "go": [alert_document(alert) for alert in view.spread(go, by_time)],
        "move": [
            {"before": alert_document(before), "after": alert_document(after)}
            for before, after in view.spread(move, attrgetter("before.time"))
        ],
        "same": same,
        "totals": {"alerts": drawn["totals"]["alerts"], **totals},
        "notes": playback.notes,
    }


def main() -> None:
    try:
        document = answer(pickle.load(sys.stdin.buffer))  # from the daemon that started it
    except InputError as error:
        document = {"error": str(error)}
    sys.stdout.buffer.write(msgspec.msgpack.encode(document))
