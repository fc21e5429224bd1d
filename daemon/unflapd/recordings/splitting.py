"""Lines into cells."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

import msgspec

from unflap import InputError


class TableRow(msgspec.Struct, gc=False):
    line: int  # counted from 1
    cells: list[str]


Splitter = Callable[[Iterable[str]], Iterator[TableRow]]

_DECLARED = re.compile(r'"?sep=(?P<delimiter>.)"?\s*', re.IGNORECASE)
_LIST = r'\[(?=[\[ ]{0,8}[-\d.])(?:[^\[\]"]++|\[[^\[\]"]*+\])*+\]'  # [1, 2] or [[1, 2], [3, 4]]
_ARDUINO_TIME = re.compile(r"^(\d\d:\d\d:\d\d[.:]\d+) -> ")  # as its serial monitor starts a line
_ENCLOSED = re.compile(rf'"[^"]*"|{_LIST}')
_DECIMAL_COMMA = re.compile(r"(?<!\S)[-+]?\d+,\d+(?:e[-+]?\d+)?(?!\S)", re.IGNORECASE)


def count_filled(cells: list[str]) -> int:
    """How many cells there are, up to the last that is not empty."""
    count = len(cells)
    while count and not cells[count - 1].strip():
        count -= 1
    return count


def find_delimiter(lines: Sequence[str]) -> str:
    """The first that most lines have. Commas come late, since they may be decimal marks."""
    declared = lines and _DECLARED.fullmatch(lines[0])
    if declared:
        return declared["delimiter"]
    lines = list(map(_without_enclosed_text, lines))
    weights = list(map(_weight, lines))

    def most_lines_have(delimiter: str, among: Sequence[str] = lines) -> bool:
        having = 0
        for line, weight in zip(among, weights, strict=True):
            if delimiter in line:
                having += weight
        return 2 * having >= sum(weights) > 0

    for delimiter in "\t;|":
        if most_lines_have(delimiter):
            return delimiter
    if most_lines_have(","):
        without_decimals = [_DECIMAL_COMMA.sub("0", line) for line in lines]
        if most_lines_have(",", without_decimals):
            return ","
        # The rows are like `1,5`. Only a header can say whether that is one column or two.
        header, first_row = _around_first_decimal_comma(lines)
        if "," in header:
            return ","
        if not header and not most_lines_have(" "):
            raise InputError(
                f"{first_row[:40]} could be one number or two; add a first line of column names"
            )
    if most_lines_have(" "):
        return " "
    return ";"  # there is one column, whose commas are decimal marks


def split_rows(lines: Iterable[str], delimiter: str) -> Iterator[TableRow]:
    escaped = re.escape(delimiter)
    unquoted_list = re.compile(rf"(^|{escaped})\s{{0,8}}({_LIST})(?= *(?:{escaped}|$))")

    def as_csv(line: str) -> str:
        if ">" in line:
            line = _ARDUINO_TIME.sub(lambda time: time[1] + delimiter, line)
        if "[" in line and '"' not in line:
            line = unquoted_list.sub(r'\1"\2"', line)
        return line

    reader = csv.reader(map(as_csv, lines), delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            spans_lines = reader.line_num > line
            if spans_lines and any(_holds_rows(cell, delimiter) for cell in cells):
                raise InputError(f"a quotation mark on line {line} is never closed")
            yield TableRow(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"line {line} cannot be split into cells ({error})") from None


def _without_enclosed_text(line: str) -> str:
    """Quoted text and lists become a stand-in, since what they hold separates nothing."""
    line = _ARDUINO_TIME.sub("", line)
    return _ENCLOSED.sub("q0q", line).strip(" \n")


def _weight(line: str) -> int:
    """Lines that are mostly figures outweigh any titles."""
    if not line.strip():
        return 0
    return 1 + sum(map(line.count, "0123456789"))


def _around_first_decimal_comma(lines: Sequence[str]) -> tuple[str, str]:
    """The last line above it that is not empty, and the line that has it."""
    above = ""
    for line in lines:
        if _DECIMAL_COMMA.search(line):
            return above, line
        above = line or above
    return "", lines[0]


def _holds_rows(cell: str, delimiter: str) -> bool:
    """A note or a list may run over several lines, but not hold the rows that follow."""
    if cell.startswith("["):
        return False
    _, _, later_lines = cell.partition("\n")
    escaped = re.escape(delimiter)
    return bool(re.search(rf"\d{escaped}|{escaped}-?\d", later_lines))
