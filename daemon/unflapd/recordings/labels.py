"""Labels as people write them."""

import re

from unflap import InputError
from unflapd.limits import MAX_NAME_BYTES
from unflapd.recordings.tables.cells import FLAGS, MISSING, plain

FIRST_LABELS = ("idle", "active")
MAX_LABELS = 1000
UNLABELLED = -1
_NUMBER = re.compile(r"(-?\d{1,18})(?:[.,](\d+))?")


def same_name(name: str) -> str:
    """What typed spellings of one name share. Single letters keep their case: a is not A."""
    return name if len(name) == 1 else plain(name).rstrip(".")


def label_index(written: str, names: list[str]) -> int:
    """The place of a label in `names`, which gains it if it is new."""
    name = written.strip()
    folded = plain(name)
    if folded in FLAGS:
        return FLAGS[folded]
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
    if len(name.encode()) > MAX_NAME_BYTES or not name.isprintable():
        raise InputError(f"the label {name[:40]!r} is too long, or holds a control character")
    names.append(name)
    return len(names) - 1
