"""The rows and header of a table, without the titles, units and footers around them.

People save tables from loggers, spreadsheets and databases, and no header or separator can be
taken for granted. A `Sheet` therefore learns the layout from the first lines, by which columns
hold values, and then streams the rest. It never drops a line without a note. What the columns mean
is left to `tables` and `intervals`.
"""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import dropwhile, pairwise
from pathlib import Path

from unflap import InputError
from unflapd.recordings import columns
from unflapd.recordings.cells import VALUES, Kind, Numbers, kind_of
from unflapd.recordings.files import error_at, read_lines, sample

MAX_FOOTER = 20
_SUMMARIES = {"total", "totals", "sum", "average", "mean"}
_FIGURES = set("0123456789-[]")
Row = tuple[int, list[str]]  # the number of its line, and its cells

_DECLARED = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)
_LIST = r'\[(?=[\[ ]{0,8}[-\d.])(?:[^\[\]"]++|\[[^\[\]"]*+\])*+\]'
_ARDUINO_TIME = re.compile(r"^(\d\d:\d\d:\d\d[.:]\d+) -> ")  # as its serial monitor starts a line
_ENCLOSED = re.compile(rf'"[^"]*"|{_LIST}')
_DECIMAL_COMMA = re.compile(r"(?<!\S)[-+]?\d+,\d+(?:e[-+]?\d+)?(?!\S)", re.IGNORECASE)
_USUAL = {*columns.LABEL_NAMES, *columns.REGION_NAMES, *columns.OBSERVATION_NAMES, "start", "end"}
_UNIT = re.compile(r"[(\[].*[)\]]|-+|°.|%.{0,2}|ppm|lux|lx|m?s|[cm]?m|k?Wh?|[VACK]")
_INFLUX_HEADER = re.compile(r"(?=.*\bresult\b)(?=.*\btable\b).*\b_time\b")
_INFLUX_OWN = ("", "result", "table", "_start", "_stop")
_DATA_HAS_BEGUN = 5  # rows; export details such as `Rows,60` can pass for fewer


class Sheet:
    """Learns the layout from the first lines, then streams the rows."""

    def __init__(self, path: Path, encoding: str | None, note: Callable[[str], None]) -> None:
        self.path = path
        self._encoding = encoding
        self.note = note
        self.footer: list[tuple[Row, str]] = []  # the last rows, each with why it is not data
        self.unfinished: int | None = None  # the last line, once it proves to have no line end
        lines = sample(self._lines(None))
        self.delimiter = find_delimiter(lines)
        self.numbers = Numbers(self.delimiter, note)
        self._is_influx = any(_INFLUX_HEADER.match(line) for line in lines[:20])
        rows = [row for row in self._split(lines) if _filled(row[1])]
        rows = [row for row in rows if not row[1][0].lower().startswith("sep=")]
        kinds = {number: [kind_of(cell) for cell in cells] for number, cells in rows}

        votes = Counter[int]()
        for row in kinds.values():
            votes[len(row)] += sum(kind in VALUES for kind in row) ** 2
        if not votes.total():
            raise InputError("found no rows of numbers")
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
        if above := [row for row in rows if row[0] < self._start and row is not header]:
            note(f"skipped {_describe(above)} above the data")
        self.headed = header is not None
        self.names = self._name_columns()
        self.kinds = (self.kinds + [Kind.EMPTY] * len(self.names))[: len(self.names)]
        self._firsts = {cells[0] for cells in self.sample[:-1]}

    def column(self, at: int) -> list[str]:
        """One column of the sample."""
        return [cells[at].strip() for cells in self.sample if at < len(cells)]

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
                if not _filled(cells) or cells == self._header:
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
        raise error_at(self.path, footer[0][0][0], footer[0][1])

    def _split(self, lines: Iterable[str]) -> Iterator[Row]:
        rows = split_rows(lines, self.delimiter)
        return _from_influx(rows) if self._is_influx else rows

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
            if self._header and is_units(cells, self.kinds):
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


