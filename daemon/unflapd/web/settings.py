"""The settings that the page shows and can change, and what is typed over them."""

import contextlib
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import msgspec

from unflap import InputError
from unflapd.config import Config, Source
from unflapd.config.duration import Delay, Duration, write_duration
from unflapd.config.loading import overridden
from unflapd.config.source import CLASSES, DELAYS
from unflapd.engine import Engine, Feed

# What a form has, by the place of a source in the config.
Typed: TypeAlias = Mapping[int, Mapping[str, Any]]

_DURATIONS = ("on_after", "off_after", "hold_for")
_KEYS = (*_DURATIONS, "hysteresis", "threshold", "penalty", "lag")


class Revision(NamedTuple):
    """A source with other settings."""

    feed: Feed  # as it is now
    source: Source

    @property
    def settings(self) -> dict[str, Any]:
        """Those that differ, as a file writes them. None for one that is no longer set."""
        settings = {}
        for key in _KEYS:
            value = getattr(self.source, key)
            if value != getattr(self.feed.source, key):
                settings[key] = _written(value)
        return settings

    def describe(self) -> str:
        before = shown_settings(self.feed)
        changes = []
        for key, value in self.settings.items():
            if value != before.get(key):
                changes.append(f"{key} from {_in_words(before.get(key))} to {_in_words(value)}")
        return f"{self.feed.input_name(self.source.topic)}: {', '.join(changes)}"


def shown_settings(feed: Feed) -> dict[str, Any]:
    """What can be tried on the history. It keeps no grids, so not how they are scored."""
    source = feed.source
    values: dict[str, Any] = {}
    if feed.counts_frames:
        values["penalty"] = float(feed.model.penalty)
        values["lag"] = feed.model.lag
    else:
        # Where no setting of time is written, the feed has the usual delays.
        holder = source if source.has_time_settings else feed
        for key in ("on_after", "off_after"):
            delay = getattr(holder, key)
            values[key] = None if delay is None else write_duration(delay)
    if feed.is_door or source.house:
        values["hold_for"] = _written(source.hold_for)
    if feed.is_score:
        values["threshold"] = feed.weighing.threshold
    if not feed.counts_frames and source.model != CLASSES:
        values["hysteresis"] = source.hysteresis
    return values


def revise(engine: Engine, typed: Typed) -> list[Revision]:
    """The sources that what was typed would change."""
    revisions = []
    for index, fields in typed.items():
        if index not in range(len(engine.feeds)):
            raise InputError(f"there is no source {index!r}")
        unknown = fields.keys() - set(_KEYS)
        if unknown:
            raise InputError(f"{min(unknown)!r} is none of {', '.join(_KEYS)}")
        feed = engine.feeds[index]
        shown = shown_settings(feed)
        changes = {}
        for key, text in fields.items():
            value = _read(key, text, feed.unit)
            if value != shown.get(key):
                changes[key] = value
        if changes.keys() & DELAYS and not feed.source.has_time_settings:
            # The usual delays hold only while no setting of time is written.
            changes = {key: shown[key] for key in DELAYS if key in shown} | changes
        source = overridden(feed.source, changes)
        if source != feed.source:
            revisions.append(Revision(feed, source))
    return revisions


def revised_config(config: Config, revisions: list[Revision]) -> Config:
    sources = list(config.sources)
    for feed, source in revisions:
        sources[feed.index] = source
    return msgspec.structs.replace(config, sources=tuple(sources))


def _read(key: str, typed: object, unit: str) -> object:
    """Text as the page writes it, such as "3 min 20 s" or "10 W". Left empty, it is not set."""
    if not isinstance(typed, str):
        return typed
    text = typed.strip()
    if not text:
        return None
    if key in _DURATIONS:
        try:
            return write_duration(Delay.parse(text))
        except InputError:
            raise InputError(f'{key} must be a time such as "90 s", found {text!r}') from None
    for number in (int, float):
        with contextlib.suppress(ValueError):
            return number(text.removesuffix(unit))
    raise InputError(f"{key} must be a number, found {text!r}")


def _written(value: object) -> object:
    if isinstance(value, Duration):
        return write_duration(value)
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value


def _in_words(value: object) -> str:
    return "not set" if value is None else str(_written(value))
