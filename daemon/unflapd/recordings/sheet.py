"""The rows and header of a table, without the titles, units and footers around them.

People save tables from loggers, spreadsheets and databases, and no header or separator can be
taken for granted. A `Sheet` therefore learns the layout from the first lines, by which columns
hold values, and then streams the rest. It never drops a line without a note. What the columns mean
is left to `tables` and `intervals`.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import dropwhile, islice, pairwise
from pathlib import Path

from unflap import InputError
from unflapd.recordings import columns, exports
from unflapd.recordings.cells import VALUES, Kind, Numbers, kind_of
from unflapd.recordings.files import SAMPLE_LINES, error_at, read_lines, sample
from unflapd.recordings.splitting import Row, Splitter, find_delimiter, split_rows

MAX_FOOTER = 20
_SUMMARIES = {"total", "totals", "sum", "average", "mean"}
_FIGURES = set("0123456789-[]Z")
_USUAL = {*columns.LABEL_NAMES, *columns.REGION_NAMES, *columns.OBSERVATION_NAMES, "start", "end"}
_ENCLOSED = re.compile(r"[(\[].*[)\]]")
_UNIT = re.compile(rf"{_ENCLOSED.pattern}|-+|°.|%.{{0,2}}|ppm|lux|lx|m?s|[cm]?m|k?Wh?|[VACK]")
_RATE = re.compile(r"1/[a-z]+")
_DATA_HAS_BEGUN = 5  # rows; export details such as `Rows,60` can pass for fewer


class Sheet:
    """Learns the layout from the first lines, then streams the rows."""

    def __init__(
        self,
        path: Path,
        encoding: str | None,
        note: Callable[[str], None],
        split: Splitter | None = None,
    ) -> None:
        self.path = path
        self._encoding = encoding
        self.note = note
        self.footer: list[tuple[Row, str]] = []  # the last rows, each with why it is not data
        self.repeated_headers: set[int] = set()  # their lines, as far as the rows have been read
        self.unfinished: int | None = None  # the last line, once it proves to have no line end
        lines = sample(self._lines(None))
        if split := split or exports.console_splitter(lines):
            self.delimiter = ","
            self._split = split
            rows = list(islice(split(self._lines(None)), SAMPLE_LINES))
        else:
            self.delimiter = find_delimiter(lines)
            self._split = partial(_split_table, delimiter=self.delimiter)
            rows = [row for row in self._split(lines) if _filled(row[1])]
        self.numbers = Numbers(self.delimiter, note)
        rows = [row for row in rows if not row[1][0].lower().startswith("sep=")]
        kinds = {number: [kind_of(cell) for cell in cells] for number, cells in rows}

        votes = Counter[int]()
        for row in kinds.values():
            votes[len(row)] += sum(kind in VALUES for kind in row) ** 2
        if not votes.total():
            raise InputError(f"found no rows of numbers; {exports.KNOWN_FORMS}")
        self._usual = votes.most_common(1)[0][0]
        full = [row for row in kinds.values() if len(row) == self._usual and {*row} & {*VALUES}]
        self.kinds = [_prevailing(column) for column in zip(*full, strict=True)]
        self._valued = [at for at, kind in enumerate(self.kinds) if kind in VALUES]
        if not self._valued:
            raise InputError("found no column of numbers")

        def typical(row: Row) -> bool:
            found = [kinds[row[0]][at] for at in self._valued if at < len(row[1])]
            return (
                len(row[1]) == self._usual and Kind.TEXT not in found and {*found} != {Kind.EMPTY}
            )

        header = find_header(rows, self.kinds, typical)
        self._header = header[1] if header else None
        body = [row for row in rows if row[0] > header[0]] if header else rows
        self._start = self._find_start(body)
        self.sample = [row[1] for row in body if typical(row)]
        if not self.sample:
            raise InputError("found no rows of numbers below the header")
        above = [row for row in rows if row[0] < self._start]
        self.titles = [" ".join(cells) for _, cells in above]
        self._headings = [cells for number, cells in above if header and number > header[0]]
        if skipped := [row for row in above if row is not header]:
            note(f"skipped {_describe(skipped)} above the data")
        self.headed = header is not None
        self.names = self._name_columns()
        self.kinds = (self.kinds + [Kind.EMPTY] * len(self.names))[: len(self.names)]
        self.sample = [cells + [""] * (len(self.names) - len(cells)) for cells in self.sample]
        self._firsts = {cells[0] for cells in self.sample[:-1]}

    @property
    def may_be_a_log(self) -> bool:
        return self.delimiter == " " and not self.headed and Kind.TEXT in self.kinds

    def column(self, at: int) -> list[str]:
        """One column of the sample."""
        return [cells[at].strip() for cells in self.sample]

    def caption(self, at: int) -> str:
        """A column's name, with any unit or format that stands below it."""
        below = [cells[at] for cells in self._headings if at < len(cells)]
        return " ".join([self.names[at], *below])

    def rows(self, progress: Callable[[float], None] | None = None) -> Iterator[Row]:
        """Every row of data, with at least a cell for each name."""
        width, probe = len(self.names), self._valued[0]
        regular = self._usual if self._usual >= width else -1
        summaries = _SUMMARIES - {first.lower() for first in self._firsts}
        footer = self.footer = []  # faults, unless only the end of the file follows
        rows = self._split(self._lines(progress))
        for row in dropwhile(lambda row: row[0] < self._start, rows):
            cells = row[1]
            if (
                len(cells) != regular
                or cells[probe][:1] not in _FIGURES
                or cells[probe][-1] not in _FIGURES
                or cells == self._header
                or (probe and cells[0].lower() in summaries)
            ):
                if not _filled(cells):
                    continue
                if cells == self._header:
                    self.repeated_headers.add(row[0])
                    continue
                if self._is_remark(cells):
                    self.note(f"skipped {_describe([row])}")
                    continue
                if fault := self._fault(cells, summaries):
                    footer.append((row, fault))
                    if len(footer) > MAX_FOOTER:
                        break
                    continue
                cells += [""] * (width - len(cells))
            if footer:
                break
            yield row
        else:
            # One row may be cut off; two mean that the table changed its shape.
            if sum(kind_of(row[1][0]) in VALUES for row, _ in footer) < 2:
                if footer:
                    self.note(f"skipped {_describe([row for row, _ in footer])} at the end")
                return
        (number, _), fault = footer[0]
        if self.may_be_a_log:
            fault += f". If this is a log: {exports.KNOWN_FORMS}"
        raise error_at(self.path, number, fault)

    def _lines(self, progress: Callable[[float], None] | None) -> Iterator[str]:
        for number, line in enumerate(
            read_lines(self.path, self._encoding, self.note, progress), 1
        ):
            if line[-1:] != "\n":
                self.unfinished = number
            yield line

    def _find_start(self, body: list[Row]) -> int:
        for number, cells in body:
            if self._header is None and len(cells) < self._usual:
                continue  # a title, or a serial log that began in mid-line
            if self._header and _is_heading(cells, self.kinds):
                continue
            return number
        return 0

    def _name_columns(self) -> list[str]:
        used = max(map(_filled, self.sample))
        names = [" ".join(cell.split()) for cell in self._header or []]
        if names and names[0].startswith("#") and names[0] != "#":
            names[0] = names[0].lstrip("# ")  # as numpy.savetxt writes a header
        elif names[:1] == ["#"] and _filled(names) > used and self.delimiter == " ":
            del names[0]
        if self._header is not None:
            if _filled(names) == used - 1 and self._has_row_names():
                names.insert(0, "")
            elif len(names) < used and any(kind in VALUES for kind in self.kinds[len(names) :]):
                raise InputError(
                    f"the header names {len(names)} columns, but the rows have {used}; "
                    "name them all, and quote any number that holds a comma"
                )
        return (names + [""] * used)[: max(used, _filled(names))]

    def _has_row_names(self) -> bool:
        """R leaves the column of row names out of the header."""
        first = self.column(0)
        if self.kinds[0] is Kind.TEXT:
            return len({*first}) == len(first) and self.kinds[-1] in VALUES
        if not all(re.fullmatch(r"\d{1,8}(\.0)?", cell) for cell in first):
            return False
        # With whole numbers only, the extra cell could be the second half of 0,5.
        split = self.delimiter == "," and all("".join(cells).isdecimal() for cells in self.sample)
        return not split and all(float(a) < float(b) for a, b in pairwise(first))

    def _is_remark(self, cells: list[str]) -> bool:
        """A comment, or a logger's banner: text by itself, where a row would have several cells."""
        first = cells[0].strip()
        if re.match(r"#(?![A-Z/0]+[!?]?$)|#$", first) and self.kinds[0] in VALUES:
            return True
        texts = [cell.strip() for cell in cells if cell.strip()]
        alone = len(texts) == 1 < len(self.names) and cells[0] not in self._firsts
        return alone and kind_of(texts[0]) is Kind.TEXT and " " in texts[0]

    def _fault(self, cells: list[str], summaries: set[str]) -> str | None:
        first = cells[0].strip()
        if first.lower() in summaries or (self.kinds[0] in VALUES and kind_of(first) is Kind.TEXT):
            return f"{first[:40]!r} is not a value"
        if len(cells) <= self._valued[-1] or _filled(cells) > len(self.names):
            return f"expected {len(self.names)} cells, found {_filled(cells)}"
        if _filled(cells) == 1 and self.kinds[0] is Kind.TEXT and cells[0] not in self._firsts:
            return f"{first[:40]!r} has no values"
        return None


