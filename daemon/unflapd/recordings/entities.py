"""Home Assistant's export, for sources that name an `entity`.

Its states become the same messages as they would live, so that each goes to its own sources.
"""

import math
from collections.abc import Iterator
from operator import attrgetter

from unflap import InputError
from unflapd.engine import End
from unflapd.hass.messages import Translator
from unflapd.hass.states import State
from unflapd.payloads.messages import Message, Time
from unflapd.recordings import columns
from unflapd.recordings.files import RecordingFile, blaming
from unflapd.recordings.items import Item
from unflapd.recordings.sheet import Sheet
from unflapd.recordings.time_columns import Times


def read_entities(recording: RecordingFile, sheet: Sheet, times: Times) -> Iterator[Item]:
    sources = recording.selection.entity_sources
    wanted = {source.topic for source in sources if recording.is_wanted(source.topic)}
    if not wanted:
        return
    states, end = _states(recording, sheet, times, wanted)
    lacking = columns.listed(sorted(wanted - {state.entity for state in states}))
    if not states:
        raise InputError(f"it has none of the entities that the config reads: {lacking}")
    if lacking:
        recording.note(f"it has no states of {lacking}")

    translator = Translator(sources)
    start = states[0].time
    begun = set()
    for state in states:
        # An export opens with how each entity stood, which is no trigger.
        translate = translator.change if state.entity in begun else translator.standing
        begun.add(state.entity)
        for topic, payload in translate(state):
            yield Message(topic, payload, state.time, state.time - start)
    yield Time(end, end - start)
    yield End(wait_from=end)  # it ends with its last change, whose wait must run as in any table


def _states(
    recording: RecordingFile, sheet: Sheet, times: Times, wanted: set[str]
) -> tuple[list[State], float]:
    """Those of the wanted entities in order of time, and when the export ends."""
    names = [columns.fold(name).removeprefix("attributes.") for name in sheet.names]
    states = []
    end = -math.inf
    for number, cells in sheet.rows(recording.progress):
        row = {name: cell.strip() for name, cell in zip(names, cells, strict=False) if cell.strip()}
        with blaming(sheet.path, number):
            time = times.read([cells]).item()
            if math.isnan(time):
                raise InputError("the state has no time")
        end = max(end, time)
        if (entity := row.pop("entity_id", "")) in wanted:
            states.append(State(entity, time, row.pop("state", "unknown"), row))
    return sorted(states, key=attrgetter("time")), end
