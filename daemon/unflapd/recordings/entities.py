"""Home Assistant's export, for sources that name an `entity`.

Its states become the same messages as they would live, so that each goes to its own sources.
"""

import math
from collections.abc import Iterator
from operator import attrgetter

from unflap import InputError
from unflapd.engine import End
from unflapd.hass.messages import Translator
from unflapd.hass.states import EntityState
from unflapd.payloads.messages import Message, Time
from unflapd.recordings import columns
from unflapd.recordings.files import blaming
from unflapd.recordings.items import Item
from unflapd.recordings.recording_file import RecordingFile
from unflapd.recordings.sheet import Sheet
from unflapd.recordings.time_columns import Times


def read_entities(recording: RecordingFile, sheet: Sheet, times: Times) -> Iterator[Item]:
    sources = recording.selection.entity_sources
    wanted = {source.topic for source in sources if recording.is_wanted(source.topic)}
    if not wanted:
        return
    states, end = _read_states(recording, sheet, times, wanted)
    lacking = columns.listed(sorted(wanted - {state.entity for state in states}))
    if not states:
        raise InputError(f"it has none of the entities that the config reads: {lacking}")
    if lacking:
        recording.note(f"it has no states of {lacking}")

    translator = Translator(sources)
    start = states[0].time
    begun = set()
    for state in states:
        if state.entity in begun:
            messages = translator.change(state)
        else:
            # An export opens with how each entity stood, which is no trigger.
            messages = translator.standing(state)
            begun.add(state.entity)
        for topic, payload in messages:
            yield Message(topic, payload, state.time, state.time - start)
    yield Time(end, end - start)
    yield End(wait_from=end)  # it ends with its last change, whose wait must run as in any table


def _read_states(
    recording: RecordingFile, sheet: Sheet, times: Times, wanted: set[str]
) -> tuple[list[EntityState], float]:
    """Those of the wanted entities in order of time, and when the export ends."""
    names = [columns.normalize(name).removeprefix("attributes.") for name in sheet.names]
    states = []
    end = -math.inf
    for row in sheet.rows(recording.progress):
        with blaming(sheet.path, row.line):
            time = times.read([row.cells]).item()
            if math.isnan(time):
                raise InputError("the state has no time")
        end = max(end, time)

        attributes = {}
        for name, cell in zip(names, row.cells, strict=False):
            if cell.strip():
                attributes[name] = cell.strip()
        entity = attributes.pop("entity_id", "")
        value = attributes.pop("state", "unknown")
        if entity in wanted:
            states.append(EntityState(entity, time, value, attributes))
    return sorted(states, key=attrgetter("time")), end
