"""A replay's result, for the terminal."""

from collections.abc import Sequence
from dataclasses import astuple
from itertools import compress, cycle, islice, zip_longest
from typing import Any

import numpy as np
from rich.table import Table

from unflap.arrays import Ints
from unflap.judging.measures import Measures
from unflapd.text.phrases import counted
from unflapd.text.terminal import printable, show, table
from unflapd.tools.replay import wording
from unflapd.tools.replay.comparison import Compared, Comparison
from unflapd.tools.replay.result import Result

TITLES = {"independent": "frames alone"}

_SHOWN_SEQUENCES = 5
_SHOWN_FRAMES = 60
_SHOWN_ALERTS = 12
_SHOWN_REGIONS = 10
_SHOWN_ERRORS = 12
_SHOWN_CHANGES = 40
_SYMBOLS = "0123456789abcdefghijklmnopqrstuvwxyz"


def measures_table(rows: dict[str, Measures | None]) -> Table:
    figures = {}
    for name, measures in rows.items():
        if measures:
            figures[TITLES.get(name, name)] = astuple(measures)
    return _figures_table("", ("accuracy", "flips", "episodes", "matched", "event F1"), figures)


def _figures_table(corner: str, headers: Sequence[str], rows: dict[str, tuple[Any, ...]]) -> Table:
    """Empty columns are left out: without the truth, most have no figures."""
    is_filled = []
    for column in zip(*rows.values(), strict=True):
        is_filled.append(any(figure is not None for figure in column))
    shown = table(corner, *compress(headers, is_filled))
    for name, figures in rows.items():
        shown.add_row(printable(name), *map(_figure, compress(figures, is_filled)))
    return shown


def show_report(result: Result) -> None:
    """The outcome comes first, and again last, since a long report scrolls the top away."""
    comparison = result.comparison
    summary = result.summary
    _show_headline(result)
    for sentence in wording.details(result):
        show(sentence)
    show("")
    _show_corrections(result)
    _show_errors(result)
    if result.baseline:
        _show_changes(result)
    else:
        show_alerts(result)
    show_comparison(comparison)
    if result.coverage and comparison.measures["truth"]:
        show("\nThe truth here is all that was published, with your corrections.")
    if len(summary["regions"]) > 1:
        show_regions(summary["regions"])
    if result.sweep is not None:
        show_sweep(result.sweep)
    elif summary["mismatches"] or not (comparison.timed or result.baseline):
        _show_differing(comparison)
    show_decoder_check(result)
    _show_headline(result)
    if result.baseline:
        show(wording.difference(result.baseline))


def _show_headline(result: Result) -> None:
    show(wording.headline(result), style="bold red" if wording.is_flawed(result) else "bold")


def show_decoder_check(result: Result) -> None:
    style = "bold red" if result.summary["mismatches"] else None
    show(f"\n{wording.decoder_check(result)}", style=style)


def show_list(headers: Sequence[str], rows: Sequence[Sequence[str]], most: int, rest: str) -> None:
    """`rest` is the option that lists what does not fit."""
    if not rows:
        return
    shown = table(*headers, left=len(headers))
    for row in rows[:most]:
        shown.add_row(*map(printable, row))
    show(shown)
    if len(rows) > most:
        show(f" …and {len(rows) - most:,} more, which {rest} lists.")
    show("")


def show_alerts(result: Result) -> None:
    alerts = result.alerts
    if all(review.by_time for review in result.reviews.values()):
        alerts = sorted(alerts, key=lambda alert: alert.decided)  # frames are decided in batches
    rows = []
    for alert in alerts:
        rows.append((alert.region, alert.state, wording.decided(result, alert), alert.reason))
    show_list(("region", "alert", "decided", "reason"), rows, _SHOWN_ALERTS, "--published")


def _show_errors(result: Result) -> None:
    """Misses come first, or they would be lost among a flapping sensor's false episodes."""
    rows = []
    for error in sorted(result.errors, key=lambda error: error.kind != "missed"):
        start = f"frame {error.start:.0f}"
        if result.has_times(error.region):
            start = wording.moment(error.start)
        rows.append((error.region, error.kind, start, error.reason))
    show_list(("region", "error", "from", ""), rows, _SHOWN_ERRORS, "--json")


def _show_corrections(result: Result) -> None:
    rows = []
    for span, is_mended in result.corrections:
        outcome = "mended" if is_mended else "not mended"
        rows.append((span.region, wording.moment(span.start), wording.correction(span), outcome))
    show_list(("region", "from", "your correction", ""), rows, _SHOWN_CHANGES, "--json")


def _show_changes(result: Result) -> None:
    rows = []
    for kind, alert, detail in wording.changes(result):
        decided = wording.decided(result, alert)
        rows.append((alert.region, alert.state, decided, f"would {kind}", detail))
    show_list(("region", "alert", "decided", "", ""), rows, _SHOWN_CHANGES, "--json")


