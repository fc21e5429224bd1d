"""What was found, for a person at a terminal."""

import math

import numpy as np
from rich.console import Console
from rich.table import Table
from rich.text import Text

from unflap.arrays import Floats
from unflapd.text.terminal import table
from unflapd.tools.inspect.entity import one_line
from unflapd.tools.inspect.forms import summary
from unflapd.tools.inspect.guessing import Finding
from unflapd.tools.inspect.proposal import Proposal
from unflapd.tools.inspect.writing import left_out_lines

_SHADES = " .:-=+*#%@"
_MISSING = "?"
_MAX_SIDE = 36
_MAX_FINDINGS = 20
_RULE = ("model", "threshold", "on_after", "off_after")


def show(console: Console, proposal: Proposal) -> None:
    for finding in proposal.findings[:_MAX_FINDINGS]:
        _show_finding(console, finding)
    regions = table("Region", "From", "Rule", left=3)
    for name, members in proposal.regions.items():
        for member in members:
            rule = [f"{key} {member.settings[key]}" for key in _RULE if key in member.settings]
            cells = name if member is members[0] else "", member.entity.key, ", ".join(rule)
            regions.add_row(*(Text(one_line(cell)) for cell in cells))
    if proposal.regions:
        console.print("", regions, sep="\n")
    doubts = [
        f"Check {name}: {doubt}."
        for name, members in proposal.regions.items()
        for member in members
        for doubt in member.doubts
    ]
    for style, lines in ("yellow", proposal.warnings + doubts), ("dim", left_out_lines(proposal)):
        if lines:
            console.print(Text("\n" + "\n".join(map(one_line, lines)), style), soft_wrap=True)
    console.print()


def _show_finding(console: Console, finding: Finding) -> None:
    facts = Table.grid(padding=(0, 2))
    facts.add_column(style="dim")
    facts.add_column(overflow="fold")
    for name, fact in _facts(finding):
        facts.add_row(f"  {name}", Text(one_line(fact)))
    console.print(Text("\n" + one_line(finding.topic), "bold"), facts, sep="\n")
    if finding.reading and len(finding.reading.shape) == 2:
        console.print(_draw(finding.reading.values[-1]), soft_wrap=True)


def _facts(finding: Finding) -> list[tuple[str, str]]:
    sizes = sorted({len(message.payload) for message in finding.messages})
    size = f"{sizes[0]:,}" + (f" to {sizes[-1]:,}" if len(sizes) > 1 else "")
    retained = sum(message.retained for message in finding.messages)
    facts = [
        ("messages", f"{len(finding.messages)} of {size} bytes, {retained} retained"),
        ("rate", _rate(finding.intervals)),
    ]
    if reading := finding.reading:
        how = (
            f"{key} {reading.settings[key]}"
            for key in ("field", "dtype")
            if key in reading.settings
        )
        facts.append(("form", ", ".join([reading.form, *how])))
        missing = reading.values.size - reading.present.size
        facts.append(("values", summary(reading) + (f", {missing:,} missing" if missing else "")))
        facts += [("or else", other) for other in reading.alternatives]
        if reading.refusals:
            facts.append(("refused", f"{len(reading.refusals)}: {reading.refusals[-1]}"))
    if finding.problem:
        facts.append(("unread", finding.problem))
    return facts


def _rate(intervals: Floats) -> str:
    if not intervals.sum():
        return "too few messages to tell"
    mean = intervals.mean()
    return f"one every {mean:.3g} s" if mean >= 1 else f"{1 / mean:,.1f} a second"


def _draw(frame: Floats) -> Text:
    """In characters as well as colour, so that it also reads in a log."""
    low, high = np.nanmin(frame), np.nanmax(frame)
    step = math.ceil(max(frame.shape) / _MAX_SIDE)
    picture = Text()
    for row in (frame[::step, ::step] / 2 - low / 2) / ((high / 2 - low / 2) or 1):
        picture.append("\n  ")
        for level in row:
            if math.isnan(level):
                picture.append(_MISSING * 2)
                continue
            colour = f"rgb({int(40 + 215 * level)},{int(200 * level**2)},{int(110 * (1 - level))})"
            picture.append(_SHADES[round(level * (len(_SHADES) - 1))] * 2, f"on {colour}")
    picture.append(f"\n  the last frame, from {low:.6g} (blank) to {high:.6g} ({_SHADES[-1]})")
    return picture
