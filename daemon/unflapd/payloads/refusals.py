"""Words that refusals share."""

from collections.abc import Sequence

from unflapd.payloads.messages import Refusal

MAX_LISTED = 6
_QUOTED_LENGTH = 40


def quote(value: object) -> str:
    """The start of what arrived, safe to show."""
    if isinstance(value, list):
        return "a list"
    if isinstance(value, dict):
        return "an object"
    text = str(value)
    if isinstance(value, bool):
        text = text.lower()  # as JSON spells it
    if len(text) > _QUOTED_LENGTH:
        return f"{text[:_QUOTED_LENGTH]!r}…"
    return repr(text)


def first_few(names: Sequence[str]) -> str:
    if len(names) > MAX_LISTED:
        names = [*names[:MAX_LISTED], "…"]
    return ", ".join(names)


def over_limit(count: int, limit: int, what: str) -> Refusal:
    return Refusal("limit", f"{count:,} {what}; the limit is {limit:,}")


def check_limit(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise over_limit(count, limit, what)
