"""Labels given afterwards, as a table of time spans."""

import re
from collections.abc import Collection, Sequence
from datetime import tzinfo
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from unflap import InputError
from unflap.arrays import Floats, Ints
from unflapd.config import Source, topics
from unflapd.config.duration import Duration
from unflapd.recordings import columns, times
from unflapd.recordings.cells import FIRST_LABELS, VALUES, Kind, kind_of, label_index, same_name
from unflapd.recordings.files import as_level, blaming, error_at
from unflapd.recordings.sheet import Sheet
from unflapd.recordings.time_columns import zone_of

_STARTS = {"start", "begin", "from", "onset"}
_ENDS = {"end", "stop", "to", "until"}
_LABELS = (*columns.LABEL_NAMES, "state", "class", "activity")
_OFFSET = re.compile(r"\+(?:(\d+):)?(\d+):(\d\d(?:\.\d+)?)")


class Moment(NamedTuple):
    seconds: float
    relative: bool  # counted from the start of the recording, not from the epoch

    def at(self, origin: float) -> float:
        return self.seconds + origin * self.relative


class Span(NamedTuple):
    line: int
    start: Moment
    end: Moment
    label: str
    region: str  # empty for every region


class Intervals:
    """A span holds its start but not its end. Where spans overlap, the later row wins."""

    def __init__(self, path: Path, spans: list[Span], notes: list[str]) -> None:
        self.path = path
        self.spans = spans
        self.notes = notes
        self._regions = {span.region for span in spans}
        self._steps: dict[tuple[str, float], tuple[Floats, Ints]] = {}
        self._used: set[int] = set()
        self._met: set[str] = set()  # the recordings' regions

    @classmethod
    def read(
        cls,
        path: Path,
        encoding: str | None = None,
        sources: Sequence[Source] = (),
        by: Sequence[str] = (),
    ) -> Self:
        """`by` are the columns that name the recording's regions, if the user chose them."""
        notes: list[str] = []
        with blaming(path):
            sheet = Sheet(path, encoding, notes.append)
            return cls(path, _read_spans(sheet, sources, by), notes)

    def labels(self, region: str, times: Floats, names: list[str], origin: float) -> Ints:
        """Places in `names`, which gains new labels. `origin` is the recording's first time."""
        region = same_name(region)
        self._met.add(region)
        key = (region if region in self._regions else "", origin)
        if key not in self._steps:
            self._steps[key] = self._lay_out(*key)
        edges, owners = self._steps[key]
        found, places = np.unique(
            owners[np.searchsorted(edges, times, "right")], return_inverse=True
        )
        self._used.update(found.tolist())
        labels = [0 if at < 0 else label_index(self.spans[at].label, names) for at in found]
        return np.array(labels, np.int64)[places]

    def check(self) -> None:
        """After the last recording: spans that met no frame suggest a wrong zone or region."""
        unused = [span.line for at, span in enumerate(self.spans) if at not in self._used]
        mismatch = ""
        if absent := sorted(self._regions - self._met - {""}):
            present = columns.listed(sorted(self._met))
            mismatch = f"; it names {columns.listed(absent)}, but the regions are {present}"
        if len(unused) == len(self.spans):
            cause = mismatch or "; check the dates and the time zone"
            raise InputError(f"{self.path}: no frame falls in any span{cause}")
        if unused:
            count = len(unused)
            self.notes.append(
                f"spans that label no frame: {count}, from line {unused[0]}{mismatch}"
            )

    def _lay_out(self, region: str, origin: float) -> tuple[Floats, Ints]:
        """Where the label may change, and which span owns the stretch up to each such edge."""
        own = [at for at, span in enumerate(self.spans) if span.region in ("", region)]
        ends = np.array(
            [[self.spans[at].start.at(origin), self.spans[at].end.at(origin)] for at in own]
        )
        edges = np.unique(ends)
        owners = np.full(len(edges) + 1, -1)
        for at, (first, last) in zip(own, np.searchsorted(edges, ends, "right"), strict=True):
            owners[first:last] = at
        return edges, owners


