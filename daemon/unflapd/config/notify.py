"""The `[[notify]]` table: where notifications go, and about what."""

import math
import re
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from string import Formatter
from typing import Annotated, Literal

import msgspec

from unflap import InputError
from unflap.scorers.base import IDLE
from unflapd.config.duration import Duration
from unflapd.config.hours import Hours
from unflapd.config.table import Positive, Secret, Table

PLACEHOLDERS = (
    "headline", "name", "region", "state", "previous", "reason", "lasted", "time", "id", "episode",
)  # fmt: skip


class Notify(Table, frozen=True, kw_only=True, dict=True):
    kind: Literal["apprise", "alertmanager"] = "apprise"
    url: Secret | None = None
    url_file: Path | None = None
    url_env: str | None = None
    # What it hears about.
    regions: Annotated[tuple[str, ...], msgspec.Meta(min_length=1)] = ("*",)
    states: tuple[str, ...] | None = None
    offline_after: Duration = Duration.parse("never")
    # When.
    between: str | None = None
    repeat: Duration = Duration.parse("never")
    # What it is sent.
    title: str = "{headline}"
    message: str | None = None
    picture: bool = True
    burst: Positive = 10
    summary_every: Duration = Duration.parse("30s")

    def __post_init__(self) -> None:
        self._check_url()
        if self.summary_every == math.inf:
            raise InputError("summary_every must be a duration; for no summaries, raise burst")
        if self.states == () and self.offline_after == math.inf:
            raise InputError("with no states and no offline_after, nothing would be sent")
        if self.repeat != math.inf:
            self._check_repeat()
        if self.between is not None:
            Hours.parse(self.between)
        _check_template("title", self.title)
        _check_template("message", self.message or "")

    def _check_url(self) -> None:
        if [self.url, self.url_file, self.url_env].count(None) != 2:
            raise InputError("each [[notify]] needs exactly one of url, url_file and url_env")
        # These two are quoted in errors, so a url that was put there by mistake must stop here.
        if self.url_env is not None and not re.fullmatch(r"\w+", self.url_env):
            raise InputError("url_env must be the name of an environment variable")
        if self.url_file and any(part.endswith(":") for part in self.url_file.parts[1:]):
            raise InputError("url_file must be the path of a file that holds the url")

    def _check_repeat(self) -> None:
        if self.kind == "alertmanager":
            raise InputError("repeat has no effect on Alertmanager; set repeat_interval there")
        if self.states is not None and set(self.states) <= {IDLE}:
            raise InputError("repeat reminds while a region is active, which `states` leaves out")

    @cached_property
    def hours(self) -> Hours | None:
        return None if self.between is None else Hours.parse(self.between)

    def is_in_hours(self, time: float) -> bool:
        return self.hours is None or self.hours.opened(time) is not None

    def wants(self, state: str) -> bool:
        return self.states is None or state in self.states

    def covers(self, region: str) -> bool:
        if region in self._names:
            return True
        return any(matches(pattern, region) for pattern in self._wildcards)

    @cached_property
    def _names(self) -> frozenset[str]:
        """A set, as `regions` may list thousands."""
        return frozenset(self.regions)

    @cached_property
    def _wildcards(self) -> list[str]:
        return [pattern for pattern in self.regions if "*" in pattern]


def matches(pattern: str, region: str) -> bool:
    """Only `*` is special, so that a name with brackets matches itself."""
    return fnmatchcase(region, re.sub(r"[\[?]", r"[\g<0>]", pattern))


def _check_template(key: str, template: str) -> None:
    try:
        parts = list(Formatter().parse(template))
    except ValueError:
        raise InputError(f"{key} has an unmatched brace; write {{{{ or }}}} for one") from None
    for _, name, layout, conversion in parts:
        if name is not None and (name not in PLACEHOLDERS or layout or conversion):
            valid = ", ".join(f"{{{placeholder}}}" for placeholder in PLACEHOLDERS)
            raise InputError(f"{key} has the unknown placeholder {{{name}}}; it may use {valid}")
