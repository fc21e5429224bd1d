"""Numbers in any country's convention: `1234.5`, `1234,5`, `1,234.5`, `1.234,5` and `1 234,5`."""

import math
import re
from collections.abc import Callable, Sequence

import numpy as np

from unflap import InputError
from unflap.arrays import Floats
from unflapd.payloads.words import MISSING
from unflapd.recordings.cells import FLAGS, MINUS, THOUSANDS_SPACE, UNDEFINED, plain


def _number_pattern(decimal_mark: str, thousands_mark: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?:(?:[{thousands_mark}]|{THOUSANDS_SPACE})\d{{3}})+"
    return re.compile(
        rf"[-+]?(?:\d*|{grouped})(?:[{decimal_mark}]\d*)?(?:e[-+]?\d+)?", re.IGNORECASE
    )


_WITH_POINT = _number_pattern(".", ",")
_WITH_COMMA = _number_pattern(",", ".")
_AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2}(?P<mark>[.,])\d{3}")  # 1,234


def is_bare_number(cell: str) -> bool:
    """In any convention, but with no unit. A version such as 2027.1.3 is none."""
    text = plain(cell).replace(MINUS, "-")
    return text == "nan" or bool(_WITH_POINT.fullmatch(text) or _WITH_COMMA.fullmatch(text))


class Numbers:
    """Reads one file's numbers. Those that can be read only one way say what 1,234 means."""

    def __init__(self, delimiter: str, note: Callable[[str], None]) -> None:
        self._delimiter = delimiter
        self._note = note
        self._decimal_marks: set[str] = set()  # those seen so far

    def learn(self, cells: Sequence[str]) -> None:
        text = "\n".join(cells)
        for mark in {".", ","} - self._decimal_marks:
            if mark not in text:
                continue
            if any(mark in cell and _certain_decimal_mark(cell) == mark for cell in cells):
                self._decimal_marks.add(mark)

    def read_all(self, cells: Sequence[str]) -> Floats:
        self.learn(cells)
        try:
            return self._read_ungrouped(cells)
        except ValueError:
            return np.fromiter(map(self.read, cells), np.float64)

    def read(self, cell: str) -> float:
        text = plain(cell).replace(MINUS, "-")
        if text in MISSING or text == UNDEFINED:
            return math.nan
        if text in FLAGS:
            return FLAGS[text]

        decimal_mark = self._decimal_mark_for(text)
        if decimal_mark:
            text = re.sub(f"[^-+e\\d{decimal_mark}]", "", text).replace(",", ".")
        elif _WITH_POINT.fullmatch(text):
            text = re.sub(THOUSANDS_SPACE, "", text)
        try:
            return float(text)
        except ValueError:
            raise InputError(f"{cell.strip()[:40]!r} is not a plain number") from None

    def _read_ungrouped(self, cells: Sequence[str]) -> Floats:
        """Most columns need only `float`. Raises ValueError if any cell needs more than that."""
        if self._decimal_marks != {"."}:
            text = "\0".join(cells)
            if "." in text:
                raise ValueError("the point may mark thousands")
            if self._decimal_marks == {","}:
                return _floats(text.replace(",", ".").split("\0")).reshape(len(cells))
        return _floats(cells)

    def _decimal_mark_for(self, text: str) -> str | None:
        ambiguous = _AMBIGUOUS.fullmatch(text)
        if not ambiguous:
            return _certain_decimal_mark(text)
        if len(self._decimal_marks) == 1:
            return next(iter(self._decimal_marks))

        mark = ambiguous["mark"]
        # Semicolons between the cells are there to leave the comma free for decimals.
        has_semicolons = self._delimiter == ";"
        if not self._decimal_marks:
            if mark == "." and has_semicolons:
                self._note("read the point in numbers like 1.234 as a decimal point")
            if mark == "." or has_semicolons:
                return mark
        raise InputError(
            f"{text} could be {text.replace(mark, '')} or {text.replace(mark, '.')}; "
            "save the numbers with decimal points and no thousands separators"
        )


def _floats(cells: Sequence[str]) -> Floats:
    try:
        return np.fromiter(map(float, cells), np.float64)
    except ValueError:
        # A few missing readings should not slow down the rest.
        cells = ["nan" if cell in MISSING else cell for cell in cells]
        return np.fromiter(map(float, cells), np.float64)


def _certain_decimal_mark(cell: str) -> str | None:
    """None if the cell is a number in both conventions, or in neither."""
    fits_point = _WITH_POINT.fullmatch(cell.strip())
    fits_comma = _WITH_COMMA.fullmatch(cell.strip())
    if fits_point and not fits_comma:
        return "."
    if fits_comma and not fits_point:
        return ","
    return None
