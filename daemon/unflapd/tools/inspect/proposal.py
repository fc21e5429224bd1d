"""From what was heard to the entities that are worth a source, and the reasons for the rest.

A description is trusted before a guess. Over a whole broker a guess is kept only if it is sure,
since a region that nobody wanted is worse than a line that says what was left out.
"""

import contextlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path

from unflap import InputError
from unflap.model import BUILT_IN
from unflapd.config import Config, Source, load_config, topics
from unflapd.config.schema import OWN_TOPICS
from unflapd.config.source import UNTRAINED
from unflapd.payloads import Reader, says_online
from unflapd.payloads.messages import Refusal
from unflapd.tools.inspect import advice, guessing, kinds, makes, names
from unflapd.tools.inspect.draft import SCORE, Draft, make_source
from unflapd.tools.inspect.entity import FRAMES, GUESS, Category, Entity, SourceSettings
from unflapd.tools.inspect.forms import READ_SETTINGS
from unflapd.tools.inspect.guessing import TopicFinding
from unflapd.tools.inspect.house import offer_house
from unflapd.tools.inspect.listening import EVERYTHING, Heard
from unflapd.tools.inspect.makes import home_assistant, rtl_433
from unflapd.tools.inspect.makes.home_assistant import Inventory
from unflapd.tools.inspect.rooms import assign_regions
from unflapd.tools.inspect.twins import without_twins

MAX_SOURCES = 2000
MAX_GUESSES = 2000
_UNKNOWN = "cannot tell what it is; `unflap inspect TOPIC` shows what it holds"
_BRACES = "a topic with braces, which a config would take for a pattern"
_CONTROL_WORDS = "set cmd cmnd command light lamp switch relay"


@dataclass
class Proposal:
    regions: dict[str, list[Draft]] = field(default_factory=dict)
    left_out: list[Draft] = field(default_factory=list)
    findings: list[TopicFinding] = field(
        default_factory=list
    )  # for the topics that were asked about
    warnings: list[str] = field(default_factory=list)
    not_new: int = 0  # entities that the config has, or was offered before

    @property
    def drafts(self) -> list[Draft]:
        return list(chain.from_iterable(self.regions.values()))


def chosen_settings(settings: list[str]) -> SourceSettings:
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
    chosen: SourceSettings,
    prefix: str,
    existing: Sequence[Source] = (),
    offered: Collection[str] = (),
    inventory: Inventory | None = None,
) -> Proposal:
    """Regions for the topics that match `pattern`, or for the whole broker and the `inventory`.

    `chosen` settings stand whatever is found. What the `existing` sources read is not proposed
    again, and nor is an entity whose key was `offered` before.
    """
    proposal = Proposal(warnings=sorted(heard.warnings))
    described = makes.describe(heard, inventory)
    for entity in described:
        if _is_ours(entity.topic, prefix):
            entity.category = Category.OWN
    if pattern is None:
        entities = list(rtl_433.join_receivers([*described, *_sure_guesses(heard, prefix)]))
        drafts = _decided(entities, chosen)
    elif inventory and pattern in inventory.states:
        entity = home_assistant.describe_requested(inventory, pattern, chosen)
        drafts = [kinds.decide(entity, chosen)]
    else:
        drafts = _asked_for(heard, pattern, chosen, prefix, described, proposal.findings)

    usable: list[Draft] = []
    for draft in drafts:
        if not draft.left_out and len(usable) == MAX_SOURCES:
            draft.leave_out(f"more than {MAX_SOURCES:,} sources; inspect a part, with a TOPIC")
        if not draft.left_out:
            _complete(draft, heard, prefix)
        if draft.left_out:
            proposal.left_out.append(draft)
        else:
            usable.append(draft)
    if pattern and _topics_of(drafts) == _topics_of(usable):
        usable = _merged(usable, pattern, prefix)

    proposal.regions = assign_regions(usable, existing, offered, chosen)
    if not chosen:
        proposal.warnings += offer_house(proposal.regions, existing)
    proposal.not_new = len(usable) - len(proposal.drafts)
    return proposal


def _topics_of(drafts: list[Draft]) -> set[str]:
    return {draft.entity.topic for draft in drafts}


