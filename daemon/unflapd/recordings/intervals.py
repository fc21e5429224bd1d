"""Truth that is given afterwards, as a table of time spans."""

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
from unflapd.recordings.cells import VALUES, Kind, kind_of, name_key
from unflapd.recordings.files import blaming, error_at
from unflapd.recordings.recording_file import as_topic_level
from unflapd.recordings.sheet import Sheet
from unflapd.recordings.time_columns import zone_of
from unflapd.recordings.truth import ACTIVE, FIRST_LABELS, label_index

_START_WORDS = {"start", "begin", "from", "onset"}
_END_WORDS = {"end", "stop", "to", "until"}
_OTHER_UNITS = {"ms", "min", "minutes", "h", "hours", "frame"}
_LABEL_NAMES = (*columns.TRUTH_NAMES, "state", "class", "activity")
_OFFSET = re.compile(r"\+(?:(?P<hours>\d+):)?(?P<minutes>\d+):(?P<seconds>\d\d(?:\.\d+)?)")
_DURATION = re.compile(r"\+?\d[\d.]* ?[a-z]{1,3}", re.IGNORECASE)
_EVERY_REGION = ""
_NO_SPAN = -1


class SpanEdge(NamedTuple):
    seconds: float
    relative: bool  # counted from the start of the recording, not from the epoch

    def at(self, origin: float) -> float:
        if self.relative:
            return origin + self.seconds
        return self.seconds


class Span(NamedTuple):
    line: int
    start: SpanEdge
    end: SpanEdge
    label: str
    region: str  # empty for every region


class _Stretches(NamedTuple):
    """One region's time, cut at every edge of its spans."""

    edges: Floats
    spans: Ints  # the index of the span before each edge, and after the last; or _NO_SPAN


class Intervals:
    """A span holds its start but not its end. Where spans overlap, the later row wins."""

    def __init__(self, path: Path, spans: list[Span], notes: list[str]) -> None:
        self.path = path
        self.spans = spans
        self.notes = notes
        self._named_regions = {span.region for span in spans}
        self._recorded_regions: set[str] = set()
        self._stretches: dict[tuple[str, float], _Stretches] = {}
        self._used_spans: set[int] = set()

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
        region = name_key(region)
        self._recorded_regions.add(region)
        if region not in self._named_regions:
            region = _EVERY_REGION
        if (region, origin) not in self._stretches:
            self._stretches[region, origin] = self._cut_into_stretches(region, origin)
        stretches = self._stretches[region, origin]

        span_of_frame = stretches.spans[np.searchsorted(stretches.edges, times, "right")]
        spans, places = np.unique(span_of_frame, return_inverse=True)
        self._used_spans.update(spans.tolist())
        labels = np.zeros(len(spans), np.int64)  # idle, outside the spans
        for place, span in enumerate(spans):
            if span != _NO_SPAN:
                labels[place] = label_index(self.spans[span].label, names)
        return labels[places]

    def check(self) -> None:
        """After the last recording: spans that met no frame suggest a wrong zone or region."""
        unused = [span for index, span in enumerate(self.spans) if index not in self._used_spans]
        mismatch = ""
        absent = sorted(self._named_regions - self._recorded_regions - {_EVERY_REGION})
        if absent:
            present = columns.listed(sorted(self._recorded_regions))
            mismatch = f"; it names {columns.listed(absent)}, but the regions are {present}"
        if len(unused) == len(self.spans):
            cause = mismatch or "; check the dates and the time zone"
            raise InputError(f"{self.path}: no frame falls in any span{cause}")
        if unused:
            self.notes.append(
                f"spans that label no frame: {len(unused)}, from line {unused[0].line}{mismatch}"
            )

    def _cut_into_stretches(self, region: str, origin: float) -> _Stretches:
        indices = []
        bounds = []
        for index, span in enumerate(self.spans):
            if span.region in (_EVERY_REGION, region):
                indices.append(index)
                bounds.append((span.start.at(origin), span.end.at(origin)))
        edges = np.unique(bounds)
        spans = np.full(len(edges) + 1, _NO_SPAN)
        covered = np.searchsorted(edges, bounds, "right")
        for index, (first, last) in zip(indices, covered, strict=True):
            spans[first:last] = index
        return _Stretches(edges, spans)


class _RegionColumns(NamedTuple):
    template: str  # of the region's name, such as `{zone}-at-{camera}`
    by_placeholder: dict[str, int]

    def read(self, cells: list[str]) -> str:
        names = {}
        for placeholder, column in self.by_placeholder.items():
            names[placeholder] = as_topic_level(cells[column].strip())
        if not any(names.values()):
            return _EVERY_REGION
        return name_key(topics.fill(self.template, names))


class _SpanColumns(NamedTuple):
    start: int
    end: int
    label: int | None


