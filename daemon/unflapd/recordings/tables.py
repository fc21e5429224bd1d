"""Tables as recordings: a frame in each row.

`Sheet` finds the rows, and `Roles` says what the columns mean. Rows are then converted in blocks,
for speed. A block that fails is converted again row by row, so that the error names its line.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from operator import itemgetter

import numpy as np

from unflap import InputError
from unflap.arrays import Floats
from unflapd.payloads.messages import Frames
from unflapd.recordings.cells import UNDEFINED
from unflapd.recordings.files import LocatedError, error_at
from unflapd.recordings.items import Chunk, Item, fill_times, frames_per_chunk
from unflapd.recordings.observations import ObservationColumns
from unflapd.recordings.recording_file import RecordingFile
from unflapd.recordings.roles import Roles
from unflapd.recordings.sheet import Sheet
from unflapd.recordings.splitting import Splitter, TableRow
from unflapd.recordings.time_columns import Times, past_midnight, past_summer_time
from unflapd.recordings.times import FIRST_EPOCH

_BLANKS = ("", UNDEFINED)


def read_table(recording: RecordingFile, split: Splitter | None = None) -> Iterator[Item]:
    sheet = Sheet(recording.path, recording.selection.encoding, recording.note, split)
    roles = Roles(sheet, recording)
    recording.holds_entities = roles.holds_entities
    is_for_entities = recording.selection.entity_sources and roles.holds_entities
    if is_for_entities and roles.times and roles.truth is None:
        from unflapd.recordings.entities import read_entities  # it is slow to import

        yield from read_entities(recording, sheet, roles.times)
        return

    converter = _Converter(sheet, roles, recording)
    rows = sheet.rows(recording.progress)
    if roles.times and not roles.region and recording.selection.by is None:
        rows = _refusing_a_second_table(sheet, roles.times, rows)
    # A list in one cell has about a value for every four characters.
    values_per_row = sum(len(cell) // 4 + 1 for cell in sheet.sample[0])
    while block := list(islice(rows, frames_per_chunk(values_per_row))):
        yield from converter.convert(block)


def _refusing_a_second_table(
    sheet: Sheet, times: Times, rows: Iterator[TableRow]
) -> Iterator[TableRow]:
    """Joined logs go on in time. A meter's table for each phase begins at the same date again."""
    start = _date_of(sheet.sample[0], times)
    for row in rows:
        line_above = row.line - 1
        if line_above in sheet.repeated_headers and _date_of(row.cells, times) == start:
            cause = (
                "another table starts at the same time as the first; "
                "save each by itself, or give --by none to run them together"
            )
            raise error_at(sheet.path, line_above, cause)
        yield row


def _date_of(cells: list[str], times: Times) -> float:
    """NaN, which equals nothing, unless the row has a time with a date."""
    try:
        time = float(times.read([cells]).item())
    except InputError:
        return math.nan  # it is reported later, with its line
    if time < FIRST_EPOCH:
        return math.nan
    return time


class _Converter:
    """Turns blocks of rows into a chunk for each region."""

    def __init__(self, sheet: Sheet, roles: Roles, recording: RecordingFile) -> None:
        self._sheet = sheet
        self._roles = roles
        self._recording = recording
        self._observations = ObservationColumns(sheet, roles, recording)
        self._explain_unreadable = lru_cache(1024)(self._observations.explain_unreadable)
        self._last_time = math.nan

    def convert(self, block: list[TableRow]) -> list[Chunk]:
        last_time = self._last_time
        try:
            return self._chunks([row.cells for row in block])
        except InputError:
            if not self._is_only_cut_off(block):
                raise
            self._last_time = last_time  # or the second reading would go on from the first
            return self._chunks([row.cells for row in block[:-1]])

    def _is_only_cut_off(self, block: list[TableRow]) -> bool:
        """Raises the error of the first bad row, unless that is a last line with no end."""
        for row in block:
            try:
                self._chunks([row.cells])
            except LocatedError:
                raise
            except InputError as error:
                if row.line != self._sheet.unfinished_line:
                    raise error_at(self._sheet.path, row.line, error) from None
                self._recording.note(f"skipped line {row.line}, which is cut off ({error})")
                return True
        return False

    def _chunks(self, rows: list[list[str]]) -> list[Chunk]:
        rows = self._rows_to_read(rows)
        if not rows:
            return []
        values = self._observations.read(rows)
        times = self._read_times(rows)
        truth = None
        if self._roles.truth is not None:
            truth = self._recording.label_indices(map(itemgetter(self._roles.truth), rows))

        chunks = []
        for destination, indices in self._by_destination(rows).items():
            on_off = self._observations.are_switches([rows[index] for index in indices])
            frames = Frames(values[indices], on_off=on_off)
            chunk = Chunk(destination, frames, is_topic=self._roles.topic is not None)
            if truth is not None:
                chunk = chunk._replace(labels=truth[indices])
            if times is not None:
                chunk = chunk._replace(times=times[indices])
            chunks.append(chunk)
        return chunks

    def _rows_to_read(self, rows: list[list[str]]) -> list[list[str]]:
        roles = self._roles
        # `--only` applies this early so that the faults of the other series are not reported.
        if self._recording.selection.only and roles.region:
            rows = list(filter(self._is_wanted, rows))
        if roles.holds_states:
            return list(filter(self._is_readable_state, rows))
        if roles.other_readings and roles.times and roles.truth is None:
            return [cells for cells in rows if not self._is_for_another_column(cells)]
        return rows

    def _is_wanted(self, cells: list[str]) -> bool:
        return self._recording.is_wanted(self._destination(cells))

    def _is_readable_state(self, cells: list[str]) -> bool:
        """An export of several entities may mix numbers, on and off, and words such as `home`."""
        state = cells[self._roles.values[0]]
        if self._observations.reads_words:
            if self._observations.is_unlisted_on(state):
                entity = self._destination(cells)
                self._recording.note(
                    f"{state!r} counts as off for {entity}, as `on` does not list it"
                )
            return True
        fault = self._explain_unreadable(state)
        if fault:
            self._recording.note(f"skipped the states of {self._destination(cells)} {fault}")
        return not fault

    def _is_for_another_column(self, cells: list[str]) -> bool:
        """Series that were joined by time leave blanks, which say that nothing new has come."""
        if _has_any(cells, self._roles.values):
            return False
        return _has_any(cells, self._roles.other_readings)

    def _read_times(self, rows: list[list[str]]) -> Floats | None:
        if self._roles.times is None:
            return None
        written = self._roles.times.read(rows)
        times = fill_times(written, self._last_time)
        if times is None:
            return None
        if np.isnan(written).any():
            self._recording.note(
                "some rows have no time, and took that of the row before; remove any totals"
            )
        if self._roles.times.is_time_of_day:
            times = past_midnight(times, self._last_time)
        else:
            times = past_summer_time(times, self._last_time)
        self._last_time = times[-1]
        return times

    def _by_destination(self, rows: list[list[str]]) -> dict[str, list[int]]:
        """The indices of the rows of each region or topic."""
        if not self._roles.region:
            return {self._recording.region: list(range(len(rows)))}
        indices = defaultdict(list)
        for index, cells in enumerate(rows):
            indices[self._destination(cells)].append(index)
        return indices

    def _destination(self, cells: list[str]) -> str:
        names = tuple(map(cells.__getitem__, self._roles.region))
        return self._recording.destination(names, self._roles.topic)


def _has_any(cells: list[str], among: list[int]) -> bool:
    return any(cells[column].strip() not in _BLANKS for column in among)
