"""Tuned settings as they are written in a `[[source]]`, and the source that they then make.

The library's settings describe a model, into which the source's `invert` has already gone, and
its delays are numbers. What is pasted must give that model again in the source as it stands, and
should have no line that the user does not need.
"""

import math
from collections.abc import Callable
from typing import Any

from unflapd.config import Source
from unflapd.config.duration import write_duration
from unflapd.config.loading import overridden
from unflapd.tools.train.subject import Subject

Pasted = dict[str, Any]  # values as the TOML has them, by their keys

_DELAYS = ("on_after", "off_after")


def for_source(settings: dict[str, Any], subject: Subject) -> Pasted:
    pasted = dict(settings)
    if subject.combined:
        pasted = {name: settings[name] for name in _DELAYS if name in settings}
    for name in _DELAYS:
        if name in pasted:
            pasted[name] = write_duration(pasted[name])
    if subject.source.invert:
        _allow_for_invert(pasted)
    _drop_needless(pasted, subject)
    return pasted


def change_for(subject: Subject, pasted: Pasted) -> Callable[[Source], Source]:
    """What becomes of each source of the config."""

    def change(source: Source) -> Source:
        if source in subject.sources:
            return applied(source, pasted)
        return source

    return change


def applied(source: Source, pasted: Pasted) -> Source:
    """A delay of "never" gives an input its part in the region, so it stays."""
    changes = dict(pasted)
    for name in _DELAYS:
        if getattr(source, name) == math.inf:
            changes.pop(name, None)
    if "reports" in pasted:  # it has counted frames, and its scale was for those
        changes.setdefault("scale", None)
    if not changes:
        return source
    return overridden(source, changes)


def _allow_for_invert(pasted: Pasted) -> None:
    if "scale" in pasted:
        pasted["scale"] = -pasted["scale"]  # the source will turn it round again
    elif "threshold" in pasted:
        pasted.setdefault("invert", False)  # the library names `invert` only where it is true


def _drop_needless(pasted: Pasted, subject: Subject) -> None:
    source = subject.source
    if pasted.get("hysteresis") == 0 and not source.hysteresis:
        del pasted["hysteresis"]
    given_threshold = getattr(source.load_model().scorer, "threshold", None)
    if "on_after" in pasted and pasted.get("threshold") == given_threshold:
        pasted.pop("threshold", None)
    if subject.corrected_spans:  # advice on the history names only what changes
        in_use = _in_use(subject)
        for name, value in list(pasted.items()):
            if value == in_use.get(name):
                del pasted[name]


def _in_use(subject: Subject) -> Pasted:
    """The settings that need no line if they stay."""
    model = subject.source.load_model()
    in_use: Pasted = {
        "threshold": getattr(model.scorer, "threshold", None),
        "scale": getattr(model.scorer, "scale", None),
        "invert": subject.source.invert,
        "hysteresis": subject.source.hysteresis,
    }
    if subject.timing is None:
        return in_use | {"penalty": model.penalty, "lag": model.lag}
    # The usual delays hold only while neither is written.
    if all(source.has_time_settings for source in subject.sources):
        for name in _DELAYS:
            delay = getattr(subject.timing, name)
            if delay is not None:
                in_use[name] = write_duration(delay)
    return in_use
