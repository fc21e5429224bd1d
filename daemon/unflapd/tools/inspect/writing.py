"""A proposal as TOML: a whole config, or an addition to one.

An addition goes after the file's last byte, so whatever its user wrote stays as it was. Every
source is also listed in an `# offered:` comment. That is how a later `--add` knows not to bring
back a source that the user has deleted or rewritten.
"""

import json
import os
import re
import shutil
import tempfile
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import tomlkit
from tomlkit.items import Array

from unflap import InputError
from unflapd.config import Broker, Config, Hass, load_config
from unflapd.config.duration import Duration, write_duration
from unflapd.tools.inspect import kinds, names
from unflapd.tools.inspect.draft import Draft
from unflapd.tools.inspect.entity import Settings, one_line
from unflapd.tools.inspect.proposal import Proposal

_OFFERED = "# offered: "
_MOST_LISTED = 50  # for one reason
_LONGEST_LINE = 600
_HEADER = """\
# Written by `unflap inspect`. Change what you like: `unflap inspect --add FILE` keeps your changes.
# Each region's alerts go to {prefix}/<region>/alert.

prefix = {quoted}
home_assistant = {home_assistant}  # true announces each region to Home Assistant"""


def whole_config(proposal: Proposal, base: Config) -> str:
    """With the broker, Home Assistant and prefix of `base`."""
    header = _HEADER.format(
        prefix=base.prefix, quoted=_toml(base.prefix), home_assistant=_toml(base.home_assistant)
    )
    lines = [header, *_broker_table(base.broker), *_hass_table(base.hass)]
    lines += [*_sources(proposal), *_left_out_comments(proposal), *_offers(proposal)]
    return "\n".join([*lines, ""])


def offered_in(path: Path) -> set[str]:
    """The keys of the entities that were written to a config before."""
    lines = path.read_text("utf-8-sig").split("\n")
    return {line.removeprefix(_OFFERED).strip() for line in lines if line.startswith(_OFFERED)}


def add_to(path: Path, proposal: Proposal, base: Config, keep_default: bool = False) -> None:
    """The file is replaced in one step, and only by a config that loads.

    A config without sources has the default one, which the first that is added would displace.
    """
    text = path.read_bytes().decode()
    newline = "\r\n" if "\r\n" in text else "\n"
    document = tomlkit.parse(text.removeprefix("\ufeff"))
    lines = []
    if "broker" not in document and base.broker != Broker():  # it came from the command line
        lines += _broker_table(base.broker)
    if "hass" not in document:
        lines += _hass_table(base.hass)
    if keep_default and "source" not in document:
        comment = "# The source that applied while there was no other."
        lines += ["", comment, "[[source]]", *_lines({"topic": base.sources[0].topic})]
    if isinstance(listed := document.get("source"), Array):  # source = [{…}] takes no [[source]]
        _extend(listed, proposal.drafts)
        text = re.sub(r"\r?\n", newline, tomlkit.dumps(document))
    else:
        lines += _sources(proposal)
    if not offered_in(path):  # later, the list would only be repeated
        lines += _left_out_comments(proposal)
    if text and not text.endswith("\n"):
        text += newline
    _replace(path, text + newline.join([*lines, *_offers(proposal), ""]))


def _extend(sources: Array, drafts: list[Draft]) -> None:
    for draft in drafts:
        table = tomlkit.value(_toml(draft.source_settings))
        sources.add_line(table, indent="  ", comment=" ".join(_checks(draft)))
    sources.add_line(indent="")


def _replace(path: Path, text: str) -> None:
    target = path.resolve()  # a link stays a link
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".unflap-") as folder:
        draft = Path(folder, target.name)
        with draft.open("wb") as file:
            file.write(text.encode())
            file.flush()
            os.fsync(file.fileno())
        try:
            load_config(draft)
        except InputError as error:
            reason = str(error).removeprefix(f"{draft}: ")
            raise InputError(f"left {path} as it was, since with the additions {reason}") from None
        shutil.copymode(target, draft)
        if hasattr(os, "chown"):
            with suppress(PermissionError):
                os.chown(draft, target.stat().st_uid, target.stat().st_gid)
        draft.replace(target)


