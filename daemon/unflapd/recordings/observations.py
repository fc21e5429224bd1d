"""The observations in a table's rows: numbers, numbers with units, words, or lists in one cell."""

import math
import re
from contextlib import suppress
from functools import lru_cache
from itertools import chain, cycle
from operator import itemgetter

import numpy as np

from unflap import InputError
from unflap.arrays import Floats
from unflapd.payloads import units
from unflapd.payloads.messages import Refusal
from unflapd.payloads.words import MISSING
from unflapd.recordings import columns
from unflapd.recordings.cells import FLAGS, Kind, kind_of, plain
from unflapd.recordings.files import error_at
from unflapd.recordings.numbers import is_bare_number
from unflapd.recordings.recording_file import RecordingFile
from unflapd.recordings.roles import FOR_WORDS, Roles
from unflapd.recordings.sheet import Sheet

_QUANTITY = re.compile(
    r"\s*[-+]?\d[\d.,]*+\s*+(?P<unit>(?:[^\W\d_]|[°%])(?:[^\W\d]|[°%/]){0,11})\s*"
)
_UNIT_IN_CAPTION = re.compile(r"[ _(\[](?P<unit>[^ _()\[\]]+)(?P<bracket>[)\]])?\s*$")


class ObservationColumns:
    """Reads the columns that `Roles` chose. Words, units and lists are read as in a message."""

    def __init__(self, sheet: Sheet, roles: Roles, recording: RecordingFile) -> None:
        self._sheet = sheet
        self._roles = roles
        self._recording = recording
        self._reader = recording.reader
        self._names = [roles.names[column] for column in roles.values]
        self._first_column = roles.values[0]
        self._is_single = len(roles.values) == 1
        self._is_list = self._is_single and sheet.kinds[self._first_column] is Kind.LIST
        self._is_grid = not sheet.has_header or bool(columns.grids(sheet.names, roles.values))
        self.reads_words = self._is_single and self._reader.reads_words
        self._read_cell = lru_cache(1024)(self._reader.from_document)
        self._factor = self._factor_of_unit()

    def read(self, rows: list[list[str]]) -> Floats:
        """A frame for each row."""
        if self._is_list:
            return self._read_lists(self._cells(rows))
        if self.reads_words:
            return np.concatenate([self._read_cell(cell).values for cell in self._cells(rows)])
        numbers = self._read_numbers(self._cells(rows))
        values = self._shaped(numbers.reshape(len(rows), -1))
        if self._sheet.has_header and values.ndim <= 2:
            self._recording.columns = tuple(self._names)
        return values

    def are_switches(self, rows: list[list[str]]) -> bool:
        """Whether the readings are words, and not numbers that happen to be 0 and 1."""
        if not self._is_single or self._is_list:
            return False
        if self.reads_words:
            return True
        has_switch = False
        for cells in rows:
            word = plain(cells[self._first_column])
            if word in FLAGS:
                has_switch = True
            elif word not in MISSING:
                return False
        return has_switch

    def is_unlisted_on(self, state: str) -> bool:
        """Whether it is a word such as `on`, which the source's own words make off."""
        return bool(FLAGS.get(plain(state))) and not self._read_cell(state).values.any()

    def explain_unreadable(self, state: str) -> str | None:
        """What is wrong with states like this one, or None if it can be read."""
        quantity = _QUANTITY.fullmatch(state)
        if quantity:
            with suppress(InputError):
                self._read_quantity(state)
                return None
        if is_bare_number(state) or kind_of(state) in (Kind.FLAG, Kind.EMPTY):
            return None
        if quantity:
            unit = quantity["unit"]
            return f"that are in {unit}; to read them, give --set unit={unit}"
        return (
            "that are not numbers, on or off; "
            'to read words, list all that mean on: --set \'on=["on", "open"]\''
        )

    def _factor_of_unit(self) -> float:
        """From the unit over the column, as in `Power [kW]`, to the source's."""
        caption = self._sheet.caption(self._first_column)
        in_caption = _UNIT_IN_CAPTION.search(caption)
        wanted = self._reader.unit
        if not (in_caption and wanted and self._is_single) or self.reads_words:
            return 1.0
        try:
            factor = units.factor(in_caption["unit"], wanted)
        except Refusal as refusal:
            if not in_caption["bracket"]:
                return 1.0  # the end of a name, as in `phase_A`
            raise InputError(f"column {caption}: {refusal}") from None
        if factor is None or factor == 1:
            return 1.0
        self._recording.note(f"converted {caption} to the source's unit")
        return factor

    def _cells(self, rows: list[list[str]]) -> list[str]:
        """Those of the observation, row after row."""
        picked = map(itemgetter(*self._roles.values), rows)
        if self._is_single:
            return list(picked)
        return list(chain.from_iterable(picked))

    def _read_numbers(self, cells: list[str]) -> Floats:
        try:
            return self._sheet.numbers.read_all(cells) * self._factor
        except InputError:
            return np.fromiter(map(self._read_number, cycle(self._names), cells), np.float64)

    def _read_number(self, column_name: str, cell: str) -> float:
        try:
            if self._is_single and _QUANTITY.fullmatch(cell):
                return self._read_quantity(cell)
            return self._sheet.numbers.read(cell) * self._factor
        except InputError as error:
            cause = f"column {column_name}: {error}"
            if not self._is_single and _QUANTITY.fullmatch(cell):
                cause += f"; choose one of {columns.listed(self._names)} with --columns"
            elif self._is_single and self._sheet.kinds[self._first_column] is Kind.TEXT:
                cause += f"; {FOR_WORDS}"
            raise InputError(cause) from None

    def _read_quantity(self, cell: str) -> float:
        return float(self._read_cell(cell).values.item(0))

    def _shaped(self, numbers: Floats) -> Floats:
        is_vector = not self._is_single and not self._is_grid
        try:
            values = self._reader.shaped(numbers, is_vector)
        except Refusal as refusal:
            taken = self._roles.listed(self._roles.values)
            if self._model_takes_a_number():
                cause = f"the reading could be any of {taken}; choose one with --columns"
            else:
                cause = f"{refusal} (the observation is {taken}; choose with --columns)"
            raise error_at(self._sheet.path, None, cause) from None
        return values.astype(np.float64, copy=False)

    def _model_takes_a_number(self) -> bool:
        try:
            self._reader.shaped(np.zeros(1))
        except Refusal:
            return False
        return True

    def _read_lists(self, cells: list[str]) -> Floats:
        frame_shape = self._shape_of_lists()
        values = np.full((len(cells), *frame_shape), np.nan)
        for index, cell in enumerate(cells):
            if cell.strip().lower() in MISSING:
                continue
            frame = self._reader.read(cell.encode()).values
            if frame.shape != (1, *frame_shape):
                size = math.prod(frame_shape)
                raise InputError(f"found {frame.size} values, where other rows have {size}")
            values[index] = frame[0]
        return values

    def _shape_of_lists(self) -> tuple[int, ...]:
        """That of the first cell that holds a list."""
        cells = self._sheet.column(self._first_column)
        example = max(cells, key=lambda cell: kind_of(cell) is Kind.LIST)
        return self._reader.read(example.encode()).values.shape[1:]