def _read_spans(sheet: Sheet, sources: Sequence[Source], by: Sequence[str]) -> list[Span]:
    region_columns = _find_region_columns(sheet, sources, by)
    span_columns = _find_span_columns(sheet, region_columns.by_placeholder.values())
    zone = zone_of(sheet, [span_columns.start, span_columns.end])
    rows = list(sheet.rows())
    _check_footer(sheet)

    written_edges = []
    for row in rows:
        written_edges.append(row.cells[span_columns.start].strip())
        written_edges.append(row.cells[span_columns.end].strip())
    sheet.numbers.learn(written_edges)
    day_first = times.day_comes_first(written_edges)

    spans = []
    for row in rows:
        with blaming(sheet.path, row.line):
            start = _read_edge(row.cells[span_columns.start].strip(), sheet, day_first, zone)
            end = _read_edge(row.cells[span_columns.end].strip(), sheet, day_first, zone)
            if start.relative == end.relative and end.seconds < start.seconds:
                raise InputError("the span ends before it starts")
            label = ACTIVE
            if span_columns.label is not None:
                label = row.cells[span_columns.label].strip() or ACTIVE
            label_index(label, list(FIRST_LABELS))  # to refuse a bad one while its line is known
            spans.append(Span(row.line, start, end, label, region_columns.read(row.cells)))
    return spans


def _check_footer(sheet: Sheet) -> None:
    """Spans are few and typed by hand, so an odd last one is a slip, not a logger's footer."""
    for row, fault in sheet.footer:
        has_values = any(kind_of(cell) in VALUES for cell in row.cells)
        if has_values and "total" not in row.cells[0].lower():
            raise error_at(sheet.path, row.line, fault)


def _find_region_columns(
    sheet: Sheet, sources: Sequence[Source], by: Sequence[str]
) -> _RegionColumns:
    if not sheet.has_header and len(sheet.names) == 4:
        return _joined([3])
    region = columns.named(sheet.names, columns.REGION_NAMES)
    if region is not None:
        return _joined([region])
    chosen = columns.all_named(sheet.names, by)
    if chosen:
        return _joined(chosen)
    for source in sources:
        for_topic = columns.all_named(sheet.names, source.naming_levels)
        if for_topic:
            by_placeholder = dict(zip(source.naming_levels, for_topic, strict=True))
            return _RegionColumns(source.template, by_placeholder)
    sender = columns.named(sheet.names, columns.SENDER_NAMES)
    zone = columns.named(sheet.names, ["zone"])
    return _joined([column for column in (sender, zone) if column is not None])


def _joined(chosen: list[int]) -> _RegionColumns:
    """With dashes between, as a table's regions are named."""
    by_placeholder = {f"{{{column}}}": column for column in chosen}
    return _RegionColumns("-".join(by_placeholder), by_placeholder)


def _find_span_columns(sheet: Sheet, region: Collection[int]) -> _SpanColumns:
    names = sheet.names
    if not sheet.has_header and len(names) == 2:
        return _SpanColumns(start=0, end=1, label=None)
    if not sheet.has_header and len(names) in (3, 4):
        return _SpanColumns(start=0, end=1, label=2)
    start = _find_edge_column(names, _START_WORDS)
    end = _find_edge_column(names, _END_WORDS)
    for name in (names[start], names[end]):
        if columns.words(name) & _OTHER_UNITS:
            raise InputError(f"column {name}: give seconds, or put the unit in each cell (90s, 5m)")
    label = columns.named(names, _LABEL_NAMES)
    if label in region:
        label = None
    for column, kind in enumerate(sheet.kinds):
        if kind is not Kind.EMPTY and column not in (start, end, label, *region):
            shown = names[column] or column + 1
            sheet.note(f"ignored column {shown}, which is not named label or region")
    return _SpanColumns(start, end, label)


def _find_edge_column(names: list[str], words: set[str]) -> int:
    matches = [column for column, name in enumerate(names) if columns.words(name) & words]
    if len(matches) != 1:
        raise InputError(
            f"expected one column named start and one end; found {columns.listed(names)}"
        )
    return matches[0]


def _read_edge(text: str, sheet: Sheet, day_first: bool | None, zone: tzinfo | None) -> SpanEdge:
    offset = _OFFSET.fullmatch(text)
    if offset:
        minutes = 60 * int(offset["hours"] or 0) + int(offset["minutes"])
        return SpanEdge(60 * minutes + float(offset["seconds"]), relative=True)

    if times.is_time(text):
        if not times.has_date(text):
            raise InputError(
                f"{text} could be a time of day or an offset; add the date, or write +{text}"
            )
        if day_first is None:
            return SpanEdge(times.unambiguous_epoch(text, zone), relative=False)
        return SpanEdge(times.epoch(text, day_first, zone), relative=False)

    if _DURATION.fullmatch(text):
        if not re.search("[1-9]", text):
            return SpanEdge(0.0, relative=True)  # a setting's duration may not be zero
        return SpanEdge(Duration.parse(text.lstrip("+")), relative=True)

    count = sheet.numbers.read(text)
    if np.isnan(count):
        raise InputError("a span needs both a start and an end")
    if times.is_serial(count) and round(count, 3) != count:
        raise InputError(
            f"{text} looks like a spreadsheet's date; format the column as dates, or write {text}s"
        )
    return SpanEdge(times.from_count(count), relative=count < times.FIRST_EPOCH)
