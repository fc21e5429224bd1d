"""Tuned settings as they are written in a `[[source]]`, and the source that they then make."""

import math
from typing import Any

from unflapd.config import Source
from unflapd.config.duration import write_duration
from unflapd.config.loading import overridden
from unflapd.tools.train.subject import Subject

_DELAYS = ("on_after", "off_after")


def for_source(settings: dict[str, Any], subject: Subject) -> dict[str, Any]:
    source = subject.source
    found = dict(settings)
    if subject.combined:
        found = {name: found[name] for name in _DELAYS if name in found}
    if source.invert and "scale" in found:
        found["scale"] = -found["scale"]
    elif source.invert and "threshold" in found:
        found.setdefault("invert", False)
    for name in found.keys() & _DELAYS:
        found[name] = write_duration(found[name])
    if found.get("hysteresis") == 0 and not source.hysteresis:
        del found["hysteresis"]
    own_threshold = getattr(source.load_model().scorer, "threshold", None)
    if "on_after" in found and found.get("threshold") == own_threshold:
        found.pop("threshold", None)
    return found


def applied(source: Source, pasted: dict[str, Any]) -> Source:
    """A delay of "never" gives an input its part in the region, so it stays."""
    changes = {
        name: value
        for name, value in pasted.items()
        if not (name in _DELAYS and getattr(source, name) == math.inf)
    }
    if "reports" in pasted:  # it has counted frames, and its scale was for those
        changes.setdefault("scale", None)
    return overridden(source, changes) if changes else source