def show_comparison(comparison: Comparison) -> None:
    figures = comparison.figures
    amount = f"{counted(figures['sequences'], 'sequence')}, {wording.rows(comparison)}"
    if comparison.missing:
        amount += f", {comparison.missing} of them missing"
    show(f"{amount}\n")

    rows = {}
    for verdict, measures in comparison.measures.items():
        if comparison.timed and verdict == "independent":
            verdict = "readings alone"
        rows[verdict] = measures
    show(measures_table(rows))
    if not comparison.timed:
        show(
            f"\nDecisions waited {figures['mean_delay']} frames on average and "
            f"{figures['max_delay']} at most; {figures['forced']} were forced."
        )


def _show_differing(comparison: Comparison) -> None:
    """Where online differs from offline or, if nowhere, from the frames alone."""
    verdict = "offline" if comparison.figures["mismatches"] else "independent"
    differing = []
    for sequence in comparison.sequences:
        if (sequence.online != getattr(sequence, verdict)).any():
            differing.append(sequence)
    if not differing:
        return
    amount = counted(len(differing), "sequence")
    if len(differing) > _SHOWN_SEQUENCES:
        amount += f" (the first {_SHOWN_SEQUENCES})"
    show(f"\nOnline differs from {TITLES.get(verdict, verdict)} in {amount}:")
    symbols = _symbols(comparison.names)
    for sequence in differing[:_SHOWN_SEQUENCES]:
        _show_strips(sequence, getattr(sequence, verdict), symbols)


def _symbols(labels: list[str]) -> list[str]:
    """One character for each label, and last of all one for a frame that has none."""
    if all(len(label) == 1 for label in labels):
        return [*labels, "-"]
    return [*islice(cycle(_SYMBOLS), len(labels)), "-"]


def _show_strips(sequence: Compared, other_path: Ints, symbols: list[str]) -> None:
    differs = sequence.online != other_path
    start = max(0, min(int(differs.argmax()) - _SHOWN_FRAMES // 3, len(differs) - _SHOWN_FRAMES))
    window = slice(start, start + _SHOWN_FRAMES)
    show(f"\n  {printable(sequence.region)}, from frame {sequence.start + start}")
    for name in ("truth", "independent", "offline", "online"):
        labels = getattr(sequence, name)[window]
        if (labels >= 0).any():
            show(f"    {TITLES.get(name, name):<13}{printable(''.join(np.take(symbols, labels)))}")
    show(f"    {'':<13}{''.join(np.where(differs[window], '^', ' '))}".rstrip())


def show_regions(regions: dict[str, dict[str, Any]]) -> None:
    """The worst first or, without the truth, the busiest."""
    ranked = sorted(regions, key=lambda name: _rank(regions[name]))
    rows = {}
    for name in ranked[:_SHOWN_REGIONS]:
        figures = regions[name]
        online = figures["online"]
        rows[name] = (
            figures["alerts"],
            online["accuracy"],
            online["episodes"],
            figures["truth"]["episodes"],
            online["matched"],
            online["event_f1"],
        )
    title = "By region"
    if len(regions) > len(rows):
        which = "busiest" if regions[ranked[0]]["online"]["event_f1"] is None else "worst"
        title += f" (the {which} {len(rows)} of {len(regions)})"
    show(f"\n{title}:\n")
    headers = "alerts", "accuracy", "episodes", "labelled", "matched", "event F1"
    show(_figures_table("region", headers, rows))


def _rank(figures: dict[str, Any]) -> tuple[float, int]:
    event_f1 = figures["online"]["event_f1"]
    if event_f1 is None:
        event_f1 = np.inf
    return event_f1, -figures["alerts"]


def show_sweep(rows: Sequence[dict[str, Any]]) -> None:
    shown = table("penalty", *(f"{row['penalty']:g}" for row in rows))
    for key, title in (("accuracy", "accuracy"), ("flips", "flips"), ("event_f1", "event F1")):
        shown.add_row(title, *(_figure(row[key]) for row in rows))
    shown.add_section()
    for outcomes in zip_longest(*(row["lags"] for row in rows)):
        lag = next(filter(None, outcomes))["lag"]
        shown.add_row(f"lag {lag}", *map(_lag_cell, outcomes))
    show("\nOffline results for each penalty, then mismatches/forced decisions at each lag:\n")
    show(shown)


def _lag_cell(outcome: dict[str, int] | None) -> str:
    if outcome is None:  # a shorter lag already forced nothing
        return ""
    return f"{outcome['mismatches']}/{outcome['forced']}"


def _figure(value: float | None) -> str:
    if value is None:
        return "-"
    if isinstance(value, float):
        return f"{value:.4f}"
    return str(value)
