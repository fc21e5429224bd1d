"""Frigate, which retains each camera's switches.

Its entities are patterns, because nothing on the broker names a zone until somebody walks into it.
"""

import re
from collections.abc import Iterator

from unflapd.tools.inspect.entity import BINARY_SENSOR, Entity
from unflapd.tools.inspect.listening import Heard

HARDWARE = "frigate"
_SWITCH = re.compile(r"(.+)/([^/]+)/(?:detect|recordings|snapshots)/state")
_FIRE_ALARM = "audio/fire_alarm"


def describe(heard: Heard) -> Iterator[Entity]:
    prefixes = set()
    for _, (prefix, _) in heard.matching(_SWITCH):
        if f"{prefix}/available" in heard.messages:
            prefixes.add(prefix)
    if heard.matching(re.compile(r"frigate/.+")):
        prefixes.add("frigate")
    for prefix in sorted(prefixes):
        heard.claim(re.compile(rf"{re.escape(prefix)}/.*"))
        site = f"{prefix.replace('/', '-')}-" if len(prefixes) > 1 else ""
        for subject in _subjects(heard, prefix):
            yield _entity(prefix, site, subject)


def _subjects(heard: Heard, prefix: str) -> list[str]:
    """The ends of the topics on which a camera says what it detects."""
    start = re.escape(prefix)
    subjects = {"person", "motion"}
    for topic, (subject,) in heard.matching(re.compile(rf"{start}/[^/]+/([^/]+)")):
        if heard.last(topic).isdigit():  # a count
            subjects.add(subject)
    for _, (subject,) in heard.matching(re.compile(rf"{start}/[^/]+/([^/]+)/snapshot")):
        subjects.add(subject)
    for topic, _ in heard.matching(re.compile(rf"{start}/[^/]+/audio/state")):
        if heard.last(topic) == b"ON":
            subjects.add(_FIRE_ALARM)
    return sorted(subjects - {"all"})


def _entity(prefix: str, site: str, subject: str) -> Entity:
    name = subject.removeprefix("audio/")
    stream = "audio" if subject == _FIRE_ALARM else "detect"
    entity = Entity(
        topic=f"{prefix}/{{camera}}/{subject}",
        # A zone has no status, and neither has a camera in an older Frigate.
        availability=[f"{prefix}/available", f"{prefix}/{{camera}}/status/{stream}"],
        domain=BINARY_SENSOR,
        name=name,
        device="Frigate",
        origin="frigate",
        hardware={HARDWARE},
    )
    region = f"{site}{{camera}}-{name}"
    if subject == _FIRE_ALARM:
        entity.device_class = "smoke"
        entity.hint("region", region, "one for each camera that hears a fire alarm")
    elif subject == "motion":
        entity.device_class = "motion"
        entity.hint("region", region, "one for each camera")
        entity.hint("on_after", "35s", "Frigate holds motion for 30 s, so this is 5 s")
        entity.hint("off_after", "30s")
    else:
        entity.device_class = "occupancy"
        entity.hint("region", region, "one for each camera and zone")
        entity.hint("on_after", "2s", "not for a detection of a few frames")
        entity.hint("off_after", "30s", "bridges a lost track")
    if subject == "person":  # events mix the objects of all cameras, so none is a state
        entity.instead_of = f"{prefix}/events"
    return entity