def _split_table(lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    return exports.as_plain_table(split_rows(lines, delimiter))


def _filled(cells: list[str]) -> int:
    """How many cells there are, up to the last that is not empty."""
    count = len(cells)
    while count and not cells[count - 1].strip():
        count -= 1
    return count


def _prevailing(column: tuple[Kind, ...]) -> Kind:
    counts = Counter(kind for kind in column if kind is not Kind.EMPTY)
    return max(counts, key=lambda kind: (counts[kind], kind in VALUES), default=Kind.EMPTY)


def _describe(rows: list[Row]) -> str:
    number, cells = rows[0]
    more = f" and {len(rows) - 1} more" if len(rows) > 1 else ""
    return f"line {number} ({' '.join(cells).strip()[:40]!r}){more}"


def find_header(rows: list[Row], kinds: list[Kind], is_data: Callable[[Row], bool]) -> Row | None:
    candidates: list[Row] = []
    data = 0
    for row in rows:
        names = [cell for cell in row[1] if cell.strip()]
        if _could_name(row[1], kinds):
            if not data or (len({*names}) == len(names) > 1 and not candidates):
                candidates.append(row)
        elif (data := data + is_data(row)) == _DATA_HAS_BEGUN:
            break
    lines = {number for number, cells in candidates if not cells[0].startswith("#")}

    def merit(row: Row) -> tuple[int, int, bool, int]:
        written = [cell.strip() for cell in row[1][: len(kinds)]]
        names = {columns.fold(cell) for cell in written if cell and not _ENCLOSED.fullmatch(cell)}
        usual = sum(name in _USUAL or name in columns.TIME_WORDS for name in names)
        # Right below another candidate come units, or a first row that is spoilt.
        return len(names), usual, row[0] - 1 not in lines, row[0]

    return max(candidates, key=merit, default=None)


def _is_heading(cells: list[str], kinds: list[Kind]) -> bool:
    """Whether a row below the header says more about the columns, like `,°C,1/min` or `,Avg`."""
    if any(kind_of(cell) in VALUES and not _RATE.fullmatch(cell) for cell in cells):
        return False
    over = [cell.strip() for cell, kind in zip(cells, kinds, strict=False) if kind in VALUES]
    has_words = any(kind_of(cell) is not Kind.EMPTY for cell in over)
    return (has_words and len(over) > 1) or any(map(_UNIT.fullmatch, over))


def _could_name(cells: list[str], kinds: list[Kind]) -> bool:
    found = [kind_of(cell) for cell in cells]
    filled = sum(bool(cell.strip()) for cell in cells)
    # The column of row numbers may have no name.
    width = len(kinds) - kinds.count(Kind.EMPTY)
    unnamed = width > 2 or not cells[0].strip()
    if filled < min(width - unnamed, max(sum(kind in VALUES for kind in kinds), 2)):
        return False
    figures = (Kind.NUMBER, Kind.TIME, Kind.LIST)
    numbers = [cell.strip() for cell, kind in zip(cells, found, strict=True) if kind in figures]
    if not numbers:
        return Kind.TEXT in found
    # pandas numbers the columns that have no names.
    counting = any(numbers == [str(at + base) for at in range(len(numbers))] for base in (0, 1))
    return counting and (len(numbers) > 3 or cells[:2] == ["", "0"])
