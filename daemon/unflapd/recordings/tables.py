"""Tables as recordings: a frame in each row.

`assign_roles` decides which columns hold the observation, the label, the region and the time, and
says so in a note. Rows are then converted in blocks, for speed. A block that fails is converted
again row by row, so that the error names its line.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import chain, islice, pairwise
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from unflap import InputError
from unflap.arrays import Floats
from unflapd.messages import Frames, Refusal
from unflapd.payloads.words import MISSING, SWITCHES
from unflapd.recordings import columns, times
from unflapd.recordings.cells import Kind, is_class, kind_of, plain
from unflapd.recordings.columns import fold, words
from unflapd.recordings.files import LocatedError, RecordingFile, error_at
from unflapd.recordings.items import Chunk, Selection, fill_times, frames_per_chunk
from unflapd.recordings.sheet import Row, Sheet

_COUNTERS = {"#", "id", "index", "row", "no", "no.", "nr", "frame", "seq", "unnamed:_0"}
_SENDERS = {"sensor", "sensor_id", "device", "device_id", "camera", "topic"}
_BOXES = {"box", "bbox", "xmin", "x_min", "x1"}
_kind_of_state = lru_cache(1024)(kind_of)
ReadTimes = Callable[[list[list[str]]], Floats]

_UNITS = {"ms": 1e-3, "millis": 1e-3, "milliseconds": 1e-3, "us": 1e-6, "micros": 1e-6}
_UNITS |= {"s": 1, "sec": 1, "secs": 1, "seconds": 1, "ts": 1}


def read_table(recording: RecordingFile) -> Iterator[Chunk]:
    sheet = Sheet(recording.path, recording.selection.encoding, recording.note)
    converter = _Converter(sheet, recording)
    rows = sheet.rows(recording.progress)
    # A list in one cell has about a value for every four characters.
    size = frames_per_chunk(sum(len(cell) // 4 + 1 for cell in sheet.sample[0]))
    while block := list(islice(rows, size)):
        yield from converter.convert(block)


class _Converter:
    def __init__(self, sheet: Sheet, recording: RecordingFile) -> None:
        self._sheet, self._recording = sheet, recording
        self._roles = roles = assign_roles(sheet, recording)
        self._names = [roles.names[at] for at in roles.values]
        self._is_list = [sheet.kinds[at] for at in roles.values] == [Kind.LIST]
        self._is_grid = not sheet.headed or bool(columns.families(sheet.names, roles.values))
        self._reads_words = recording.reader.reads_words and len(roles.values) == 1
        self._read_word = lru_cache(1024)(recording.reader.from_document)
        self._read_times = find_times(sheet, roles.times)
        self._latest = np.nan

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
        recording, roles = self._recording, self._roles
        if roles.is_history and not self._reads_words:
            rows = [cells for cells in rows if self._is_readable(cells)]
        if not rows:
            return []
        values = self._values(rows)
        labels = times = None
        if roles.label is not None:
            labels = recording.label_all(map(itemgetter(roles.label), rows))
        if self._read_times:
            times = fill_times(self._read_times(rows), self._latest)
            self._latest = np.nan if times is None else times[-1]
        places: dict[str, list[int]] = {}
        for at, cells in enumerate(rows if roles.region else ()):
            places.setdefault(self._region(cells), []).append(at)
        return [
            Chunk(
                region,
                Frames(values[own], on_off=self._is_on_off(rows[at] for at in own)),
                None if labels is None else labels[own],
                None if times is None else times[own],
            )
            for region, own in (places or {recording.region: list(range(len(rows)))}).items()
        ]

    def _region(self, cells: list[str]) -> str:
        name = "-".join(filter(None, [cells[at].strip() for at in self._roles.region]))
        return self._recording.region_named(name.replace("/", "_") if self._roles.made else name)

    def _is_readable(self, cells: list[str]) -> bool:
        """An export of several entities may hold some whose states are words, such as `home`."""
        state = cells[self._roles.values[0]]
        if _kind_of_state(state) in (Kind.NUMBER, Kind.FLAG, Kind.EMPTY):
            return True
        self._recording.note(
            f"skipped the states of {self._region(cells)} that are not numbers, on or off; "
            "to read words, list those that mean on: --set 'on=[\"open\"]'"
        )
        return False

    def _is_on_off(self, rows: Iterable[list[str]]) -> bool:
        if len(self._names) > 1 or self._is_list:
            return False
        words = (plain(cells[self._roles.values[0]]) for cells in rows)
        first = next((word for word in words if word not in MISSING), None)
        if first is None or self._reads_words:
            return self._reads_words
        return first in SWITCHES and all(word in SWITCHES or word in MISSING for word in words)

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
            return self._sheet.numbers.read_all(cells).reshape(len(rows), -1)
        except InputError:
            for name, cell in zip(self._names, cells, strict=False):
                try:
                    self._sheet.numbers.read(cell)
                except InputError as error:
                    raise InputError(f"column {name}: {error}") from None
            raise

    def _shaped(self, numbers: Floats) -> Floats:
        try:
            vector = numbers.shape[1:] != (1,) and not self._is_grid
            values = self._recording.reader.shaped(numbers, vector)
        except Refusal as refusal:
            taken = f"the observation is {columns.listed(self._names)}; choose with --columns"
            raise error_at(self._sheet.path, None, f"{refusal} ({taken})") from None
        return values.astype(np.float64, copy=False)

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


class Roles(NamedTuple):
    names: list[str]  # a column with no name goes by its number
    values: list[int]
    label: int | None
    region: list[int]  # the columns that make a region's name
    times: list[int]
    is_history: bool  # an export of states, which may mix numbers and words
    made: bool  # the region's name is made from a topic or a series, so it may hold a slash


def assign_roles(sheet: Sheet, recording: RecordingFile) -> Roles:
    names = [name or str(at + 1) for at, name in enumerate(sheet.names)]
    selection, reader = recording.selection, recording.reader
    if selection.label is None:
        label = columns.named(names, columns.LABEL_NAMES)
    else:
        label = columns.find(names, selection.label)
    region = [at for at in _region_column(sheet, names) if at != label]
    confidence = _confidence(sheet, names)
    if confidence is not None and (found := _class_column(sheet, names, selection)) is not None:
        sheet.note(
            f"took column {names[found]} for the detector's class, and made a region of each; "
            f"if it holds the true state, give --label {names[found]}"
        )
        region.append(found)
        label = None if label == found else label
    times = [at for at in range(len(names)) if _is_time(sheet, at) and at not in (label, *region)]
    spoken_for = {label, *region, *times}
    rest = [at for at in range(len(names)) if at not in spoken_for and not _counts(sheet, at)]
    for at in rest:
        if columns.fold(names[at]) in columns.TIME_WORDS and sheet.kinds[at] is Kind.TEXT:
            found_time = max(sheet.column(at), key=len)[:40]
            sheet.note(f"ignored times like {found_time!r}; write them like 2024-01-31 14:05:00")
    state = columns.named(names, ("_value", "state") if region else ())
    state = state if state in rest and {"_value", "entity_id"} & {*names} else None
    words = [at for at in rest if sheet.kinds[at] is Kind.TEXT]
    if selection.columns:
        values = columns.select(names, selection.columns)
        if label in values:
            raise InputError(f"{names[label]} holds the labels; leave it out of --columns")
    elif reader.labels and all(columns.fold(x) in map(columns.fold, names) for x in reader.labels):
        values = columns.select(names, reader.labels)
    else:
        if state is not None:
            values = [state]
        elif confidence is not None and confidence in rest:
            values = [confidence]
        elif reader.reads_words and len(words) == 1:
            values = words
        else:
            values = _observation(sheet, names, rest, labelled=label is not None)
        if len(names) > 1:
            taken = columns.listed([names[at] for at in values])
            text = f"took the observation from column{'s' * (len(values) > 1)} {taken}"
            used = {label, *region, *values, *times}
            left = [
                names[at]
                for at in range(len(names))
                if at not in used and (sheet.names[at] or at in words)
            ]
            sheet.note(text + (f"; left out {columns.listed(left)}" if left else ""))
    times = [at for at in times if at not in values]
    made = "_value" in names or any(columns.fold(names[at]) == "topic" for at in region)
    return Roles(names, values, label, region, times, values == [state], made)


def _region_column(sheet: Sheet, names: list[str]) -> list[int]:
    at = columns.named(names, columns.REGION_NAMES)
    if at is not None and sheet.kinds[at] is not Kind.EMPTY:
        return [at]
    senders = (at for at, name in enumerate(names) if columns.fold(name) in _SENDERS)
    return [at for at in senders if sheet.kinds[at] is Kind.TEXT][:1]


def _confidence(sheet: Sheet, names: list[str]) -> int | None:
    """The column in which a detector says how sure it is. Beside a box, that may be `score`."""
    boxed = any(columns.fold(name) in _BOXES for name in names)
    wanted = (*columns.CONFIDENCE_NAMES, "score") if boxed else columns.CONFIDENCE_NAMES
    at = columns.named(names, wanted)
    return at if at is not None and sheet.kinds[at] is Kind.NUMBER else None


def _class_column(sheet: Sheet, names: list[str], selection: Selection) -> int | None:
    truth = None if selection.label is None else columns.find(names, selection.label)
    for name in columns.CLASS_NAMES:
        at = columns.named(names, [name])
        if at is not None and at != truth and all(map(is_class, {*sheet.column(at)} - {""})):
            return at if sheet.kinds[at] is Kind.TEXT else None
    return None


def _observation(sheet: Sheet, names: list[str], rest: list[int], labelled: bool) -> list[int]:
    lists = [[at] for at in rest if sheet.kinds[at] is Kind.LIST]
    usual = [[at] for at in rest if columns.fold(names[at]) in columns.OBSERVATION_NAMES]
    grids = columns.families(sheet.names, [at for at in rest if sheet.kinds[at] is not Kind.TEXT])
    for choices in (lists + grids, usual):
        if len(choices) == 1:
            return choices[0]
        if choices:
            ends = (dict.fromkeys((names[each[0]], names[each[-1]])) for each in choices[:4])
            options = " or ".join("..".join(end) for end in ends)
            raise InputError(f"the observation could be {options}; choose with --columns")
    numeric = [at for at in rest if sheet.kinds[at] in (Kind.NUMBER, Kind.FLAG)]
    if not numeric:
        raise InputError(
            f"no column holds numbers, on or off; choose from {columns.listed(names)} with "
            "--columns, and for words list those that mean on: --set 'on=[\"open\"]'"
        )
    *others, last = numeric
    # Learning from the answer would look perfect and mean nothing.
    if not labelled and _is_binary(sheet, last) and not all(_is_binary(sheet, at) for at in others):
        sheet.note(
            f"column {names[last]} looks like labels; to use them, give --label {names[last]}"
        )
        return others
    return numeric


def _is_binary(sheet: Sheet, at: int) -> bool:
    cells = {cell.lower().removesuffix(".0") for cell in sheet.column(at)}
    return cells <= {"0", "1", "-1", "", *SWITCHES}


def _is_time(sheet: Sheet, at: int) -> bool:
    if sheet.kinds[at] is not Kind.NUMBER:
        return sheet.kinds[at] is Kind.TIME
    name = sheet.names[at]
    if columns.fold(name) in columns.TIME_WORDS:
        return True
    try:
        numbers = [float(cell.replace(",", ".")) for cell in sheet.column(at)[:20]]
    except ValueError:
        return False
    if any(all(1e9 < number / unit < 5e9 for number in numbers) for unit in (1, 1e3, 1e6, 1e9)):
        return True  # named or not, a count since the epoch
    # By name alone, t could be a temperature and response_time a reading.
    rising = numbers == sorted(numbers) and numbers[0] < numbers[-1]
    return rising and (name == "t" or bool(columns.words(name) & columns.TIME_WORDS))


def _counts(sheet: Sheet, at: int) -> bool:
    """Whether a column numbers the rows."""
    if columns.fold(sheet.names[at]) in _COUNTERS:
        return sheet.kinds[at] is not Kind.LIST and sheet.names[at] != "NO"  # nitric oxide
    if at or len(sheet.names) == 1 or sheet.kinds[at] is not Kind.NUMBER:
        return False
    if sheet.headed and not sheet.names[at]:
        return True
    cells = sheet.column(at)
    enough = len(cells) > (3 if cells[0] in ("0", "1") else 20)
    whole = enough and all(cell.isdecimal() and len(cell) < 20 for cell in cells)
    return whole and all(int(b) == int(a) + 1 for a, b in pairwise(cells))


def find_times(sheet: Sheet, candidates: list[int]) -> ReadTimes | None:
    """A function from rows to their times, NaN where a row has none."""
    written = [at for at in candidates if sheet.kinds[at] is Kind.TIME]
    firsts = {at: next((c for c in sheet.column(at) if times.is_time(c)), "") for at in written}
    dates = [at for at in written if times.has_date(firsts[at])]
    clocks = [at for at in written if at not in dates]
    if whole := [at for at in dates if times.has_clock(firsts[at])]:
        return _written(sheet, whole[:1])
    if dates and clocks:
        return _written(sheet, [dates[0], clocks[0]])
    for at in candidates:
        if at not in written and (read := _counted(sheet, at)):
            return read
    if written:
        return _written(sheet, written[:1])
    if candidates:
        name = sheet.names[candidates[0]]
        sheet.note(f"ignored the times in {name}, which has no unit; name it {name}_s or {name}_ms")
    return None


def _written(sheet: Sheet, places: list[int]) -> ReadTimes:
    def text(cells: list[str]) -> str:
        return " ".join([cells[at].strip() for at in places])

    day_first = times.day_comes_first(map(text, sheet.sample))
    if unclear := next(filter(times.is_ambiguous, map(text, sheet.sample)), None):
        day_first = times.day_comes_first(text(cells) for _, cells in sheet.rows())
        order = "month/day" if day_first is False else "day/month"
        sheet.note(f"read dates like {unclear} as {order}; write 2024-01-31 to leave no doubt")
    days, previous = 0, 0.0

    def seconds(cells: list[str]) -> float:
        nonlocal days, previous
        if (written := text(cells)).strip().lower() in MISSING:
            return np.nan
        value = times.epoch(written, day_first is not False)
        if 0 <= value < times.DAY:  # a time with no date starts again at midnight
            days += value < previous - times.DAY / 2
            previous = value
            return value + days * times.DAY
        return value

    return lambda rows: np.fromiter(map(seconds, rows), np.float64)


def _counted(sheet: Sheet, at: int) -> ReadTimes | None:
    def counts(rows: list[list[str]]) -> Floats:
        return sheet.numbers.read_all([cells[at] for cells in rows])

    name = sheet.names[at]
    first = next((count for count in counts(sheet.sample[:20]) if count == count), 0.0)
    unit = next((unit for word, unit in _UNITS.items() if word in words(name)), None)
    if words(name) & {"delta", "duration", "interval"}:
        return None
    if first >= 10 * times.FIRST_EPOCH:
        return lambda rows: times.from_counts(counts(rows))
    # A spreadsheet counts days, with more decimals than a count of seconds has.
    in_days = "date" in fold(name) or any(round(n, 6) != n for n in counts(sheet.sample[:20]))
    if in_days and unit is None and times.SERIALS[0] <= first < times.SERIALS[1]:
        sheet.note(f"read the numbers in {name} as a spreadsheet's dates")
        return lambda rows: np.array([times.from_serial(days) for days in counts(rows).tolist()])
    return None if unit is None else lambda rows: counts(rows) * unit
