"""A comparison, for a person to read."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import numpy as np
from rich.table import Table

from unflap.arrays import Ints
from unflap.judging.measures import Measures
from unflapd.terminal import printable, show, table
from unflapd.tools.replay.comparison import Compared, Comparison

TITLES = {"independent": "frames alone"}

_SHOWN_SEQUENCES = 5
_SHOWN_FRAMES = 60
_SHOWN_ALERTS = 12
_SYMBOLS = "0123456789abcdefghijklmnopqrstuvwxyz"


def measures_table(rows: dict[str, Measures | None]) -> Table:
    shown = table("", "accuracy", "flips", "episodes", "matched", "event F1")
    for name, each in rows.items():
        if each:
            figures = each.accuracy, each.flips, each.episodes, each.matched, each.event_f1
            shown.add_row(TITLES.get(name, name), *map(_figure, figures))
    return shown


def show_comparison(comparison: Comparison) -> None:
    summary = comparison.summary
    missing = f", {summary['missing']} of them missing" if summary["missing"] else ""
    show(f"{_count(summary['sequences'], 'sequence')}, {summary['frames']} frames{missing}\n")
    show(measures_table(comparison.measures))
    show(
        f"\nDecisions waited {summary['mean_delay']} frames on average and {summary['max_delay']} "
        f"at most; {summary['forced']} were forced."
    )


def show_differences(comparison: Comparison) -> None:
    """Where online differs from offline or, if nowhere, from the frames alone."""
    rival = "offline" if comparison.summary["mismatches"] else "independent"
    differing = [
        each for each in comparison.sequences if (each.online != getattr(each, rival)).any()
    ]
    if differing:
        first = f" (the first {_SHOWN_SEQUENCES})" if len(differing) > _SHOWN_SEQUENCES else ""
        title = TITLES.get(rival, rival)
        show(f"\nOnline differs from {title} in {_count(len(differing), 'sequence')}{first}:")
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
    found = f"{_count(summary['mismatches'], 'mismatch', 'es')} in {summary['frames']} frames"
    if not summary["mismatches"]:
        show(f"\nOnline equals offline: {found}.", style="bold green")
    elif summary["unforced_mismatches"]:
        unforced = f"{summary['unforced_mismatches']} of them not forced"
        show(f"\n{found}, {unforced}. That is a bug: please report it.", style="bold red")
    else:
        lag = summary["sufficient_lag"]
        cure = f"The smallest lag that removes them is {lag}." if lag else "Lower the penalty."
        show(f"\n{found}, all forced: the lag is too short. {cure}", style="bold red")


def show_alerts(alerts: Sequence[dict[str, Any]]) -> None:
    shown = table("region", "state", "frame", "delay", "time", left=2)
    for alert in alerts[:_SHOWN_ALERTS]:
        shown.add_row(*(printable(str(alert[column.header])) for column in shown.columns))  # type: ignore[index]
    first = f", of which the first {_SHOWN_ALERTS}" if len(alerts) > _SHOWN_ALERTS else ""
    show(f"{_count(len(alerts), 'alert')}{first}{':' if alerts else '.'}\n")
    if alerts:
        show(shown)
        show("")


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


def _count(number: int, noun: str, plural: str = "s") -> str:
    return f"{number} {noun}{'' if number == 1 else plural}"