def _decided(entities: list[Entity], chosen: SourceSettings) -> list[Draft]:
    drafts = without_twins([kinds.decide(entity, chosen) for entity in entities])
    understood = {draft.entity.device for draft in drafts if draft.kind and not draft.left_out}
    understood.discard("")
    for draft in drafts:
        if not (draft.kind or draft.left_out) and draft.entity.device in understood:
            draft.leave_out(f"an extra of a device, and {kinds.UNCLEAR}")
    return drafts


def _is_ours(topic: str, prefix: str) -> bool:
    if not topic.startswith(prefix):
        return False
    endings = (*OWN_TOPICS, "status/+", "+/command")
    return any(topics.match(f"{prefix}/{ending}", topic) is not None for ending in endings)


def _sure_guesses(heard: Heard, prefix: str) -> Iterator[Entity]:
    """An entity for each topic that nothing describes. It has a fault unless the guess is sure."""
    guesses = 0
    for topic, messages in sorted(heard.messages.items()):
        if topic in heard.claimed or _is_availability(heard, topic):
            continue
        excerpt = f"{topic} {heard.last(topic)[:1000].decode(errors='replace')}"
        entity = Entity(topic=topic, name=excerpt, fault=_UNKNOWN, origin=GUESS)
        if _is_ours(topic, prefix):
            entity.category = Category.OWN
        elif names.mentions(topic, _CONTROL_WORDS) and not topic.endswith("power"):
            entity.domain = "switch"
        elif guesses < MAX_GUESSES and _is_worth_a_guess(TopicFinding(topic, messages), excerpt):
            guesses += 1
            entity = _sure_guess(guessing.examine(topic, messages, {})) or entity
        yield entity


def _is_worth_a_guess(finding: TopicFinding, excerpt: str) -> bool:
    # rtl_433's events mix all devices in range. `online` may be all that a sleeping one shows.
    if finding.topic.endswith(("/events", "/online")):
        return False
    if finding.is_stream or names.kind_named(excerpt):
        return True
    return any(word in names.POWER_WORDS for word in names.words_in(excerpt))


def _sure_guess(finding: TopicFinding) -> Entity | None:
    entity = guessing.guess(finding, {})
    entity.incidental = True
    is_detector = entity.domain == FRAMES or entity.device_class == SCORE
    if entity.doubts or entity.fault or (is_detector and not finding.is_stream):
        return None
    return entity


def _is_availability(heard: Heard, topic: str) -> bool:
    return heard.last(topic).lower() in (b"online", b"offline") or topic.endswith("/availability")


def _asked_for(
    heard: Heard,
    pattern: str,
    chosen: SourceSettings,
    prefix: str,
    described: list[Entity],
    findings: list[TopicFinding],
) -> list[Draft]:
    """The drafts for a pattern. Adds a finding for each topic of theirs that was heard."""
    stand_ins = [entity for entity in described if entity.instead_of == pattern]
    for entity in stand_ins:
        entity.doubts.append(f"{pattern} mixes all objects and cameras, so this reads the counts")
    if stand_ins:
        rule = {key: value for key, value in chosen.items() if key not in READ_SETTINGS}
        return _decided(stand_ins, rule)

    wanted = [_narrowed(entity, pattern) for entity in described if _fits(entity, pattern, chosen)]
    drafts = _decided(wanted, chosen)
    usable = topics.Index[Draft]()
    for draft in drafts:
        if not draft.left_out:
            usable.add(draft.entity.topic, draft)
    is_exact = not topics.has_wildcard(pattern)
    says_how_to_read = not chosen.keys().isdisjoint((*READ_SETTINGS, "model"))
    for topic, messages in sorted(heard.messages.items()):
        if topics.match(pattern, topic) is None:
            continue
        is_accounted_for = topic in heard.claimed or _is_availability(heard, topic)
        if _is_ours(topic, prefix):
            drafts.append(kinds.decide(Entity(topic=topic, category=Category.OWN), {}))
        elif readers := usable.matching(topic):
            findings.append(guessing.examine(topic, messages, readers[0].source_settings))
        elif len(findings) >= MAX_GUESSES:
            drafts.append(Draft(Entity(topic=topic), left_out=f"more than {MAX_GUESSES:,} topics"))
        elif is_exact or says_how_to_read or not is_accounted_for:
            findings.append(guessing.examine(topic, messages, chosen))
            drafts.append(kinds.decide(guessing.guess(findings[-1], chosen), chosen))
    return drafts


