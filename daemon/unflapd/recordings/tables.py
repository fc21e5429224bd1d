"""Tables as recordings: a frame in each row.

`Sheet` finds the rows, and `Roles` says what the columns mean. Rows are then converted in blocks,
for speed. A block that fails is converted again row by row, so that the error names its line.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import chain, cycle, islice
from operator import itemgetter

import numpy as np

from unflap import InputError
from unflap.arrays import Floats
from unflapd.payloads.messages import Frames, Refusal
from unflapd.payloads.words import MISSING
from unflapd.recordings import columns
from unflapd.recordings.cells import FLAGS, UNDEFINED, Kind, is_bare_number, kind_of, plain
from unflapd.recordings.files import LocatedError, RecordingFile, error_at
from unflapd.recordings.items import Chunk, Item, fill_times, frames_per_chunk
from unflapd.recordings.roles import FOR_WORDS, Roles
from unflapd.recordings.sheet import Sheet
from unflapd.recordings.splitting import Row, Splitter
from unflapd.recordings.time_columns import Times, past_midnight, past_summer_time
from unflapd.recordings.times import FIRST_EPOCH

_QUANTITY = re.compile(r"\s*[-+]?\d[\d.,]*+\s*+((?:[^\W\d_]|[°%])(?:[^\W\d]|[°%/]){0,11})\s*")
_UNIT_IN_CAPTION = re.compile(r"[ _(\[]([A-Za-z]{2,3})[)\]]?\s*$")
_BLANKS = ("", UNDEFINED)


def read_table(recording: RecordingFile, split: Splitter | None = None) -> Iterator[Item]:
    sheet = Sheet(recording.path, recording.selection.encoding, recording.note, split)
    roles = Roles(sheet, recording)
    recording.holds_entities = roles.holds_entities
    is_for_entities = recording.selection.entity_sources and roles.holds_entities
    if is_for_entities and roles.times and roles.label is None:
        from unflapd.recordings.entities import read_entities  # it is slow to import

        yield from read_entities(recording, sheet, roles.times)
        return
    converter = _Converter(sheet, roles, recording)
    rows = sheet.rows(recording.progress)
    if roles.times and not roles.region and recording.selection.by is None:
        rows = _of_one_table(sheet, roles.times, rows)
    # A list in one cell has about a value for every four characters.
    size = frames_per_chunk(sum(len(cell) // 4 + 1 for cell in sheet.sample[0]))
    while block := list(islice(rows, size)):
        yield from converter.convert(block)


def _of_one_table(sheet: Sheet, times: Times, rows: Iterator[Row]) -> Iterator[Row]:
    """Joined logs go on in time. A meter's table for each phase begins at the same date again."""

    def date_of(cells: list[str]) -> float:
        with suppress(InputError):  # the converter names the line
            if (time := times.read([cells]).item()) >= FIRST_EPOCH:
                return float(time)
        return math.nan

    start = date_of(sheet.sample[0])
    for row in rows:
        header = row[0] - 1
        if header in sheet.repeated_headers and date_of(row[1]) == start:
            cause = (
                "another table starts at the same time as the first; "
                "save each by itself, or give --by none to run them together"
            )
            raise error_at(sheet.path, header, cause)
        yield row


