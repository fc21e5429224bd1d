"""Wording that alerts, the page and the terminal share."""


def counted(number: int, noun: str, plural: str = "s") -> str:
    """Such as "1 frame" or "1,200 frames". `plural` is the ending."""
    if number == 1:
        return f"1 {noun}"
    return f"{number:,} {noun}{plural}"
