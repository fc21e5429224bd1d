"""Lines into cells."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from unflap import InputError

Row = tuple[int, list[str]]  # the number of its line, and its cells
Splitter = Callable[[Iterable[str]], Iterator[Row]]

_DECLARED = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)
_LIST = r'\[(?=[\[ ]{0,8}[-\d.])(?:[^\[\]"]++|\[[^\[\]"]*+\])*+\]'
_ARDUINO_TIME = re.compile(r"^(\d\d:\d\d:\d\d[.:]\d+) -> ")  # as its serial monitor starts a line
_ENCLOSED = re.compile(rf'"[^"]*"|{_LIST}')
_DECIMAL_COMMA = re.compile(r"(?<!\S)[-+]?\d+,\d+(?:e[-+]?\d+)?(?!\S)", re.IGNORECASE)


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


def _swallowed(cell: str, delimiter: str) -> bool:
    """A note or a list may run over several lines, but not hold the rows that follow."""
    later = "" if cell.startswith("[") else cell.partition("\n")[2]
    mark = re.escape(delimiter)
    return bool(re.search(rf"\d{mark}|{mark}-?\d", later))
