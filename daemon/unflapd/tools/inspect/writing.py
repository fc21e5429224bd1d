"""A proposal as TOML: a whole config, or an addition to one.

An addition goes after the file's last byte, so whatever its user wrote stays as it was. Every
source is also listed in an `# offered:` comment. That is how a later `--add` knows not to bring
back a source that the user has deleted or rewritten.
"""

import tomllib
from collections import defaultdict
from pathlib import Path

import msgspec

from unflapd.config import Broker, Config, Hass
from unflapd.config.editing import (
    extend_source_array,
    newline_of,
    rewrite_config,
    write_value,
)
from unflapd.config.loading import BYTE_ORDER_MARK, read_config
from unflapd.tools.inspect import kinds, names
from unflapd.tools.inspect.draft import Draft
from unflapd.tools.inspect.entity import SourceSettings, one_line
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
    """A new config, with the broker, Home Assistant and prefix of `base`."""
    header = _HEADER.format(
        prefix=base.prefix,
        quoted=write_value(base.prefix),
        home_assistant=write_value(base.home_assistant),
    )
    lines = [
        header,
        *_broker_table(base.broker),
        *_hass_table(base.hass),
        *_source_tables(proposal),
        *_left_out_comments(proposal),
        *_offered_comments(proposal),
    ]
    return "\n".join(lines) + "\n"


def offered_in(path: Path) -> set[str]:
    """The keys of the entities that were written to a config before."""
    keys = set()
    for line in read_config(path).removeprefix(BYTE_ORDER_MARK).split("\n"):
        if line.startswith(_OFFERED):
            keys.add(line.removeprefix(_OFFERED).strip())
    return keys


def add_to(path: Path, proposal: Proposal, base: Config, keep_default: bool = False) -> None:
    """Add the proposal's sources to a valid config file.

    A config without sources has the default one, which the first that is added would displace.
    `keep_default` writes that one out too.
    """
    before = read_config(path)
    document = tomllib.loads(before.removeprefix(BYTE_ORDER_MARK))
    lines = []
    if "broker" not in document and base.broker != Broker():  # it came from the command line
        lines += _broker_table(base.broker)
    if "hass" not in document:
        lines += _hass_table(base.hass)
    if keep_default and "source" not in document:
        lines += ["", "# The source that applied while there was no other.", "[[source]]"]
        lines += _assignments({"topic": base.sources[0].topic})

    entries = [(draft.source_settings, " ".join(_checks(draft))) for draft in proposal.drafts]
    text = extend_source_array(before, entries)
    if text is None:
        text = before
        lines += _source_tables(proposal)
    if not offered_in(path):  # later, the list would only be repeated
        lines += _left_out_comments(proposal)
    lines += _offered_comments(proposal)

    newline = newline_of(before)
    if text and not text.endswith("\n"):
        text += newline
    rewrite_config(path, before, text + newline.join([*lines, ""]))


def left_out_lines(proposal: Proposal) -> list[str]:
    """A heading for each reason, with the entities that were left out for it."""
    by_reason = defaultdict(list)
    for draft in proposal.left_out:
        by_reason[draft.left_out].append(draft)
    lines = []
    for reason, drafts in sorted(by_reason.items()):
        listed = _worth_listing(reason, drafts)
        lines.append(f"Left out, {reason}: {len(drafts):,}")
        lines += [f"  {_describe(draft)}" for draft in listed]
        if 0 < len(listed) < len(drafts):
            lines.append(f"  and {len(drafts) - len(listed):,} more")
    return lines


def _worth_listing(reason: str, drafts: list[Draft]) -> list[Draft]:
    """What could be an alarm is named, however plain the reason or long the list."""
    alarms = []
    others = []
    for draft in drafts:
        if kinds.could_be_alarm(draft.entity):
            alarms.append(draft)
        else:
            others.append(draft)
    if reason in kinds.TOO_PLAIN_TO_LIST:
        return alarms
    return alarms + others[:_MOST_LISTED]


def _describe(draft: Draft) -> str:
    entity = draft.entity
    text = entity.key
    if entity.name and not entity.guessed and not names.includes(text, draft.title):
        text += f" ({draft.title})"
    if draft.detail:
        text += f": {' '.join(draft.detail.split())}"
    return text[:_LONGEST_LINE]


def _left_out_comments(proposal: Proposal) -> list[str]:
    if not proposal.left_out:
        return []
    return ["", *map(_comment, left_out_lines(proposal))]


def _offered_comments(proposal: Proposal) -> list[str]:
    if not proposal.regions:
        return []
    offers = [_OFFERED + draft.entity.key for draft in proposal.drafts]
    return ["", "# --add will not offer these again:", *offers]


def _source_tables(proposal: Proposal) -> list[str]:
    lines = []
    for members in proposal.regions.values():
        for number, draft in enumerate(members, 1):
            lines.append("")
            if len(members) > 1:
                place = f"sensor {number} of {len(members)}"
                lines.append(_comment(f"{draft.title}: {place}. Any of them turns it on."))
            lines += map(_comment, _checks(draft))
            lines.append("[[source]]")
            lines += _assignments(draft.source_settings, draft.reasons)
    return lines


def _checks(draft: Draft) -> list[str]:
    return [one_line(f"Check: {doubt}.") for doubt in draft.doubts]


def _hass_table(hass: Hass | None) -> list[str]:
    if hass is None:
        return []
    return ["", "[hass]", *_connection_lines(hass, Hass(url=hass.url))]


def _broker_table(broker: Broker) -> list[str]:
    # Not the client id: two daemons that share one knock each other off the broker.
    return ["", "[broker]", *_connection_lines(broker, Broker(client_id=broker.client_id))]


def _connection_lines(table: Broker | Hass, usual: Broker | Hass) -> list[str]:
    """Its url, and whatever else is not as usual."""
    settings = {"url": table.url}
    for key, value in msgspec.structs.asdict(table).items():
        if value != getattr(usual, key):
            settings[key] = value
    return _assignments(settings)


def _assignments(settings: SourceSettings, reasons: dict[str, str] | None = None) -> list[str]:
    lines = []
    for key, value in settings.items():
        line = f"{key} = {write_value(value)}"
        if reasons and reasons.get(key):
            line += f"  {_comment(reasons[key])}"
        lines.append(line)
    return lines


def _comment(text: str) -> str:
    return f"# {one_line(text)}"
