"""A comparison, for a person to read."""

from collections.abc import Sequence
from dataclasses import astuple
from datetime import datetime
from itertools import compress, zip_longest
from pathlib import Path
from typing import Any

import numpy as np
from rich.table import Table

from unflap.arrays import Ints
from unflap.judging.measures import Measures
from unflap.model import NOMINAL_INTERVAL
from unflapd.config.duration import say_duration
from unflapd.engine import Alert
from unflapd.history.listing import local_time
from unflapd.phrases import counted
from unflapd.recordings.times import FIRST_EPOCH
from unflapd.replay.differences import Difference
from unflapd.runtime.publications import timestamp
from unflapd.terminal import printable, show, table
from unflapd.tools.replay.comparison import Compared, Comparison

TITLES = {"independent": "frames alone"}

_SHOWN_SEQUENCES = 5
_SHOWN_FRAMES = 60
_SHOWN_ALERTS = 12
_SHOWN_REGIONS = 10
_SHOWN_CHANGES = 40
_SYMBOLS = "0123456789abcdefghijklmnopqrstuvwxyz"


def measures_table(rows: dict[str, Measures | None]) -> Table:
    figures = {TITLES.get(name, name): astuple(each) for name, each in rows.items() if each}
    return _figures_table("", ("accuracy", "flips", "episodes", "matched", "event F1"), figures)


def _figures_table(corner: str, headers: Sequence[str], rows: dict[str, tuple[Any, ...]]) -> Table:
    """Without the columns that need labels, if there are none."""
    known = [any(each is not None for each in own) for own in zip(*rows.values(), strict=True)]
    shown = table(corner, *compress(headers, known))
    for name, figures in rows.items():
        shown.add_row(printable(name), *map(_figure, compress(figures, known)))
    return shown


def show_report(
    comparison: Comparison,
    summary: dict[str, Any],
    alerts: Sequence[Alert],
    difference: Difference | None,
    against: Path | None,
) -> None:
    timed = all(sequence.track.has_times for sequence in comparison.sequences) or comparison.timed
    if covered := summary.get("covered"):
        show(f"{describe_coverage(covered)}\n")
    if not comparison.measures["truth"] and difference is None:
        show_alerts(alerts, timed)
    show_comparison(comparison)
    if len(summary["regions"]) > 1:
        show_regions(summary["regions"])
    if "sweep" in summary:
        show_sweep(summary["sweep"])
    elif summary["mismatches"] or not (comparison.timed or difference):
        _show_differing(comparison)
    if difference:
        show_difference(difference, f"of {against}" if against else "that were published", timed)
    show_verdict(summary)


def coverage_document(start: float, end: float, seconds: float, asked: float) -> dict[str, Any]:
    span = {"start": timestamp(start), "end": timestamp(end), "seconds": round(seconds, 3)}
    return span | {"asked": float(asked) if asked < np.inf else None}


def describe_coverage(covered: dict[str, Any]) -> str:
    start, end = (datetime.fromisoformat(covered[key]).timestamp() for key in ("start", "end"))
    asked = f" of the last {say_duration(covered['asked'])}" if covered["asked"] else ""
    seconds = say_duration(covered["seconds"])
    return f"The history covers {seconds}{asked}, from {local_time(start)} to {local_time(end)}."


def show_comparison(comparison: Comparison) -> None:
    figures = comparison.figures
    frames = counted(figures["frames"], "reading" if comparison.timed else "frame")
    missing = f", {comparison.missing} of them missing" if comparison.missing else ""
    show(f"{counted(figures['sequences'], 'sequence')}, {frames}{missing}\n")
    show(measures_table(comparison.measures))
    if not comparison.timed:
        show(
            f"\nDecisions waited {figures['mean_delay']} frames on average and "
            f"{figures['max_delay']} at most; {figures['forced']} were forced."
        )


def _show_differing(comparison: Comparison) -> None:
    """Where online differs from offline or, if nowhere, from the frames alone."""
    rival = "offline" if comparison.figures["mismatches"] else "independent"
    differing = [
        each for each in comparison.sequences if (each.online != getattr(each, rival)).any()
    ]
    if differing:
        first = f" (the first {_SHOWN_SEQUENCES})" if len(differing) > _SHOWN_SEQUENCES else ""
        title = TITLES.get(rival, rival)
        show(f"\nOnline differs from {title} in {counted(len(differing), 'sequence')}{first}:")
    names = comparison.names
    symbols = [
        n if all(len(m) == 1 for m in names) else _SYMBOLS[i % 36] for i, n in enumerate(names)
    ]
    for sequence in differing[:_SHOWN_SEQUENCES]:
        _show_strips(sequence, getattr(sequence, rival), [*symbols, "-"])


