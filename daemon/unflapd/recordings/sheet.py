"""The rows and header of a table, without the titles, units and footers around them.

People save tables from loggers, spreadsheets and databases, and no header or separator can be
taken for granted. A `Sheet` therefore learns the layout from the first lines, by which columns
hold values, and then streams the rest. It never drops a line without a note. What the columns mean
is left to `roles` and `intervals`.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import islice, pairwise
from pathlib import Path
from typing import NamedTuple

from unflap import InputError
from unflapd.recordings import exports, headers
from unflapd.recordings.cells import VALUES, Kind, kind_of
from unflapd.recordings.files import SAMPLE_LINES, LocatedError, error_at, read_lines, sample
from unflapd.recordings.numbers import Numbers
from unflapd.recordings.splitting import (
    Splitter,
    TableRow,
    count_filled,
    find_delimiter,
    split_rows,
)

MAX_FOOTER = 20
_SUMMARIES = {"total", "totals", "sum", "average", "mean"}
_FIGURES = set("0123456789-[]Z")  # what a number, a list or a time starts and ends with
_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]?$)|#$")  # but not a spreadsheet's #DIV/0!
_ROW_NUMBER = re.compile(r"\d{1,8}(\.0)?")


class OddRow(NamedTuple):
    """One that is not data: a part of the footer if no data follows, and otherwise an error."""

    row: TableRow
    fault: str


class Sheet:
    """Learns the layout from the first lines, then streams the rows.

    `names` and `kinds` have an item for each column. So has each row of `sample`, the first data.
    """

    kinds: list[Kind]
    sample: list[list[str]]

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
        self.footer: list[OddRow] = []
        self.repeated_headers: set[int] = set()  # their lines, as far as the rows have been read
        self.unfinished_line: int | None = None  # the last, once it proves to have no line end

        lines = sample(self._lines())
        split = split or exports.console_splitter(lines)
        if split:
            self.delimiter = ","
            self._split = split
            rows = list(islice(split(self._lines()), SAMPLE_LINES))
        else:
            self.delimiter = find_delimiter(lines)
            self._split = self._split_at_delimiter
            rows = [row for row in self._split(lines) if count_filled(row.cells)]
        rows = [row for row in rows if not row.cells[0].lower().startswith("sep=")]
        self.numbers = Numbers(self.delimiter, note)

        data_lines = self._learn_kinds(rows)
        self._learn_top(rows, data_lines)
        self.names = self._name_columns()
        width = len(self.names)
        self.kinds = (self.kinds + [Kind.EMPTY] * width)[:width]
        self.sample = [_padded(cells, width) for cells in self.sample]
        # The last row may be the footer.
        self._first_cells = {cells[0] for cells in self.sample[:-1]}
        self._summaries = _SUMMARIES - set(map(str.lower, self._first_cells))

    @property
    def may_be_a_log(self) -> bool:
        return self.delimiter == " " and not self.has_header and Kind.TEXT in self.kinds

    def column(self, column: int) -> list[str]:
        """One column of the sample."""
        return [cells[column].strip() for cells in self.sample]

    def caption(self, column: int) -> str:
        """A column's name, with any unit or format that stands below it."""
        parts = [self.names[column]]
        for cells in self._subheaders:
            if column < len(cells):
                parts.append(cells[column])
        return " ".join(parts)

    def rows(self, progress: Callable[[float], None] | None = None) -> Iterator[TableRow]:
        """Every row of data, with at least a cell for each name."""
        self.footer = []
        for row in self._split(self._lines(progress)):
            if row.line < self._first_line:
                continue
            if not self._is_plainly_data(row.cells):
                if not self._accept(row):
                    continue
                row.cells = _padded(row.cells, len(self.names))
            if self.footer:
                raise self._error_at_footer()
            yield row
        self._check_footer()

    # Learning the layout.

    def _lines(self, progress: Callable[[float], None] | None = None) -> Iterator[str]:
        lines = read_lines(self.path, self._encoding, self.note, progress)
        for number, line in enumerate(lines, 1):
            if not line.endswith("\n"):
                self.unfinished_line = number
            yield line

    def _split_at_delimiter(self, lines: Iterable[str]) -> Iterator[TableRow]:
        return exports.as_plain_table(split_rows(lines, self.delimiter))

    def _learn_kinds(self, rows: list[TableRow]) -> set[int]:
        """Find what each column holds. Returns the lines whose rows fit that."""
        kinds_by_line = {row.line: list(map(kind_of, row.cells)) for row in rows}
        votes = Counter[int]()
        for kinds in kinds_by_line.values():
            # Squared, so that a few rows of data outvote many lines like `Rows,60`.
            votes[len(kinds)] += _count_values(kinds) ** 2
        if not votes.total():
            raise InputError(f"found no rows of numbers; {exports.KNOWN_FORMS}")
        self._usual_width = max(votes, key=votes.__getitem__)

        full_rows = []
        for kinds in kinds_by_line.values():
            if len(kinds) == self._usual_width and _count_values(kinds):
                full_rows.append(kinds)
        self.kinds = list(map(_prevailing, zip(*full_rows, strict=True)))
        self._value_columns = [column for column, kind in enumerate(self.kinds) if kind in VALUES]
        if not self._value_columns:
            raise InputError("found no column of numbers")
        return {line for line, kinds in kinds_by_line.items() if self._fits_columns(kinds)}

    def _fits_columns(self, row_kinds: list[Kind]) -> bool:
        if len(row_kinds) != self._usual_width:
            return False
        kinds = {row_kinds[column] for column in self._value_columns}
        return Kind.TEXT not in kinds and kinds != {Kind.EMPTY}

    def _learn_top(self, rows: list[TableRow], data_lines: set[int]) -> None:
        """Find the header, the line on which the data starts, and what else stands above that."""
        header = headers.find_header(rows, self.kinds, data_lines)
        self.has_header = header is not None
        self._header: list[str] | None = None
        body = rows
        if header:
            self._header = header.cells
            body = rows[rows.index(header) + 1 :]
        self._first_line = self._find_first_line(body)
        self.sample = [row.cells for row in body if row.line in data_lines]
        if not self.sample:
            raise InputError("found no rows of numbers below the header")

        self.titles: list[str] = []
        self._subheaders: list[list[str]] = []
        skipped = []
        for row in rows:
            if row.line >= self._first_line:
                break
            self.titles.append(" ".join(row.cells))
            if row is not header:
                skipped.append(row)
            if header and row.line > header.line:
                self._subheaders.append(row.cells)
        if skipped:
            self.note(f"skipped {_describe(skipped)} above the data")

    def _find_first_line(self, body: list[TableRow]) -> int:
        for row in body:
            if self.has_header and headers.is_subheader(row.cells, self.kinds):
                continue
            if not self.has_header and len(row.cells) < self._usual_width:
                continue  # a title, or a serial log that began in mid-line
            return row.line
        return 0

    def _name_columns(self) -> list[str]:
        used = max(map(count_filled, self.sample))
        if self._header is None:
            return [""] * used
        names = [" ".join(cell.split()) for cell in self._header]
        # numpy.savetxt writes the header as a comment.
        if names[0] == "#":
            if self.delimiter == " " and count_filled(names) > used:
                del names[0]
        elif names[0].startswith("#"):
            names[0] = names[0].lstrip("# ")

        if count_filled(names) == used - 1 and self._has_row_names():
            names.insert(0, "")
        elif len(names) < used and _count_values(self.kinds[len(names) :]):
            raise InputError(
                f"the header names {len(names)} columns, but the rows have {used}; "
                "name them all, and quote any number that holds a comma"
            )
        width = max(used, count_filled(names))
        return _padded(names, width)[:width]

    def _has_row_names(self) -> bool:
        """R leaves the column of row names out of the header."""
        first_cells = self.column(0)
        if self.kinds[0] is Kind.TEXT:
            return len(set(first_cells)) == len(first_cells) and self.kinds[-1] in VALUES
        if not all(map(_ROW_NUMBER.fullmatch, first_cells)):
            return False
        # With whole numbers only, the extra cell could be the second half of 0,5.
        if self.delimiter == "," and all("".join(cells).isdecimal() for cells in self.sample):
            return False
        return all(earlier < later for earlier, later in pairwise(map(float, first_cells)))

    # Streaming the rows.

    def _is_plainly_data(self, cells: list[str]) -> bool:
        """A quick look, which spares nearly every row the closer one of `_accept`."""
        if len(cells) != self._usual_width or len(cells) < len(self.names):
            return False
        column = self._value_columns[0]
        value = cells[column]
        if value[:1] not in _FIGURES or value[-1] not in _FIGURES or cells == self._header:
            return False
        return column == 0 or cells[0].lower() not in self._summaries

    def _accept(self, row: TableRow) -> bool:
        """Whether the row is data. If not, this keeps account of it."""
        if not count_filled(row.cells):
            return False
        if row.cells == self._header:
            self.repeated_headers.add(row.line)
            return False
        if self._is_remark(row.cells):
            self.note(f"skipped {_describe([row])}")
            return False
        fault = self._find_fault(row.cells)
        if fault is None:
            return True
        self.footer.append(OddRow(row, fault))
        if len(self.footer) > MAX_FOOTER:
            raise self._error_at_footer()
        return False

    def _is_remark(self, cells: list[str]) -> bool:
        """A comment, or a logger's banner: text by itself, where a row would have several cells."""
        if self.kinds[0] in VALUES and _COMMENT.match(cells[0].strip()):
            return True
        texts = list(filter(str.strip, cells))
        if len(texts) != 1 or len(self.names) == 1 or cells[0] in self._first_cells:
            return False
        return " " in texts[0].strip() and kind_of(texts[0]) is Kind.TEXT

    def _find_fault(self, cells: list[str]) -> str | None:
        first = cells[0].strip()
        is_summary = first.lower() in self._summaries
        if is_summary or (self.kinds[0] in VALUES and kind_of(first) is Kind.TEXT):
            return f"{first[:40]!r} is not a value"
        filled = count_filled(cells)
        if len(cells) <= self._value_columns[-1] or filled > len(self.names):
            return f"expected {len(self.names)} cells, found {filled}"
        if filled == 1 and self.kinds[0] is Kind.TEXT and cells[0] not in self._first_cells:
            return f"{first[:40]!r} has no values"
        return None

    def _check_footer(self) -> None:
        rows = [odd.row for odd in self.footer]
        # One row of data may be cut off; two mean that the table changed its shape.
        if _count_values([kind_of(row.cells[0]) for row in rows]) > 1:
            raise self._error_at_footer()
        if rows:
            self.note(f"skipped {_describe(rows)} at the end")

    def _error_at_footer(self) -> LocatedError:
        row, fault = self.footer[0]
        if self.may_be_a_log:
            fault += f". If this is a log: {exports.KNOWN_FORMS}"
        return error_at(self.path, row.line, fault)


def _padded(cells: list[str], width: int) -> list[str]:
    return cells + [""] * (width - len(cells))


def _count_values(kinds: list[Kind]) -> int:
    return len(kinds) - kinds.count(Kind.TEXT) - kinds.count(Kind.EMPTY)


def _prevailing(column: tuple[Kind, ...]) -> Kind:
    """The commonest kind, apart from empty cells. Values win a tie with text."""
    counts = Counter(column)
    del counts[Kind.EMPTY]
    return max(counts, key=lambda kind: (counts[kind], kind in VALUES), default=Kind.EMPTY)


def _describe(rows: list[TableRow]) -> str:
    text = " ".join(rows[0].cells).strip()
    description = f"line {rows[0].line} ({text[:40]!r})"
    if len(rows) > 1:
        description += f" and {len(rows) - 1} more"
    return description
