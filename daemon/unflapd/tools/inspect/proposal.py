"""From what was heard to the entities that are worth a source, and the reasons for the rest.

A description is trusted before a guess. Over a whole broker a guess is kept only if it is sure,
since a region that nobody wanted is worse than a line that says what was left out.
"""

import contextlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path

from unflap import InputError
from unflap.model import BUILT_IN
from unflapd.config import Config, Source, load_config, topics
from unflapd.config.schema import OWN_TOPICS
from unflapd.config.source import UNTRAINED
from unflapd.messages import Refusal
from unflapd.payloads import Reader, says_online
from unflapd.tools.inspect import discovery, entities, guessing, makes
from unflapd.tools.inspect.entities import CONTROL, OWN, Entity, Settings, words_in
from unflapd.tools.inspect.forms import READ_SETTINGS
from unflapd.tools.inspect.guessing import Finding
from unflapd.tools.inspect.listening import EVERYTHING, Heard
from unflapd.tools.inspect.rooms import assign_regions

MAX_SOURCES = 2000
MAX_GUESSES = 2000
UNKNOWN = "cannot tell what it is; `unflap inspect TOPIC` shows what it holds"
_BRACES = "a topic with braces, which a config would take for a pattern"

_DESCRIBERS = (
    discovery.home_assistant,
    makes.zigbee2mqtt,
    makes.tasmota,
    makes.shelly,
    makes.frigate,
)
_CONTROL_WORDS = "set get cmd cmnd command light lamp switch relay"


@dataclass
class Proposal:
    regions: dict[str, list[Entity]] = field(default_factory=dict)
    left_out: list[Entity] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)  # for the topics that were asked about
    warnings: list[str] = field(default_factory=list)
    known: int = 0  # entities that the config has, or was offered before


def chosen_settings(settings: list[str]) -> Settings:
    """The values of KEY=VALUE source settings, checked as in any config."""
    keys = [setting.partition("=")[0].strip() for setting in settings]
    if "topic" in keys:
        raise InputError("give the topic as TOPIC, not with --set")
    source = load_config(settings=["topic=any", "region=any", *settings]).sources[0]
    chosen = {key: getattr(source, key) for key in keys}
    if "model" in chosen and source.model not in (*BUILT_IN, *UNTRAINED):
        chosen["model"] = str(Path(source.model).absolute())
    return chosen


def propose(
    heard: Heard,
    pattern: str | None,
    chosen: Settings,
    prefix: str,
    existing: Sequence[Source] = (),
    offered: Collection[str] = (),
) -> Proposal:
    """Regions for the topics that match `pattern`, or for the whole broker.

    `chosen` settings stand whatever is found. What the `existing` sources read is not proposed
    again, and nor is an entity whose key was `offered` before.
    """
    proposal = Proposal(warnings=sorted(heard.warnings))
    described = _described(heard)
    if pattern is None:
        found = described + list(_sure_guesses(heard, prefix))
    else:
        found = _asked_for(heard, pattern, chosen, prefix, described, proposal.findings)
    usable: list[Entity] = []
    for entity in found:
        if not entity.left_out and len(usable) == MAX_SOURCES:
            entity.leave_out(f"more than {MAX_SOURCES:,} sources; inspect a part, with a TOPIC")
        if not entity.left_out:
            _complete(entity, heard, prefix)
        (proposal.left_out if entity.left_out else usable).append(entity)
    if pattern and {entity.topic for entity in found} == {entity.topic for entity in usable}:
        usable = _merged(usable, pattern, prefix)
    proposal.regions = assign_regions(usable, existing, offered, chosen)
    proposal.known = len(usable) - sum(map(len, proposal.regions.values()))
    return proposal