def _show_strips(sequence: Compared, rival: Ints, symbols: list[str]) -> None:
    differs = sequence.online != rival
    start = max(0, min(int(differs.argmax()) - _SHOWN_FRAMES // 3, len(differs) - _SHOWN_FRAMES))
    window = slice(start, start + _SHOWN_FRAMES)
    show(f"\n  {printable(sequence.region)}, from frame {sequence.start + start}")
    for name in ("truth", "independent", "offline", "online"):
        labels = getattr(sequence, name)[window]
        if (labels >= 0).any():
            show(f"    {TITLES.get(name, name):<13}{printable(''.join(np.take(symbols, labels)))}")
    show(f"    {'':<13}{''.join(np.where(differs[window], '^', ' '))}".rstrip())


def show_verdict(summary: dict[str, Any]) -> None:
    found = f"{counted(summary['mismatches'], 'mismatch', 'es')} in {summary['frames']} frames"
    if not summary["mismatches"]:
        show(f"\nOnline equals offline: {found}.", style="bold green")
    elif summary["unforced_mismatches"]:
        unforced = f"{summary['unforced_mismatches']} of them not forced"
        show(f"\n{found}, {unforced}. That is a bug: please report it.", style="bold red")
    else:
        lag = summary["sufficient_lag"]
        cure = f"The smallest lag that removes them is {lag}." if lag else "Lower the penalty."
        show(f"\n{found}, all forced: the lag is too short. {cure}", style="bold red")


def show_alerts(alerts: Sequence[Alert], timed: bool) -> None:
    """Unless the recording is `timed`, they are placed by their frames."""
    first = f", of which the first {_SHOWN_ALERTS}" if len(alerts) > _SHOWN_ALERTS else ""
    show(f"{counted(len(alerts), 'alert')}{first}{':' if alerts else '.'}\n")
    if alerts:
        shown = table("region", "state", *(("decided", "reason") if timed else ("frame",)), left=4)
        if timed:  # regions that count frames raise theirs in batches
            alerts = sorted(alerts, key=lambda alert: alert.decided)
        for alert in alerts[:_SHOWN_ALERTS]:
            reason = [alert.reason] if timed else []
            shown.add_row(
                *map(printable, (alert.region, alert.state, _when(alert, timed), *reason))
            )
        show(shown)
        show("")


def _when(alert: Alert, timed: bool) -> str:
    if not timed:
        return str(alert.frame)
    return local_time(alert.decided) if alert.decided > FIRST_EPOCH else f"{alert.decided:.1f} s"


def show_regions(regions: dict[str, dict[str, Any]]) -> None:
    """The worst first, or without labels the busiest."""
    ranked = sorted(regions, key=lambda name: (_rank(regions[name]), -regions[name]["alerts"]))
    rows = {}
    for name in ranked[:_SHOWN_REGIONS]:
        own = regions[name]
        accuracy, _, episodes, matched, f1 = own["online"].values()
        rows[name] = own["alerts"], accuracy, episodes, own["truth"]["episodes"], matched, f1
    which = "busiest" if regions[ranked[0]]["online"]["event_f1"] is None else "worst"
    some = f" (the {which} {len(rows)} of {len(regions)})" * (len(regions) > len(rows))
    show(f"\nBy region{some}:\n")
    headers = "alerts", "accuracy", "episodes", "labelled", "matched", "event F1"
    show(_figures_table("region", headers, rows))


def _rank(figures: dict[str, Any]) -> float:
    f1: float | None = figures["online"]["event_f1"]
    return 2.0 if f1 is None else f1


def show_difference(difference: Difference, rival: str, timed: bool) -> None:
    come, go, move, same = difference
    if not difference.changes:
        show(f"\nNothing differs from the {counted(same, 'alert')} {rival}.")
        return
    counts = f"{len(come)} would come, {len(go)} would go and {len(move)} would move"
    show(f"\nAgainst the alerts {rival}, {counts}; {same} would stay.\n")
    rows = [(alert, "comes", alert.reason) for alert in come]
    rows += [(alert, "goes", alert.reason) for alert in go]
    rows += [(before, "moves", _shift(before, after, timed)) for before, after in move]
    rows.sort(key=lambda row: row[0].decided)
    shown = table("region", "state", "decided" if timed else "frame", "", "", left=5)
    for alert, change, detail in rows[:_SHOWN_CHANGES]:
        cells = alert.region, alert.state, _when(alert, timed), change, detail
        shown.add_row(*map(printable, cells))
    show(shown)
    if len(rows) > _SHOWN_CHANGES:
        show(f"…and {len(rows) - _SHOWN_CHANGES} more, which --json lists.")


def _shift(before: Alert, after: Alert, timed: bool) -> str:
    later = after.decided - before.decided
    if abs(later) < 0.001:
        return f"dated {say_duration(abs(after.time - before.time))} differently"
    amount = say_duration(abs(later))
    if not timed:
        amount = counted(round(abs(later) / NOMINAL_INTERVAL), "frame")
    return f"{amount} {'later' if later > 0 else 'earlier'}"


def difference_document(difference: Difference) -> dict[str, Any]:
    def brief(alert: Alert) -> dict[str, Any]:
        times = {"time": timestamp(alert.time), "decided": timestamp(alert.decided)}
        what = {"region": alert.region, "state": alert.state, "frame": alert.frame}
        return what | times | {"reason": alert.reason}

    return {
        "come": [brief(alert) for alert in difference.come],
        "go": [brief(alert) for alert in difference.go],
        "move": [{"before": brief(old), "after": brief(new)} for old, new in difference.move],
        "same": difference.same,
    }


def show_sweep(rows: Sequence[dict[str, Any]]) -> None:
    shown = table("penalty", *(f"{row['penalty']:g}" for row in rows))
    for key, title in (("accuracy", "accuracy"), ("flips", "flips"), ("event_f1", "event F1")):
        shown.add_row(title, *(_figure(row[key]) for row in rows))
    shown.add_section()
    for outcomes in zip_longest(*(row["lags"] for row in rows)):
        cells = (f"{at['mismatches']}/{at['forced']}" if at else "" for at in outcomes)
        shown.add_row(f"lag {next(filter(None, outcomes))['lag']}", *cells)
    show("\nOffline results for each penalty, then mismatches/forced decisions at each lag:\n")
    show(shown)


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.4f}" if isinstance(value, float) else str(value)
