"""The lines of TOML that `tune` offers to paste, with comments on where they go."""

import json
from collections.abc import Sequence

from unflap.judging.tuning import Tuning
from unflap.model import NOMINAL_INTERVAL
from unflapd.config import Source
from unflapd.config.source import FRAME_SETTINGS
from unflapd.tools.train import pasting
from unflapd.tools.train.groups import region_names
from unflapd.tools.train.pasting import Pasted
from unflapd.tools.train.subject import Subject


def lines_for(tuning: Tuning, subject: Subject, pasted: Pasted) -> list[str]:
    lines = []
    if subject.loader.configured:
        lines += _where_to_paste(subject)
    for name, value in pasted.items():
        lines.append(f"{name} = {json.dumps(value)}")
    if "on_after" in pasted:
        lines += _what_to_remove(subject.source, pasted)
        lines += _assumed_rate(tuning)
    return lines


def name_sources(sources: Sequence[Source]) -> str:
    """By the lines that tell them apart in the file."""
    return "; and ".join(map(_name_source, sources))


def _name_source(source: Source) -> str:
    address = "entity" if source.entity else "topic"
    lines = []
    for key in (address, "field", "select", "name"):
        value = getattr(source, key)
        if value:
            lines.append(f"{key} = {json.dumps(value, ensure_ascii=False)}")
    return f"the source with {', '.join(lines)}"


def _where_to_paste(subject: Subject) -> list[str]:
    comments = [f"# In {name_sources(subject.sources)}."]
    tuned_regions = {origin.region for origin in subject.origins}
    others = [track for track in subject.reached_tracks if track.run.region not in tuned_regions]
    if others:
        comments.append(f"# That also changes {region_names(others)}.")
    return comments


def _what_to_remove(source: Source, pasted: Pasted) -> list[str]:
    """Delays take the place of the settings in frames."""
    changed = pasting.applied(source, pasted)
    replaced = []
    for name in (*FRAME_SETTINGS, "scale"):
        if getattr(source, name) is not None and getattr(changed, name) is None:
            replaced.append(name)
    if not replaced:
        return []
    return [f"# Remove {' and '.join(replaced)}."]


def _assumed_rate(tuning: Tuning) -> list[str]:
    if tuning.in_seconds or not (tuning.settings["on_after"] or tuning.settings["off_after"]):
        return []
    rate = f"{1 / NOMINAL_INTERVAL:g} frames a second"
    return [
        f"# The recording has no times, so the delays are for {rate}.",
        "# For a device that sends half as many, double them.",
    ]
