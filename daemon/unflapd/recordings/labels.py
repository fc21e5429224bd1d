"""Labels as people write them."""

import re

from unflap import InputError
from unflapd.config.topics import check_name
from unflapd.recordings.tables.cells import FLAGS, MISSING

FIRST_LABELS = ("idle", "active")
MAX_LABELS = 1000
UNLABELLED = -1
_NUMBER = re.compile(r"(-?\d{1,18})(?:[.,](\d+))?")


def label_index(written: str, names: list[str]) -> int:
    """The place of a label in `names`, which gains it if it is new."""
    name = written.strip()
    folded = name.casefold()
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
        name = folded = str(whole)
    for index, known in enumerate(names):
        # Single letters keep their case: "a" and "A" are different things to recognise.
        if known == name or (len(name) > 1 and known.casefold() == folded):
            return index
    if len(names) >= MAX_LABELS:
        raise InputError(f"more than {MAX_LABELS} different labels; is that the right column?")
    check_name(name)
    names.append(name)
    return len(names) - 1
