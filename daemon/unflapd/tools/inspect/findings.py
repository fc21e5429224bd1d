"""What was found, for a person at a terminal."""

import math
from collections.abc import Sequence

import numpy as np
from rich.console import Console
from rich.table import Table
from rich.text import Text

from unflap.arrays import Floats
from unflapd.text.terminal import table
from unflapd.tools.inspect.entity import SourceSettings, one_line
from unflapd.tools.inspect.forms import Interpretation, summary
from unflapd.tools.inspect.guessing import TopicFinding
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
    if proposal.regions:
        console.print("", _regions_table(proposal), sep="\n")
    warnings = list(proposal.warnings)
    for name, members in proposal.regions.items():
        for draft in members:
            warnings += [f"Check {name}: {doubt}." for doubt in draft.doubts]
    _show_lines(console, warnings, "yellow")
    _show_lines(console, left_out_lines(proposal), "dim")
    console.print()


def _regions_table(proposal: Proposal) -> Table:
    regions = table("Region", "From", "Rule", left=3)
    for name, members in proposal.regions.items():
        for draft in members:
            rule = _list_settings(draft.settings, _RULE)
            cells = name if draft is members[0] else "", draft.entity.key, ", ".join(rule)
            regions.add_row(*(Text(one_line(cell)) for cell in cells))
    return regions


def _list_settings(settings: SourceSettings, keys: Sequence[str]) -> list[str]:
    return [f"{key} {settings[key]}" for key in keys if key in settings]


def _show_lines(console: Console, lines: list[str], style: str) -> None:
    if lines:
        console.print(Text("\n" + "\n".join(map(one_line, lines)), style), soft_wrap=True)


def _show_finding(console: Console, finding: TopicFinding) -> None:
    facts = Table.grid(padding=(0, 2))
    facts.add_column(style="dim")
    facts.add_column(overflow="fold")
    for name, fact in _facts(finding):
        facts.add_row(f"  {name}", Text(one_line(fact)))
    console.print(Text("\n" + one_line(finding.topic), "bold"), facts, sep="\n")
    if finding.interpretation and finding.interpretation.is_grid:
        console.print(_draw(finding.interpretation.values[-1]), soft_wrap=True)


def _facts(finding: TopicFinding) -> list[tuple[str, str]]:
    sizes = sorted({len(message.payload) for message in finding.messages})
    size = f"{sizes[0]:,}"
    if len(sizes) > 1:
        size += f" to {sizes[-1]:,}"
    retained = sum(message.retained for message in finding.messages)
    facts = [
        ("messages", f"{len(finding.messages)} of {size} bytes, {retained} retained"),
        ("rate", _rate(finding.intervals)),
    ]
    if finding.interpretation:
        facts += _facts_of_payloads(finding.interpretation)
    if finding.problem:
        facts.append(("unread", finding.problem))
    return facts


def _facts_of_payloads(interpretation: Interpretation) -> list[tuple[str, str]]:
    form = [interpretation.form, *_list_settings(interpretation.settings, ("field", "dtype"))]
    values = summary(interpretation)
    missing = interpretation.values.size - interpretation.present.size
    if missing:
        values += f", {missing:,} missing"
    facts = [("form", ", ".join(form)), ("values", values)]
    facts += [("or else", alternative) for alternative in interpretation.alternatives]
    refusals = interpretation.refusals
    if refusals:
        facts.append(("refused", f"{len(refusals)}: {refusals[-1]}"))
    return facts


def _rate(intervals: Floats) -> str:
    if not intervals.sum():
        return "too few messages to tell"
    mean = intervals.mean()
    if mean >= 1:
        return f"one every {mean:.3g} s"
    return f"{1 / mean:,.1f} a second"


def _draw(frame: Floats) -> Text:
    """In characters as well as colour, so that it also reads in a log."""
    low = np.nanmin(frame)
    high = np.nanmax(frame)
    step = math.ceil(max(frame.shape) / _MAX_SIDE)
    # In halves, since the difference of two huge values could overflow.
    half_range = high / 2 - low / 2
    fractions = (frame[::step, ::step] / 2 - low / 2) / (half_range or 1)
    picture = Text()
    for row in fractions:
        picture.append("\n  ")
        for fraction in row:
            if math.isnan(fraction):
                picture.append(_MISSING * 2)
            else:
                shade = _SHADES[round(fraction * (len(_SHADES) - 1))]
                picture.append(shade * 2, f"on {_colour(fraction)}")
    picture.append(f"\n  the last frame, from {low:.6g} (blank) to {high:.6g} ({_SHADES[-1]})")
    return picture


def _colour(fraction: float) -> str:
    """From dark blue to yellow."""
    red = int(40 + 215 * fraction)
    green = int(200 * fraction**2)
    blue = int(110 * (1 - fraction))
    return f"rgb({red},{green},{blue})"