def _read_spans(sheet: Sheet, sources: Sequence[Source], by: Sequence[str]) -> list[Span]:
    template, levels = _find_region(sheet, sources, by)
    start, end, label = _find_columns(sheet, levels.values())
    zone = zone_of(sheet, [start, end])
    rows = list(sheet.rows())
    for (number, cells), fault in sheet.footer:
        # Spans are few and typed by hand, so an odd last one is a slip, not a logger's footer.
        if any(kind_of(cell) in VALUES for cell in cells) and "total" not in cells[0].lower():
            raise error_at(sheet.path, number, fault)
    written = [cells[at].strip() for _, cells in rows for at in (start, end)]
    sheet.numbers.learn(written)
    day_first = times.day_comes_first(written)
    spans = []
    for number, cells in rows:
        with blaming(sheet.path, number):
            first = _moment(cells[start].strip(), sheet, day_first, zone)
            last = _moment(cells[end].strip(), sheet, day_first, zone)
            if first.relative == last.relative and last.seconds < first.seconds:
                raise InputError("the span ends before it starts")
            name = ("" if label is None else cells[label].strip()) or FIRST_LABELS[1]
            label_index(name, list(FIRST_LABELS))
            named = {level: as_level(cells[at].strip()) for level, at in levels.items()}
            region = topics.fill(template, named) if any(named.values()) else ""
            spans.append(Span(number, first, last, name, same_name(region)))
    return spans


def _find_region(
    sheet: Sheet, sources: Sequence[Source], by: Sequence[str]
) -> tuple[str, dict[str, int]]:
    """A template for the region's name, and the column for each of its levels."""
    region = columns.named(sheet.names, columns.REGION_NAMES)
    if not sheet.headed and len(sheet.names) == 4:
        region = 3
    if region is not None:
        return topics.REGION, {topics.REGION: region}
    if chosen := columns.filling(sheet.names, by):
        return _joined(chosen)
    for source in sources:
        if places := columns.filling(sheet.names, source.naming_levels):
            return source.template, dict(zip(source.naming_levels, places, strict=True))
    parts = columns.named(sheet.names, columns.SENDER_NAMES), columns.named(sheet.names, ["zone"])
    return _joined([at for at in parts if at is not None])


def _joined(places: list[int]) -> tuple[str, dict[str, int]]:
    """As a table's regions are named."""
    levels = {f"{{{at}}}": at for at in places}
    return "-".join(levels), levels


def _find_columns(sheet: Sheet, region: Collection[int]) -> tuple[int, int, int | None]:
    names = sheet.names
    if not sheet.headed and 2 <= len(names) <= 4:
        return 0, 1, 2 if len(names) > 2 else None
    starts, ends = (
        [at for at, n in enumerate(names) if columns.words(n) & w] for w in (_STARTS, _ENDS)
    )
    if len(starts) != 1 or len(ends) != 1:
        raise InputError(
            f"expected one column named start and one end; found {columns.listed(names)}"
        )
    for at in (*starts, *ends):
        if columns.words(names[at]) & {"ms", "min", "minutes", "h", "hours", "frame"}:
            raise InputError(
                f"column {names[at]}: give seconds, or put the unit in each cell (90s, 5m)"
            )
    label = columns.named(names, _LABELS)
    if label in region:
        label = None
    for at, kind in enumerate(sheet.kinds):
        if kind is not Kind.EMPTY and at not in (*starts, *ends, label, *region):
            sheet.note(f"ignored column {names[at] or at + 1}, which is not named label or region")
    return starts[0], ends[0], label


def _moment(text: str, sheet: Sheet, day_first: bool | None, zone: tzinfo | None) -> Moment:
    if offset := _OFFSET.fullmatch(text):
        return Moment(3600 * int(offset[1] or 0) + 60 * int(offset[2]) + float(offset[3]), True)
    if times.is_time(text):
        if not times.has_date(text):
            raise InputError(
                f"{text} could be a time of day or an offset; add the date, or write +{text}"
            )
        if day_first is None and times.is_ambiguous(text):
            raise InputError(f"{text} could be day/month or month/day; write it like 2024-01-31")
        return Moment(times.epoch(text, day_first is not False, zone), False)
    if re.fullmatch(r"\+?\d[\d.]* ?[a-z]{1,3}", text.lower()):
        zero = not re.search("[1-9]", text)
        return Moment(0.0 if zero else Duration.parse(text.lstrip("+")), True)
    count = sheet.numbers.read(text)
    if np.isnan(count):
        raise InputError("a span needs both a start and an end")
    if times.is_serial(count) and round(count, 3) != count:
        raise InputError(
            f"{text} looks like a spreadsheet's date; format the column as dates, or write {text}s"
        )
    return Moment(times.from_count(count), count < times.FIRST_EPOCH)
