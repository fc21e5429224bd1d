"""Words that refusals share."""

from unflapd.payloads.messages import Refusal

_QUOTED_LENGTH = 40


def quote(value: object) -> str:
    """The start of what arrived, safe to show."""
    if isinstance(value, list | dict):
        return "a list" if isinstance(value, list) else "an object"
    if isinstance(value, bool):
        value = str(value).lower()  # as JSON spells it
    text = value if isinstance(value, str) else str(value)
    return repr(text[:_QUOTED_LENGTH]) + "…" * (len(text) > _QUOTED_LENGTH)


def check_limit(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise Refusal("limit", f"{count:,} {what}; the limit is {limit:,}")