def _fits(entity: Entity, pattern: str, chosen: SourceSettings) -> bool:
    """Whether a described entity is what was asked for."""
    if not topics.overlap(pattern, entity.topic) or chosen.keys() & {"select", "dtype", "shape"}:
        return False
    if "field" in chosen:
        return chosen["field"] in entity.paths
    # One threshold cannot be meant for all the measurements in a message.
    is_one_of_several = entity.field_path and kinds.decide(entity, {}).left_out
    return not ("threshold" in chosen and is_one_of_several)


def _narrowed(entity: Entity, pattern: str) -> Entity:
    """Frigate's pattern for every camera becomes the one camera that was named."""
    pairs = zip(entity.topic.split("/"), pattern.split("/"), strict=False)
    levels = {level: asked for level, asked in pairs if not topics.is_wild(asked)}
    entity.topic = topics.fill(entity.topic, levels)
    entity.availability = [topics.fill(topic, levels) for topic in entity.availability]
    if "region" in entity.settings:
        entity.settings["region"] = topics.fill(entity.settings["region"], levels)
    return entity


def _complete(draft: Draft, heard: Heard, prefix: str) -> None:
    """Give it the rest of its settings, or leave it out if `unflap check` would refuse them."""
    entity = draft.entity
    if topics.named_levels(entity.topic) and "region" not in entity.settings:
        draft.leave_out(_BRACES)
        return
    if entity.guessed:
        usual = makes.usual_availability(entity.topic)
        entity.availability = [topic for topic in usual if _was_online(heard, topic)]
    advice.advise(draft)
    try:
        source = _checked(draft, prefix)
        scorer = source.load_model().scorer
        reader = Reader(source, None if source.zones else scorer.shape, scorer.columns)
    except InputError as error:
        draft.leave_out("settings that unflap would refuse", str(error))
        return
    payload = heard.last(entity.topic)
    if entity.guessed or not payload:
        return
    try:
        reader.read(payload)
    except Refusal as refusal:
        if refusal.kind != "field":
            draft.doubts.append(f"its last message does not fit its description: {refusal}")


def _was_online(heard: Heard, topic: str) -> bool:
    """A status that says anything else may not be an availability at all."""
    with contextlib.suppress(Refusal):
        return says_online(heard.last(topic)) or b"offline" in heard.last(topic).lower()
    return False


def _checked(draft: Draft, prefix: str) -> Source:
    """Its source, in a config of its own. Raises InputError as `unflap check` would."""
    settings = draft.source_settings
    if not topics.named_levels(draft.entity.topic):
        settings.setdefault("region", "any")  # it gets its name later
    source = make_source(settings)
    Config(prefix=prefix, sources=(source,))
    return source


def _merged(usable: list[Draft], pattern: str, prefix: str) -> list[Draft]:
    """One source with `{region}`, which also covers devices yet to be heard, if all are alike."""
    if pattern.count("+") == 1 and not topics.named_levels(pattern):
        if not all(draft.entity.guessed for draft in usable):
            return usable  # they have names and rooms of their own
        pattern = pattern.replace("+", topics.REGION)
    if not usable or not topics.named_levels(pattern) or pattern.endswith(EVERYTHING):
        return usable
    if topics.has_wildcard(usable[0].entity.topic):
        return usable
    first, *others = [_generalised(draft, pattern) for draft in usable]
    if any(other.source_settings != first.source_settings for other in others):
        return usable
    try:
        source = _checked(first, prefix)
        for topic in _topics_of(usable):
            topics.check_name(source.regions(topics.capture(pattern, topic) or {})[0])
    except InputError:
        return usable
    return [first]


def _generalised(draft: Draft, pattern: str) -> Draft:
    """With the pattern's names in place of its own levels."""
    captured = topics.capture(pattern, draft.entity.topic) or {}
    level_names = {level: name for name, level in captured.items()}
    availability = []
    for topic in draft.entity.availability:
        levels = [level_names.get(level, level) for level in topic.split("/")]
        availability.append("/".join(levels))
    entity = replace(draft.entity, topic=pattern, device="", name="", availability=availability)
    return replace(draft, entity=entity, twins=[])
