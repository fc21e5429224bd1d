"""What a written value holds: a number in any convention, a switch, a time, or a label."""

import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from enum import Enum, auto

import numpy as np

from unflap import InputError
from unflap.arrays import Floats
from unflapd.config.limits import MAX_NAME_BYTES
from unflapd.payloads.words import MISSING, SWITCHES
from unflapd.recordings.times import is_time

_MINUS = "\N{MINUS SIGN}"
_GAP = r"[\s'\N{RIGHT SINGLE QUOTATION MARK}]"
# Loose on purpose: a column of "21.5 °C" is then refused by name, not passed over as text.
_NUMERIC = re.compile(
    rf"(?:[-+({_MINUS}$€£]{{0,2}}[.,]?\d(?:[\d.,]|{_GAP}(?=\d))*(?:e[-+]?\d+)?\D{{0,5}}|[-+]?inf|nan)",
    re.IGNORECASE,
)
_LIST = re.compile(r"\[[\[\s]*(?:[-+.\d]|nan|null)|(?:\s*-?[\d.]+\s*[,;]){3}", re.IGNORECASE)
_PACKED_TIME = re.compile(r"20\d{12}")  # 20270104090000
_EITHER = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")  # 1,234
_WRITTEN = {
    mark: re.compile(
        rf"[-+]?(?:\d*|[1-9]\d{{0,2}}(?:(?:[{group}]|{_GAP})\d{{3}})+)(?:[{mark}]\d*)?(?:e[-+]?\d+)?",
        re.IGNORECASE,
    )
    for mark, group in (".,", ",.")
}
# A spreadsheet saves TRUE and FALSE in its user's language.
FLAGS = (
    SWITCHES
    | dict.fromkeys(("wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar"), True)
    | dict.fromkeys(("falsch", "faux", "falso", "onwaar"), False)
)
UNDEFINED = "undefined"  # as Grafana writes an empty cell
FIRST_LABELS = ("idle", "active")
_UNSAFE = ("Cc", "Cs", "Zl", "Zp")  # control characters and line breaks
MAX_LABELS = 1000
UNLABELLED = -1
_NUMBER = re.compile(r"(-?\d{1,18})(?:[.,](\d+))?")


class Kind(Enum):
    EMPTY = auto()
    TEXT = auto()
    NUMBER = auto()
    FLAG = auto()
    TIME = auto()
    LIST = auto()


VALUES = (Kind.NUMBER, Kind.FLAG, Kind.TIME, Kind.LIST)


def plain(text: str) -> str:
    """One spelling for texts that differ only in case, width or how an accent is stored."""
    return unicodedata.normalize("NFKC", text).strip().casefold()


def kind_of(cell: str) -> Kind:
    cell = plain(cell)
    if cell.replace(".", "", 1).isdecimal():
        return Kind.TIME if _PACKED_TIME.fullmatch(cell) and is_time(cell) else Kind.NUMBER
    if cell in FLAGS:
        return Kind.FLAG
    if cell in MISSING or cell == UNDEFINED:
        return Kind.NUMBER if cell == "nan" else Kind.EMPTY
    if _LIST.match(cell):
        return Kind.LIST
    if is_time(cell.removeprefix("+")):
        return Kind.TIME
    return Kind.NUMBER if _NUMERIC.fullmatch(cell) else Kind.TEXT


def is_bare_number(cell: str) -> bool:
    """In any convention, but with no unit. A version such as 2027.1.3 is none."""
    text = plain(cell).replace(_MINUS, "-")
    return text == "nan" or any(written.fullmatch(text) for written in _WRITTEN.values())


class Numbers:
    """Reads one file's numbers. Those that can be read only one way say what 1,234 means."""

    def __init__(self, delimiter: str, note: Callable[[str], None]) -> None:
        self._delimiter = delimiter
        self._note = note
        self._marks: set[str] = set()  # the decimal marks seen so far

    def learn(self, cells: Sequence[str]) -> None:
        text = "\n".join(cells)
        for mark in {".", ","} - self._marks:
            if mark in text and any(
                self._only_mark(cell) == mark for cell in cells if mark in cell
            ):
                self._marks.add(mark)

    def read_all(self, cells: Sequence[str]) -> Floats:
        self.learn(cells)
        with suppress(ValueError):
            if self._marks == {"."} or "." not in (text := "\0".join(cells)):
                dotted = text.replace(",", ".").split("\0") if self._marks == {","} else cells
                return np.fromiter(map(float, dotted), np.float64).reshape(len(cells))
        return np.fromiter(map(self.read, cells), np.float64)

    def read(self, cell: str) -> float:
        text = plain(cell).replace(_MINUS, "-")
        if text in MISSING or text == UNDEFINED:
            return math.nan
        if text in FLAGS:
            return FLAGS[text]
        either = _EITHER.fullmatch(text)
        if mark := self._settle(text, either[1]) if either else self._only_mark(text):
            text = re.sub(f"[^-+e\\d{mark}]", "", text).replace(",", ".")
        elif _WRITTEN["."].fullmatch(text):
            text = re.sub(_GAP, "", text)
        try:
            return float(text)
        except ValueError:
            raise InputError(f"{cell.strip()[:40]!r} is not a plain number") from None

    @staticmethod
    def _only_mark(cell: str) -> str | None:
        marks = [mark for mark, written in _WRITTEN.items() if written.fullmatch(cell.strip())]
        return marks[0] if len(marks) == 1 else None

    def _settle(self, text: str, found: str) -> str:
        if len(self._marks) == 1:
            return next(iter(self._marks))
        if found == "." and not self._marks and self._delimiter != ";":
            return found
        if found == "," and self._delimiter == ";" and "." not in self._marks:
            return found  # semicolons are there to leave the comma free for this
        if found == "." and not self._marks:
            self._note("read the point in numbers like 1.234 as a decimal point")
            return found
        raise InputError(
            f"{text} could be {text.replace(found, '')} or {text.replace(found, '.')}; "
            "save the numbers with decimal points and no thousands separators"
        )


def same_name(name: str) -> str:
    """What typed spellings of one name share. Single letters keep their case: a is not A."""
    return name if len(name) == 1 else plain(name).rstrip(".")


def is_class(written: str) -> bool:
    """Whether a `label` is a word such as `person`, which says nothing of idle or active."""
    return kind_of(written) is Kind.TEXT and plain(written) not in FIRST_LABELS


def label_index(written: str, names: list[str]) -> int:
    """The place of a label in `names`, which gains it if it is new."""
    name = written.strip()
    folded = plain(name)
    if folded in FLAGS:
        return int(FLAGS[folded])
    # "none" is missing as a value, but a fair name for a class.
    if folded in MISSING and folded != "none":
        return UNLABELLED
    if number := _NUMBER.fullmatch(name):
        if number[2] and number[2].strip("0"):
            raise InputError(f"a label must be a name or a whole number, found {name}")
        whole = int(number[1])
        if whole < len(FIRST_LABELS):
            return max(whole, UNLABELLED)
        name = str(whole)
    for index, known in enumerate(names):
        if same_name(known) == same_name(name):
            return index
    if len(names) >= MAX_LABELS:
        raise InputError(f"more than {MAX_LABELS} different labels; is that the right column?")
    if len(name.encode()) > MAX_NAME_BYTES or any(unicodedata.category(c) in _UNSAFE for c in name):
        raise InputError(f"the label {name[:40]!r} is too long, or holds a control character")
    names.append(name)
    return len(names) - 1