def _described(heard: Heard) -> list[Entity]:
    """zigbee2mqtt may describe an entity twice. The first usable description counts."""
    found = [entity for describe in _DESCRIBERS for entity in describe(heard)]
    understood = {entity.device for entity in found if entity.kind and not entity.left_out}
    usable: dict[str, Entity] = {}
    for entity in found:
        is_unknown = not (entity.kind or entity.left_out or "model" in entity.settings)
        if is_unknown and entity.device and entity.device in understood:
            entity.leave_out("an extra of a device, and cannot tell what it senses")
        if topics.named_levels(entity.topic) and "region" not in entity.settings:
            entity.leave_out(_BRACES)
        if not entity.left_out:
            usable.setdefault(entity.key, entity)
    others: dict[tuple[str, str], Entity] = {}
    for entity in found:
        if entity.left_out and not (entity.settings and entity.key in usable):
            others.setdefault((entity.topic, " ".join(words_in(entity.name))), entity)
    return [*usable.values(), *others.values()]


def _is_own(topic: str, prefix: str) -> bool:
    endings = (*OWN_TOPICS, "status/+", "+/command")
    return topic.startswith(prefix) and any(
        topics.match(f"{prefix}/{ending}", topic) is not None for ending in endings
    )


def _sure_guesses(heard: Heard, prefix: str) -> Iterator[Entity]:
    guesses = count(1)
    for topic, messages in sorted(heard.messages.items()):
        if topic in heard.claimed or _is_availability(heard, topic):
            continue
        start = f"{topic} {heard.last(topic)[:1000].decode(errors='replace')}"
        telling = entities.kind_named(start) or any(map(entities.is_power, words_in(start)))
        if _is_own(topic, prefix):
            yield Entity(topic).leave_out(OWN)
        elif entities.mentions(topic, _CONTROL_WORDS) and not topic.endswith("power"):
            yield Entity(topic).leave_out(CONTROL)
        elif not (telling or Finding(topic, messages).is_stream) or next(guesses) > MAX_GUESSES:
            yield Entity(topic).leave_out(UNKNOWN)
        else:
            finding = guessing.examine(topic, messages, {})
            entity = guessing.guess(finding, {})
            is_detector = entity.kind == entities.SCORE or "model" in entity.settings
            sure = finding.is_stream if is_detector else entity.kind not in ("", entities.LEVEL)
            yield entity if sure and not entity.doubts else Entity(topic).leave_out(UNKNOWN)


def _is_availability(heard: Heard, topic: str) -> bool:
    return heard.last(topic).lower() in (b"online", b"offline") or topic.endswith("/availability")


def _asked_for(
    heard: Heard,
    pattern: str,
    chosen: Settings,
    prefix: str,
    described: list[Entity],
    findings: list[Finding],
) -> list[Entity]:
    """The entities for a pattern. Adds a finding for each topic of theirs that was heard."""
    by_topic = defaultdict(list)
    for entity in described:
        if _is_wanted(entity, pattern, chosen):
            by_topic[entity.topic].append(entity)
    found = [entity for members in by_topic.values() for entity in members]
    exact = not any(map(topics.is_wild, pattern.split("/")))
    own_reading = not chosen.keys().isdisjoint((*READ_SETTINGS, "model"))
    matching = sorted(topic for topic in heard.messages if topics.match(pattern, topic) is not None)
    for topic in matching:
        messages = heard.messages[topic]
        usable = [entity for entity in by_topic[topic] if not entity.left_out]
        if _is_own(topic, prefix):
            found.append(Entity(topic).leave_out(OWN))
        elif usable:
            findings.append(guessing.examine(topic, messages, usable[0].settings))
        elif exact and any(topic == entity.instead_of for entity in found):
            continue
        elif len(findings) >= MAX_GUESSES:
            found.append(Entity(topic).leave_out(f"more than {MAX_GUESSES:,} topics"))
        elif exact or own_reading or not (topic in heard.claimed or _is_availability(heard, topic)):
            findings.append(guessing.examine(topic, messages, chosen))
            found.append(guessing.guess(findings[-1], chosen))
    return found


