"""A region's past under other settings.

The history is played through a new engine, and its alerts are compared with those that were
published. That can take many seconds of pure Python, so it runs in a process of its own: a thread
would take turns with the daemon's loop. Both streams of alerts are compared as they come, so a
week of them needs little memory.
"""

import pickle
import sys
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from unflap import InputError
from unflap.compiled import never_compile
from unflapd.config import Config
from unflapd.engine import Alert, Engine
from unflapd.history.documents import Document, alert_document
from unflapd.history.reading import History, Location
from unflapd.payloads.messages import Time
from unflapd.replay import replay_in_pieces
from unflapd.replay.differences import AlertChange, compare_alerts
from unflapd.replay.playback import Playback
from unflapd.runtime.loop import run_process
from unflapd.web import timeline
from unflapd.web.view import Selection, View

_MOST_READINGS = 1_000_000


class Question(NamedTuple):
    location: Location
    config: Config
    region: str
    view: View
    present: Time


def for_engine(config: Config) -> Config:
    """What an engine needs of it. The rest may hold secrets."""
    return Config(
        prefix=config.prefix,
        forget_after=config.forget_after,
        max_regions=config.max_regions,
        sources=config.sources,
    )


async def ask(question: Question) -> Document:
    command = sys.executable, "-P", "-c", f"from {__name__} import main; main()"
    child = await run_process(command, pickle.dumps(question))
    if child.returncode:
        raise InputError(f"trying the settings failed with status {child.returncode}; see the log")
    document: Document = msgspec.msgpack.decode(child.stdout)
    if "error" in document:
        raise InputError(document["error"])
    return document


def answer(question: Question) -> Document:
    location, config, region, view, present = question
    feeds = Engine(config).feeds
    drawing = timeline.Drawing(region, view, feeds)
    changes = {kind: Selection[AlertChange](view) for kind in ("come", "go", "move", "same")}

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
        published = playback.published()
        for change in compare_alerts(published, new_alerts(playback), view.start, view.end):
            changes[change.kind].add(change.alert.time, change)

    drawn = drawing.document(present.time)
    return {
        "alerts": drawn["alerts"],
        "states": drawn["states"],
        "level": drawn["level"],
        "near_misses": drawn["near_misses"],
        "come": [alert_document(change.alert) for change in changes["come"].items()],
        "go": [alert_document(change.alert) for change in changes["go"].items()],
        "move": [_move_document(change) for change in changes["move"].items()],
        "same": changes["same"].total,
        "totals": {
            "alerts": drawn["totals"]["alerts"],
            "come": changes["come"].total,
            "go": changes["go"].total,
            "move": changes["move"].total,
        },
        "notes": playback.notes,
    }


def _move_document(change: AlertChange) -> Document:
    assert change.after is not None
    return {"before": alert_document(change.alert), "after": alert_document(change.after)}


def main() -> None:
    never_compile()  # numba alone would take more memory than all the rest
    try:
        document = answer(pickle.load(sys.stdin.buffer))  # from the daemon that started it
    except InputError as error:
        document = {"error": str(error)}
    sys.stdout.buffer.write(msgspec.msgpack.encode(document))