class _Converter:
    def __init__(self, sheet: Sheet, roles: Roles, recording: RecordingFile) -> None:
        self._sheet, self._recording = sheet, recording
        self._roles = roles
        self._names = [roles.names[at] for at in roles.values]
        self._is_list = [sheet.kinds[at] for at in roles.values] == [Kind.LIST]
        self._is_grid = not sheet.headed or bool(columns.families(sheet.names, roles.values))
        self._reads_words = recording.reader.reads_words and len(roles.values) == 1
        self._read_word = lru_cache(1024)(recording.reader.from_document)
        self._why_unreadable = lru_cache(1024)(self._find_fault)
        self._factor = self._factor_of_unit()
        self._latest = np.nan

    def _factor_of_unit(self) -> float:
        """From the unit over the column, as in `Power [kW]`, to the source's."""
        caption = self._sheet.caption(self._roles.values[0])
        unit = _UNIT_IN_CAPTION.search(caption)
        if unit and len(self._names) == 1 and not self._reads_words:
            with suppress(InputError):  # it is no unit, or the source has none
                factor = self._with_unit(f"1 {unit[1]}")
                if factor != 1 and math.isfinite(factor):
                    self._recording.note(f"converted {caption} to the source's unit")
                    return factor
        return 1.0

    def convert(self, block: list[Row]) -> list[Chunk]:
        try:
            return self._chunks([cells for _, cells in block])
        except InputError:
            for number, cells in block:
                try:
                    self._chunks([cells])
                except LocatedError:
                    raise
                except InputError as error:
                    if number != self._sheet.unfinished:
                        raise error_at(self._sheet.path, number, error) from None
                    self._recording.note(f"skipped line {number}, which is cut off ({error})")
                    return self.convert(block[:-1]) if len(block) > 1 else []
            raise

    def _chunks(self, rows: list[list[str]]) -> list[Chunk]:
        recording = self._recording
        roles = self._roles
        if recording.selection.only and roles.region:  # or the others' faults would be reported
            rows = [cells for cells in rows if recording.is_wanted(self._place(cells))]
        if roles.holds_states:
            rows = [cells for cells in rows if self._is_readable(cells)]
        elif roles.other_readings and roles.times and roles.label is None:
            rows = [cells for cells in rows if not self._is_for_another_column(cells)]
        if not rows:
            return []
        values = self._values(rows)
        times = self._times(rows)
        labels = None
        if roles.label is not None:
            labels = recording.label_all(map(itemgetter(roles.label), rows))
        return [
            Chunk(
                place,
                Frames(values[own], on_off=self._is_on_off(rows[at] for at in own)),
                None if labels is None else labels[own],
                None if times is None else times[own],
                is_topic=roles.topic is not None,
            )
            for place, own in self._by_place(rows).items()
        ]

    def _times(self, rows: list[list[str]]) -> Floats | None:
        if self._roles.times is None:
            return None
        written = self._roles.times.read(rows)
        times = fill_times(written, self._latest)
        if times is not None:
            if np.isnan(written).any():
                self._recording.note(
                    "some rows have no time, and took that of the row before; remove any totals"
                )
            if self._roles.times.is_time_of_day:
                times = past_midnight(times, self._latest)
            else:
                times = past_summer_time(times, self._latest)
            self._latest = times[-1]
        return times

    def _by_place(self, rows: list[list[str]]) -> dict[str, list[int]]:
        if not self._roles.region:
            return {self._recording.region: list(range(len(rows)))}
        places = defaultdict(list)
        for at, cells in enumerate(rows):
            places[self._place(cells)].append(at)
        return places

    def _place(self, cells: list[str]) -> str:
        names = tuple([cells[at] for at in self._roles.region])
        return self._recording.place(names, self._roles.topic)

    def _is_for_another_column(self, cells: list[str]) -> bool:
        """Series that were joined by time leave blanks, which say that nothing new has come."""
        if any(cells[at].strip() not in _BLANKS for at in self._roles.values):
            return False
        return any(cells[at].strip() not in _BLANKS for at in self._roles.other_readings)

    def _is_readable(self, cells: list[str]) -> bool:
        """An export of several entities may mix numbers, on and off, and words such as `home`."""
        state = cells[self._roles.values[0]]
        if self._reads_words:
            if FLAGS.get(plain(state)) and not self._read_word(state).values.any():
                place = self._place(cells)
                self._recording.note(
                    f"{state!r} counts as off for {place}, as `on` does not list it"
                )
            return True
        fault = self._why_unreadable(state)
        if fault:
            self._recording.note(f"skipped the states of {self._place(cells)} {fault}")
        return not fault

    def _find_fault(self, state: str) -> str | None:
        if is_bare_number(state) or kind_of(state) in (Kind.FLAG, Kind.EMPTY):
            return None
        if quantity := _QUANTITY.fullmatch(state):
            with suppress(InputError):
                self._with_unit(state)
                return None
            return f"that are in {quantity[1]}; to read them, give --set unit={quantity[1]}"
        return (
            "that are not numbers, on or off; "
            'to read words, list all that mean on: --set \'on=["on", "open"]\''
        )

    def _is_on_off(self, rows: Iterable[list[str]]) -> bool:
        if len(self._names) > 1 or self._is_list:
            return False
        words = (plain(cells[self._roles.values[0]]) for cells in rows)
        first = next((word for word in words if word not in MISSING), None)
        if first is None or self._reads_words:
            return self._reads_words
        return first in FLAGS and all(word in FLAGS or word in MISSING for word in words)

    def _values(self, rows: list[list[str]]) -> Floats:
        if self._is_list:
            return self._lists(rows)
        if self._reads_words:
            at = self._roles.values[0]
            return np.concatenate([self._read_word(cells[at]).values for cells in rows])
        values = self._shaped(self._numbers(rows))
        if self._sheet.headed and values.ndim <= 2:
            self._recording.columns = tuple(self._names)
        return values

    def _numbers(self, rows: list[list[str]]) -> Floats:
        picked = map(itemgetter(*self._roles.values), rows)
        cells = list(picked if len(self._names) == 1 else chain.from_iterable(picked))
        try:
            numbers = self._sheet.numbers.read_all(cells) * self._factor
        except InputError:
            numbers = np.fromiter(map(self._number, cycle(self._names), cells), np.float64)
        return numbers.reshape(len(rows), -1)

    def _number(self, name: str, cell: str) -> float:
        try:
            if len(self._names) == 1 and _QUANTITY.fullmatch(cell):
                return self._with_unit(cell)
            return self._sheet.numbers.read(cell) * self._factor
        except InputError as error:
            advice = ""
            if len(self._names) > 1 and _QUANTITY.fullmatch(cell):
                advice = f"; choose one of {columns.listed(self._names)} with --columns"
            elif [self._sheet.kinds[at] for at in self._roles.values] == [Kind.TEXT]:
                advice = f"; {FOR_WORDS}"
            raise InputError(f"column {name}: {error}{advice}") from None

    def _with_unit(self, cell: str) -> float:
        """`1.2 kW` is read as it would be in a message."""
        return float(self._recording.reader.from_document(cell).values.item(0))

    def _shaped(self, numbers: Floats) -> Floats:
        is_vector = numbers.shape[1:] != (1,) and not self._is_grid
        try:
            values = self._recording.reader.shaped(numbers, is_vector)
        except Refusal as refusal:
            taken = self._roles.listed(self._roles.values)
            cause = f"{refusal} (the observation is {taken}; choose with --columns)"
            if self._takes_a_number():
                cause = f"the reading could be any of {taken}; choose one with --columns"
            raise error_at(self._sheet.path, None, cause) from None
        return values.astype(np.float64, copy=False)

    def _takes_a_number(self) -> bool:
        try:
            self._recording.reader.shaped(np.zeros(1))
        except Refusal:
            return False
        return True

    def _lists(self, rows: list[list[str]]) -> Floats:
        read, at = self._recording.reader.read, self._roles.values[0]
        example = max(self._sheet.column(at), key=lambda cell: kind_of(cell) is Kind.LIST)
        first = read(example.encode()).values
        values = np.full((len(rows), *first.shape[1:]), np.nan)
        for row, cells in zip(values[:, np.newaxis], rows, strict=True):
            if cells[at].strip().lower() not in MISSING:
                found = read(cells[at].encode()).values
                if found.shape != row.shape:
                    raise InputError(f"found {found.size} values, where other rows have {row.size}")
                row[:] = found
        return values