def _is_wanted(entity: Entity, pattern: str, chosen: Settings) -> bool:
    """Whether a described entity is what was asked for. If so, it is fitted to the request."""
    if pattern == entity.instead_of:
        entity.doubts.append(f"{pattern} mixes all objects and cameras, so this reads the counts")
        entity.settings |= {key: chosen[key] for key in chosen if key not in READ_SETTINGS}
        return True
    if not topics.overlap(pattern, entity.topic):
        return False
    field = entity.settings.get("field")
    if chosen.get("field", field) != field or chosen.keys() & {"select", "dtype", "shape"}:
        return False
    if entity.left_out == entities.MEASUREMENT and "threshold" in chosen:
        entity.left_out = "" if chosen.get("field") == field else entity.left_out
    # Frigate's pattern for every camera becomes the one camera that was named.
    levels = zip(entity.topic.split("/"), pattern.split("/"), strict=False)
    named = {own: asked for own, asked in levels if not topics.is_wild(asked)}
    entity.topic = topics.fill(entity.topic, named)
    if "region" in entity.settings:
        entity.settings["region"] = topics.fill(entity.settings["region"], named)
    entity.settings |= chosen
    return True


def _complete(entity: Entity, heard: Heard, prefix: str) -> None:
    """Give it the rest of its settings, or leave it out if `unflap check` would refuse them."""
    if entity.guessed:
        if topics.named_levels(entity.topic):
            entity.leave_out(_BRACES)
            return
        usual = makes.usual_availability(entity.topic)
        entity.availability = [topic for topic in usual if _was_online(heard, topic)]
    entities.advise(entity)
    try:
        source = _checked(entity, prefix)
        scorer = source.load_model().scorer
        reader = Reader(source, None if source.zones else scorer.shape, scorer.columns)
    except InputError as error:
        entity.leave_out("settings that unflap would refuse", str(error))
        return
    try:
        if not entity.guessed and (payload := heard.last(entity.topic)):
            reader.read(payload)
    except Refusal as refusal:
        if refusal.kind != "field":
            entity.doubts.append(f"its last message does not fit its description: {refusal}")


def _was_online(heard: Heard, topic: str) -> bool:
    """A status that says anything else may not be an availability at all."""
    with contextlib.suppress(Refusal):
        return says_online(heard.last(topic)) or b"offline" in heard.last(topic).lower()
    return False


def _checked(entity: Entity, prefix: str) -> Source:
    unnamed = {} if topics.named_levels(entity.topic) else {"region": "any"}
    source = entities.make_source(unnamed | entity.source_settings)
    Config(prefix=prefix, sources=(source,))
    return source


def _merged(usable: list[Entity], pattern: str, prefix: str) -> list[Entity]:
    """One source with `{region}`, which also covers devices yet to be heard, if all are alike."""
    if pattern.count("+") == 1 and not topics.named_levels(pattern):
        if not all(entity.guessed for entity in usable):
            return usable  # they have names and rooms of their own
        pattern = pattern.replace("+", topics.REGION)
    if not usable or not topics.named_levels(pattern) or pattern.endswith(EVERYTHING):
        return usable
    shared = {tuple(_generalised(entity, pattern)) for entity in usable}
    alike = len(shared) == 1 and all(entity.settings == usable[0].settings for entity in usable)
    if not alike or topics.named_levels(usable[0].topic):
        return usable
    merged = replace(usable[0], topic=pattern, device="", name="", availability=list(min(shared)))
    try:
        source = _checked(merged, prefix)
        for entity in usable:
            topics.check_name(source.regions(topics.capture(pattern, entity.topic) or {})[0])
    except InputError:
        return usable
    return [merged]


def _generalised(entity: Entity, pattern: str) -> Iterator[str]:
    """Its availability topics, with the pattern's names in place of its own levels."""
    names = {level: name for name, level in (topics.capture(pattern, entity.topic) or {}).items()}
    for topic in entity.availability:
        yield "/".join(names.get(level, level) for level in topic.split("/"))
