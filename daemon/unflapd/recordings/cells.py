"""What kind of thing a written value is: a number, a switch, a time, a list or text."""

import re
import unicodedata
from enum import Enum, auto

from unflapd.payloads.words import MISSING, SWITCHES
from unflapd.recordings.times import is_time

MINUS = "\N{MINUS SIGN}"
THOUSANDS_SPACE = r"[\s'\N{RIGHT SINGLE QUOTATION MARK}]"  # as in 1 234 and 1'234
UNDEFINED = "undefined"  # as Grafana writes an empty cell
# A spreadsheet saves TRUE and FALSE in its user's language.
FLAGS = (
    SWITCHES
    | dict.fromkeys(("wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar"), True)
    | dict.fromkeys(("falsch", "faux", "falso", "onwaar"), False)
)

# Loose on purpose: a column of "21.5 °C" is then refused by name, not passed over as text.
_NUMERIC = re.compile(
    rf"[-+({MINUS}$€£]{{0,2}}[.,]?\d(?:[\d.,]|{THOUSANDS_SPACE}(?=\d))*(?:e[-+]?\d+)?\D{{0,5}}"
    r"|[-+]?inf|nan",
    re.IGNORECASE,
)
_LIST = re.compile(r"\[[\[\s]*(?:[-+.\d]|nan|null)|(?:\s*-?[\d.]+\s*[,;]){3}", re.IGNORECASE)
_PACKED_TIME = re.compile(r"20\d{12}")  # 20270104090000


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


def name_key(name: str) -> str:
    """What typed spellings of one name share. Single letters keep their case: a is not A."""
    if len(name) == 1:
        return name
    return plain(name).rstrip(".")


def kind_of(cell: str) -> Kind:
    cell = plain(cell)
    if cell.replace(".", "", 1).isdecimal():
        if _PACKED_TIME.fullmatch(cell) and is_time(cell):
            return Kind.TIME
        return Kind.NUMBER
    if cell in FLAGS:
        return Kind.FLAG
    if cell == "nan":
        return Kind.NUMBER
    if cell in MISSING or cell == UNDEFINED:
        return Kind.EMPTY
    if _LIST.match(cell):
        return Kind.LIST
    if is_time(cell.removeprefix("+")):
        return Kind.TIME
    if _NUMERIC.fullmatch(cell):
        return Kind.NUMBER
    return Kind.TEXT
