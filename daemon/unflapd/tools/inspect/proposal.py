"""A config for the topics that were heard."""

import json
from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from unflap import InputError
from unflap.arrays import Floats
from unflapd.config import Broker, Config, Source, load_config, topics
from unflapd.config.duration import Duration
from unflapd.limits import MAX_NAME_BYTES
from unflapd.messages import Message
from unflapd.payloads import Reader
from unflapd.tools.inspect.availability import availability_topic
from unflapd.tools.inspect.forms import Reading, Settings, find_reading
from unflapd.tools.inspect.scoring import Advice, advise

# Topic levels that say nothing about which device this is.
_GENERIC = ("unflap", "zigbee2mqtt", "frigate", "tele", "stat", "sensor", "state", "frame", "data")


@dataclass
class Finding:
    """What was learned about one topic. Without `advice`, `problem` says why."""

    topic: str
    messages: list[Message] = field(repr=False)
    reading: Reading | None = None
    advice: Advice | None = None
    problem: str | None = None

    @property
    def intervals(self) -> Floats:
        return np.diff([message.clock for message in self.messages if not message.retained])


def chosen_settings(settings: list[str]) -> Settings:
    """The values of KEY=VALUE source settings, checked as in any config."""
    keys = [setting.partition("=")[0].strip() for setting in settings]
    source = load_config(settings=["topic=any", "region=any", *settings]).sources[0]
    return {key: getattr(source, key) for key in keys}


def study(pattern: str, heard: list[Message], chosen: Settings, prefix: str) -> list[Finding]:
    """A finding for each topic that matches. `chosen` settings stand whatever is found."""
    by_topic = defaultdict(list)
    for message in heard:
        if topics.match(pattern, message.topic) is not None:
            by_topic[message.topic].append(message)
    findings = [Finding(topic, messages) for topic, messages in sorted(by_topic.items())]
    for finding in findings:
        try:
            Config(prefix=prefix, sources=(Source(topic=finding.topic, region="any"),))
            finding.reading = find_reading([m.payload for m in finding.messages], chosen)
            finding.advice = _advice(finding, finding.reading, chosen)
        except InputError as error:
            finding.problem = str(error)
    return findings


def write_config(pattern: str, findings: list[Finding], heard: list[Message], base: Config) -> str:
    """TOML with the broker and prefix of `base`, and a source for all that can be read."""
    lines = [] if base.prefix == Config().prefix else [*_lines({"prefix": base.prefix}), ""]
    lines += ["[broker]", *_lines(_broker_settings(base.broker))]
    names: set[str] = set()
    for finding in _merged(pattern, findings, heard, base.prefix):
        if finding.advice is None:
            continue
        settings: Settings = {"topic": finding.topic}
        if topics.REGION not in finding.topic:
            name = finding.advice.settings.get("region") or _region_name(finding.topic)
            settings["region"] = _unique(name, names)
        if found := availability_topic(finding.topic, heard):
            settings["availability_topic"] = found
        settings |= {
            key: value
            for key, value in finding.advice.settings.items()
            if key not in ("topic", "region")
        }
        lines += ["", "[[source]]", *_lines(settings, finding.advice.reasons)]
    return "\n".join(lines) + "\n"


def _advice(finding: Finding, reading: Reading, chosen: Settings) -> Advice:
    try:
        advice = advise(reading, finding.topic, finding.intervals)
    except InputError:
        if "model" not in chosen:
            raise
        advice = Advice()
    if chosen.get("model") not in (None, advice.settings.get("model")):
        advice = Advice()
    settings = reading.settings | advice.settings | chosen
    placed: Settings = {"topic": finding.topic, "region": "any"}
    source = Source(**settings | placed)
    scorer = source.load_model().scorer
    if not source.zones:
        reader = Reader(source, scorer.shape, scorer.columns)
        scorer.check(reader.shaped(reading.values[:1]).shape[1:])
    return Advice(settings, {key: why for key, why in advice.reasons.items() if key not in chosen})


def _merged(
    pattern: str, findings: list[Finding], heard: list[Message], prefix: str
) -> list[Finding]:
    """One source with `{region}`, which also covers devices yet to be heard, if all are alike."""
    if pattern.count("+") == 1 and topics.REGION not in pattern and "#" not in pattern:
        pattern = pattern.replace("+", topics.REGION)
    first = findings[0]
    if not first.advice or "region" in first.advice.settings:
        return findings
    if any(finding.advice != first.advice for finding in findings):
        return findings
    try:
        shared = Source(topic=pattern, availability_topic=availability_topic(pattern, heard))
        Config(prefix=prefix, sources=(shared,))
        for finding in findings:
            topics.check_name(topics.match(pattern, finding.topic) or "")
    except InputError:
        return findings
    return [replace(first, topic=pattern)]


def _region_name(topic: str) -> str:
    levels = [level for level in topic.split("/") if level.strip()]
    telling = [level for level in levels if level.lower() not in _GENERIC] or levels or ["device"]
    return "-".join(telling).encode()[: MAX_NAME_BYTES - 10].decode(errors="ignore")


def _unique(name: str, taken: set[str]) -> str:
    numbered = (f"{name}-{number}" for number in range(2, len(taken) + 2))
    free = next(candidate for candidate in (name, *numbered) if candidate not in taken)
    taken.add(free)
    return free


def _broker_settings(broker: Broker) -> Settings:
    # Not the client id: two daemons that share one knock each other off the broker.
    usual = msgspec.structs.asdict(Broker()) | {"url": None, "client_id": broker.client_id}
    given = msgspec.structs.asdict(broker)
    return {key: value for key, value in given.items() if value != usual[key]}


def _lines(settings: Settings, reasons: dict[str, str] | None = None) -> list[str]:
    lines = []
    for key, value in settings.items():
        reason = (reasons or {}).get(key)
        lines.append(f"{key} = {_toml(value)}" + (f"  # {reason}" if reason else ""))
    return lines


def _toml(value: Any) -> str:
    if isinstance(value, Duration):
        return '"never"' if np.isinf(value) else f'"{np.format_float_positional(value, trim="-")}s"'
    if isinstance(value, Path):
        return _toml(str(value.absolute()))
    if isinstance(value, str):
        quoted = json.dumps(value, ensure_ascii=False)
        return "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in quoted)
    if isinstance(value, tuple):
        return f"[{', '.join(map(_toml, value))}]"
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{_toml(k)} = {_toml(v)}' for k, v in value.items())} }}"
    return str(value).lower()
