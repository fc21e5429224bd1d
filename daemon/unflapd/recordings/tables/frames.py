"""A table's rows as frames."""

from collections.abc import Iterator
from functools import cache
from itertools import chain, islice
from operator import itemgetter

import numpy as np

from unflap import InputError
from unflap.arrays import Floats
from unflapd.messages import Frames, Refusal
from unflapd.recordings import columns
from unflapd.recordings.grouping import by_region, fill_times
from unflapd.recordings.items import Chunk, frames_per_chunk
from unflapd.recordings.labels import same_name
from unflapd.recordings.reading import LocatedError, Reading, error_at
from unflapd.recordings.tables.cells import MISSING, Kind, kind_of
from unflapd.recordings.tables.dialect import Row
from unflapd.recordings.tables.roles import assign_roles
from unflapd.recordings.tables.table import Table
from unflapd.recordings.tables.timeline import find_times


def read_table(reading: Reading) -> Iterator[Chunk]:
    table = Table(reading.path, reading.note)
    converter = _Converter(table, reading)
    rows = table.rows(reading.progress)
    # A list in one cell has about a value for every four characters.
    size = frames_per_chunk(sum(len(cell) // 4 + 1 for cell in table.sample[0]))
    while block := list(islice(rows, size)):
        yield from converter.convert(block)


class _Converter:
    def __init__(self, table: Table, reading: Reading) -> None:
        self._table, self._reading = table, reading
        self._roles = roles = assign_roles(table, reading.selection)
        self._names = [roles.names[at] for at in roles.values]
        kinds = [table.kinds[at] for at in roles.values]
        self._is_list = kinds == [Kind.LIST]
        self._on_off = kinds == [Kind.FLAG]
        self._is_grid = not table.headed or bool(columns.families(table.names, roles.values))
        self._read_times = find_times(table, roles.times)
        self._latest = np.nan
        self._spellings: dict[str, str] = {}
        self._region = cache(self._first_spelling)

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
                    if number != self._table.unfinished:
                        raise error_at(self._table.path, number, error) from None
                    self._reading.note(f"skipped line {number}, which is cut off ({error})")
                    return self.convert(block[:-1]) if len(block) > 1 else []
            raise

    def _chunks(self, rows: list[list[str]]) -> list[Chunk]:
        reading, roles = self._reading, self._roles
        values = self._lists(rows) if self._is_list else self._shaped(self._numbers(rows))
        if self._table.headed and values.ndim <= 2 and not self._is_list:
            reading.columns = tuple(self._names)
        labels = times = None
        if roles.label is not None:
            labels = reading.label_all(map(itemgetter(roles.label), rows))
        if self._read_times:
            times = fill_times(self._read_times(rows), self._latest)
            self._latest = np.nan if times is None else times[-1]
        if roles.region is None:
            return [Chunk(reading.region, Frames(values, on_off=self._on_off), labels, times)]
        return [
            Chunk(
                region,
                Frames(values[own], on_off=self._on_off),
                None if labels is None else labels[own],
                None if times is None else times[own],
            )
            for region, own in by_region([self._region(cells[roles.region]) for cells in rows])
        ]

    def _first_spelling(self, written: str) -> str:
        if not (name := written.strip()):
            raise InputError("the row names no region")
        first = self._spellings.setdefault(same_name(name), name)
        if first != name:
            self._reading.note(f"took the regions {first!r} and {name!r} to be the same")
        return first

    def _numbers(self, rows: list[list[str]]) -> Floats:
        picked = map(itemgetter(*self._roles.values), rows)
        cells = list(picked if len(self._names) == 1 else chain.from_iterable(picked))
        try:
            return self._table.numbers.read_all(cells).reshape(len(rows), -1)
        except InputError:
            for name, cell in zip(self._names, cells, strict=False):
                try:
                    self._table.numbers.read(cell)
                except InputError as error:
                    raise InputError(f"column {name}: {error}") from None
            raise

    def _shaped(self, numbers: Floats) -> Floats:
        try:
            vector = numbers.shape[1:] != (1,) and not self._is_grid
            values = self._reading.reader.shaped(numbers, vector)
        except Refusal as refusal:
            taken = f"the observation is {columns.listed(self._names)}; choose with --columns"
            raise error_at(self._table.path, None, f"{refusal} ({taken})") from None
        return values.astype(np.float64, copy=False)

    def _lists(self, rows: list[list[str]]) -> Floats:
        read, at = self._reading.reader.read, self._roles.values[0]
        example = max(self._table.column(at), key=lambda cell: kind_of(cell) is Kind.LIST)
        first = read(example.encode()).values
        values = np.full((len(rows), *first.shape[1:]), np.nan)
        for row, cells in zip(values[:, np.newaxis], rows, strict=True):
            if cells[at].strip().lower() not in MISSING:
                found = read(cells[at].encode()).values
                if found.shape != row.shape:
                    raise InputError(f"found {found.size} values, where other rows have {row.size}")
                row[:] = found
        return values
