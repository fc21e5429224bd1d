"""Numbers as sketches and scripts print them."""

import math
import re

import numpy as np

from unflap.arrays import Floats
from unflapd.config.limits import MAX_FRAME_VALUES
from unflapd.payloads.messages import Refusal
from unflapd.payloads.refusals import check_limit, quote
from unflapd.payloads.words import MISSING, SWITCHES

MAX_DIGITS = 40  # a longer run is whole numbers with nothing between them
NUMBER = re.compile(r"[-+]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]{1,3})?")

_ROW = re.compile(r"\[([^\[\]]*+)\]")
_ROWS = re.compile(rf"\[\s*+(?:{_ROW.pattern}\s*+,?\s*+)++\]")
_TWO_COMMAS = re.compile(r",[^,;\n]*+,")
_RUN_TOGETHER = re.compile(r"-?\d++(?:\.\d++-?\d*+){2,}+\.?")
_BASE64 = re.compile(r"[A-Za-z0-9+/]{16,}+={0,2}")
_LIST = re.compile(r"\[|[-+.\d][-+.\de]*+[,;\s]")
_WITH_UNIT = re.compile(rf"(?!0x){NUMBER.pattern} ?(?:[^\W\d_]|[°%/]){{1,8}}")
_WORD = re.compile(r"[^\W\d_][\w .-]*")


def is_number(text: str) -> bool:
    return len(text) <= MAX_DIGITS and NUMBER.fullmatch(text) is not None


def read_numbers(text: str) -> Floats:
    """A number, a flat list, or a grid with a row in each line or pair of brackets."""
    if len(text) > MAX_DIGITS and text.isdecimal():
        raise _not_a_number(text)
    if " ..." in text and text.startswith("["):
        raise Refusal("text", "numpy left out values as it printed; send array.tolist() as JSON")
    if ";" in text:
        text = _without_semicolons(text)
    lines = _split_lines(text)
    check_limit(len(lines), MAX_FRAME_VALUES, "lines of text")

    cells: list[str] = []
    widths = []
    for line in lines:
        row = _split_cells(line)
        if row:
            cells += row
            widths.append(len(row))
    check_limit(len(cells), MAX_FRAME_VALUES, "values in a frame")
    try:
        values = np.fromiter(map(float, cells), np.float64, len(cells))
    except ValueError:
        values = np.fromiter(map(read_number, cells), np.float64, len(cells))
    if "_" in text:  # float() reads 1_2 as 12
        raise _not_a_number(next(cell for cell in cells if "_" in cell))

    if len(set(widths)) == 1:
        return values.reshape(len(widths), -1).squeeze()
    if widths and (text.startswith("[") or not _is_one_wrapped_list(widths)):
        raise Refusal("shape", "the rows of the grid differ in length")
    return values


def is_list(text: str) -> bool:
    """Whether text starts like several numbers."""
    return bool(_LIST.match(text))


def read_number(cell: str) -> float:
    word = cell.strip().lower()
    if word in MISSING:
        return math.nan
    if word in SWITCHES:
        return SWITCHES[word]
    try:
        return float(word)
    except ValueError:
        raise _not_a_number(cell.strip()) from None


def _without_semicolons(text: str) -> str:
    """A semicolon ends a row in `1,2,3;4,5,6`, but a number in `1,5;2,5`."""
    if _TWO_COMMAS.search(text):
        return text.replace(";", "\n")
    if "," in text and "." in text:
        raise Refusal("text", f"{quote(text)} mixes ; , and . so that it can be read in two ways")
    return text.replace(",", ".").replace(";", ",")


def _split_lines(text: str) -> list[str]:
    if not text.startswith("["):
        return text.splitlines()
    if _ROWS.fullmatch(text) or _ROW.fullmatch(text):
        return _ROW.findall(text)
    raise Refusal("text", f"the brackets in {quote(text)} do not make a list or a grid")


def _is_one_wrapped_list(widths: list[int]) -> bool:
    """Whether the lines are equally long, apart from a shorter last one."""
    return len(set(widths[:-1])) == 1 and widths[-1] < widths[0]


def _split_cells(line: str) -> list[str]:
    if not line.strip(", \t"):
        return []
    if "," in line:
        return line.rstrip().removesuffix(",").split(",")
    return line.split()


def _not_a_number(cell: str) -> Refusal:
    if cell.isdecimal() or _RUN_TOGETHER.fullmatch(cell):
        why = "is numbers with no separator; have the device print a comma between them"
    elif _BASE64.fullmatch(cell):
        why = 'looks like base64; set encoding = "base64", and dtype and shape unless an image'
    elif _WITH_UNIT.fullmatch(cell):
        why = "is not a plain number; a unit is read only after a single number, not in a list"
    elif _WORD.fullmatch(cell):
        why = (
            "is not a number, ON or OFF; list the words that mean on in the setting `on`, "
            'or give each word a state with model = "classes"'
        )
    else:
        why = "is not a number, ON or OFF; for raw bytes, set dtype and shape"
    return Refusal("text", f"{quote(cell)} {why}")
