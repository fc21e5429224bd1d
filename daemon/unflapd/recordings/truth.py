"""A recording's truth: the label that each frame is known to have."""

import re
import unicodedata

from unflap import InputError
from unflapd.config.limits import MAX_NAME_BYTES
from unflapd.payloads.words import MISSING
from unflapd.recordings.cells import FLAGS, Kind, kind_of, name_key, plain

ACTIVE = "active"
FIRST_LABELS = ("idle", ACTIVE)
MAX_LABELS = 1000
UNLABELLED = -1

_NUMBER = re.compile(r"(?P<whole>-?\d{1,18})(?:[.,](?P<decimals>\d+))?")
_CONTROL_CATEGORIES = ("Cc", "Cs", "Zl", "Zp")  # control characters and line breaks


def is_class(written: str) -> bool:
    """Whether a `label` is a word such as `person`, which says nothing of idle or active."""
    return kind_of(written) is Kind.TEXT and plain(written) not in FIRST_LABELS


def label_index(written: str, labels: list[str]) -> int:
    """The place of a label in `labels`, which gains it if it is new."""
    name = written.strip()
    word = plain(name)
    if word in FLAGS:
        return int(FLAGS[word])
    # "none" is missing as a value, but a fair name for a class.
    if word in MISSING and word != "none":
        return UNLABELLED

    number = _NUMBER.fullmatch(name)
    if number:
        if number["decimals"] and number["decimals"].strip("0"):
            raise InputError(f"a label must be a name or a whole number, found {name}")
        whole = int(number["whole"])
        if whole < len(FIRST_LABELS):
            return max(whole, UNLABELLED)
        name = str(whole)

    for index, label in enumerate(labels):
        if name_key(label) == name_key(name):
            return index
    if len(labels) >= MAX_LABELS:
        raise InputError(f"more than {MAX_LABELS} different labels; is that the right column?")
    if len(name.encode()) > MAX_NAME_BYTES or any(map(_is_control, name)):
        raise InputError(f"the label {name[:40]!r} is too long, or holds a control character")
    labels.append(name)
    return len(labels) - 1


def _is_control(character: str) -> bool:
    return unicodedata.category(character) in _CONTROL_CATEGORIES