def left_out_lines(proposal: Proposal) -> list[str]:
    """What could be an alarm is named, however plain the reason or long the list."""
    by_reason = defaultdict(list)
    for draft in proposal.left_out:
        by_reason[draft.left_out].append(draft)
    lines = []
    for reason, drafts in sorted(by_reason.items()):
        alarms: list[Draft] = []
        others: list[Draft] = []
        for draft in drafts:
            (alarms if kinds.could_be_alarm(draft.entity) else others).append(draft)
        listed = alarms if reason in kinds.TOO_PLAIN_TO_LIST else alarms + others[:_MOST_LISTED]
        lines.append(f"Left out, {reason}: {len(drafts):,}")
        lines += [f"  {_described(draft)}" for draft in listed]
        if 0 < len(listed) < len(drafts):
            lines.append(f"  and {len(drafts) - len(listed):,} more")
    return lines


def _left_out_comments(proposal: Proposal) -> list[str]:
    comments = [f"# {one_line(line)}" for line in left_out_lines(proposal)]
    return ["", *comments] if comments else []


def _described(draft: Draft) -> str:
    entity = draft.entity
    text = entity.key
    if entity.name and not entity.guessed and not names.includes(text, draft.title):
        text += f" ({draft.title})"
    if draft.detail:
        text += f": {' '.join(draft.detail.split())}"
    return text[:_LONGEST_LINE]


def _sources(proposal: Proposal) -> list[str]:
    lines = []
    for members in proposal.regions.values():
        for number, draft in enumerate(members, 1):
            comments = _checks(draft)
            if len(members) > 1:
                place = f"{number} of {len(members)}"
                comments.insert(0, f"{draft.title}: sensor {place}. Any of them turns it on.")
            lines += ["", *(f"# {one_line(comment)}" for comment in comments), "[[source]]"]
            lines += _lines(draft.source_settings, draft.reasons)
    return lines


def _checks(draft: Draft) -> list[str]:
    return [one_line(f"Check: {doubt}.") for doubt in draft.doubts]


def _offers(proposal: Proposal) -> list[str]:
    offers = [_OFFERED + draft.entity.key for draft in proposal.drafts]
    return ["", "# --add will not offer these again:", *offers] if offers else []


def _hass_table(hass: Hass | None) -> list[str]:
    if hass is None:
        return []
    return ["", "[hass]", *_connection_lines(hass, Hass(url=hass.url))]


def _broker_table(broker: Broker) -> list[str]:
    # Not the client id: two daemons that share one knock each other off the broker.
    return ["", "[broker]", *_connection_lines(broker, Broker(client_id=broker.client_id))]


def _connection_lines(table: Broker | Hass, usual: Broker | Hass) -> list[str]:
    """Its url, and whatever else is not as usual."""
    given = msgspec.structs.asdict(table)
    unusual = {key: value for key, value in given.items() if value != getattr(usual, key)}
    return _lines({"url": table.url} | unusual)


def _lines(settings: Settings, reasons: dict[str, str] | None = None) -> list[str]:
    lines = []
    for key, value in settings.items():
        reason = (reasons or {}).get(key)
        lines.append(f"{key} = {_toml(value)}" + (f"  # {one_line(reason)}" if reason else ""))
    return lines


def _toml(value: Any) -> str:
    """tomlkit would write an escape character as `\\e`, which Python's own reader refuses."""
    if isinstance(value, Duration):
        return _toml(write_duration(value))
    if isinstance(value, Path):
        return _toml(str(value.absolute()))
    if isinstance(value, str):
        quoted = json.dumps(value, ensure_ascii=False)
        return "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in quoted)
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_toml, value))}]"
    if isinstance(value, dict):
        pairs = (f"{_key(key)} = {_toml(item)}" for key, item in value.items())
        return f"{{ {', '.join(pairs)} }}"
    whole = isinstance(value, float) and value.is_integer() and abs(value) < 1e15
    return str(int(value) if whole else value).lower()


def _key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else _toml(key)
