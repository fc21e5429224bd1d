"""Tuned settings as they are written in a `[[source]]`, and the source that they then make."""

import math
from collections.abc import Callable
from typing import Any

from unflapd.config import Source
from unflapd.config.duration import write_duration
from unflapd.config.loading import overridden
from unflapd.tools.train.subject import Subject

_DELAYS = ("on_after", "off_after")


def for_source(settings: dict[str, Any], subject: Subject) -> dict[str, Any]:
    source = subject.source
    pasted = dict(settings)
    if subject.combined:
        pasted = {name: pasted[name] for name in _DELAYS if name in pasted}
    if source.invert and "scale" in pasted:
        pasted["scale"] = -pasted["scale"]
    elif source.invert and "threshold" in pasted:
        pasted.setdefault("invert", False)
    for name in pasted.keys() & _DELAYS:
        pasted[name] = write_duration(pasted[name])
    if pasted.get("hysteresis") == 0 and not source.hysteresis:
        del pasted["hysteresis"]
    own_threshold = getattr(source.load_model().scorer, "threshold", None)
    if "on_after" in pasted and pasted.get("threshold") == own_threshold:
        pasted.pop("threshold", None)
    if subject.marks:
        in_use = _in_use(subject)
        pasted = {name: value for name, value in pasted.items() if value != in_use.get(name)}
    return pasted


def _in_use(subject: Subject) -> dict[str, Any]:
    """The settings that need no line if they stay."""
    source = subject.source
    model = source.load_model()
    in_use = {name: getattr(model.scorer, name, None) for name in ("threshold", "scale")}
    in_use |= {"invert": source.invert, "hysteresis": source.hysteresis}
    if subject.timing is None:
        return in_use | {"penalty": model.penalty, "lag": model.lag}
    # The usual delays hold only while neither is written.
    if all(source.has_time_settings for source in subject.sources):
        for name in _DELAYS:
            if (delay := getattr(subject.timing, name)) is not None:
                in_use[name] = write_duration(delay)
    return in_use


def change_for(subject: Subject, pasted: dict[str, Any]) -> Callable[[Source], Source]:
    """What becomes of each source of the config."""
    return lambda source: applied(source, pasted) if source in subject.sources else source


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