def find_delimiter(lines: Sequence[str]) -> str:
    """The first that most lines have. Commas come late, since they may be decimal marks."""
    if lines and (declared := _DECLARED.fullmatch(lines[0])):
        return declared[1]
    bare = [_ENCLOSED.sub("q0q", _ARDUINO_TIME.sub("", line)).strip(" \n") for line in lines]
    # Lines that are mostly figures outweigh any titles.
    weights = [len(re.findall(r"\d", line)) + 1 if line.strip() else 0 for line in bare]

    def common(mark: str, among: Sequence[str] = bare) -> bool:
        having = sum(weight for weight, line in zip(weights, among, strict=True) if mark in line)
        return 2 * having >= sum(weights) > 0

    for mark in "\t;|":
        if common(mark):
            return mark
    if common(","):
        if common(",", [_DECIMAL_COMMA.sub("0", line) for line in bare]):
            return ","
        first = next((at for at, line in enumerate(bare) if _DECIMAL_COMMA.search(line)), 0)
        above = [line for line in bare[:first] if line]
        if above and "," in above[-1]:
            return ","
        if not above and not common(" "):
            raise InputError(
                f"{bare[first][:40]} could be one number or two; add a first line of column names"
            )
    return " " if common(" ") else ";"


def split_rows(lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    mark = re.escape(delimiter)
    unquoted = re.compile(rf"(^|{mark})\s{{0,8}}({_LIST})(?= *(?:{mark}|$))")

    def tidy(line: str) -> str:
        if ">" in line:
            line = _ARDUINO_TIME.sub(lambda time: time[1] + delimiter, line)
        return unquoted.sub(r'\1"\2"', line) if "[" in line and '"' not in line else line

    reader = csv.reader(map(tidy, lines), delimiter=delimiter, skipinitialspace=True)
    number = 1
    try:
        for cells in reader:
            if reader.line_num > number and any(_swallowed(cell, delimiter) for cell in cells):
                raise InputError(f"a quotation mark on line {number} is never closed")
            yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"line {number} cannot be split into cells ({error})") from None


def _from_influx(rows: Iterable[Row]) -> Iterator[Row]:
    """InfluxDB's annotated CSV as one plain table, with a region for each series.

    The file is a run of tables, each with annotations and a header of its own.
    """
    names: list[str] = []
    for number, cells in rows:
        if not _filled(cells) or {"#group", "#datatype", "#default"} & {*cells}:
            continue
        if is_header := "_time" in cells:
            names = cells
        row = {
            name: cell for name, cell in zip(names, cells, strict=False) if name not in _INFLUX_OWN
        }
        if "_value" not in names:  # pivoted, with a column for each field
            yield number, list(row.values())
        elif is_header:
            yield number, ["_time", "_value", "region"]
        elif len(cells) < len(names):
            yield number, [row.get("_time", "")]  # cut off
        else:
            time, value = row.pop("_time"), row.pop("_value")
            series = [row.pop("_measurement", ""), row.pop("_field", ""), *row.values()]
            yield number, [time, value, "-".join(filter(None, series)) or "series"]


def _swallowed(cell: str, delimiter: str) -> bool:
    """A note or a list may run over several lines, but not hold the rows that follow."""
    later = "" if cell.startswith("[") else cell.partition("\n")[2]
    mark = re.escape(delimiter)
    return bool(re.search(rf"\d{mark}|{mark}-?\d", later))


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
        names = [columns.fold(cell) for cell in row[1] if cell.strip()]
        usual = sum(name in _USUAL or name in columns.TIME_WORDS for name in names)
        # Right below another candidate come units, or a first row that is spoilt.
        return len(names), usual, row[0] - 1 not in lines, row[0]

    return max(candidates, key=merit, default=None)


def is_units(cells: list[str], kinds: list[Kind]) -> bool:
    """Whether a row below the header is like `,°C,%,lux`."""
    if any(kind_of(cell) in VALUES for cell in cells):
        return False
    over = [cell.strip() for cell, kind in zip(cells, kinds, strict=False) if kind in VALUES]
    return len({*over} - {""}) > 1 or any(_UNIT.fullmatch(cell) for cell in over)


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
