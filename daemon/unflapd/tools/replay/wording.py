"""A replay's result in sentences, which the terminal and the page share."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from unflap.scorers.base import IDLE
from unflapd.config.duration import say_duration
from unflapd.engine import Alert
from unflapd.recordings.times import FIRST_EPOCH
from unflapd.text.phrases import counted
from unflapd.text.times import local_time
from unflapd.tools.replay.comparison import Comparison
from unflapd.tools.replay.result import Baseline, Coverage, Document, Result
from unflapd.tools.replay.tracks import CorrectedSpan


class ListedChange(NamedTuple):
    kind: str  # come, go or move
    alert: Alert  # the baseline's, unless it comes
    detail: str


def headline(result: Result) -> str:
    summary = result.summary
    alerts = counted(summary["alerts"], "alert")
    if result.corrections:
        mended = sum(is_mended for _, is_mended in result.corrections)
        return f"{alerts}; {mended:,} of {counted(len(result.corrections), 'correction')} mended."
    if result.coverage or summary["missed"] is None:
        return f"{alerts}."
    labelled = counted(summary["truth"]["episodes"], "labelled episode")
    return f"{alerts}; {summary['missed']:,} of {labelled} missed, and {summary['false']:,} false."


def is_flawed(result: Result) -> bool:
    has_unmended = not all(is_mended for _, is_mended in result.corrections)
    return has_unmended or bool(result.errors)


def details(result: Result) -> Iterator[str]:
    """What follows the headline."""
    summary = result.summary
    if summary["missed"] is not None and not result.coverage:
        yield from _lateness(summary)
    elif summary["max_delay_s"]:
        mean = say_duration(summary["mean_delay_s"])
        most = say_duration(summary["max_delay_s"])
        yield f"Alerts waited {mean} on average, and {most} at most."
    if summary["rejected"]:
        yield f"It refused {counted(summary['rejected'], 'message')}."
    baseline = result.baseline
    if baseline:
        yield difference(baseline)
        if baseline.result:
            yield f"With {baseline.config}: {headline(baseline.result)}"
    if result.coverage:
        yield _coverage(result.coverage)


def _lateness(summary: Document) -> Iterator[str]:
    for edge in ("start", "end"):
        spread = summary[f"{edge}_delay_s"]
        say: Callable[[float], str] = say_duration
        if not spread:
            spread = summary[f"{edge}_delay"]
            say = frames
        if spread:
            median = say(spread["median"])
            most = say(spread["max"])
            yield f"Alerts came {median} after the {edge} (median), and {most} at most."
    if summary["early"]:
        yield f"{counted(summary['early'], 'episode')} ended too early."
    if summary["unended"]:
        yield f"{counted(summary['unended'], 'episode')} never ended."


def frames(number: float) -> str:
    """Unlike `counted`, it takes a fraction, as a median may be."""
    if number == 1:
        return "1 frame"
    return f"{number:,g} frames"


def rows(comparison: Comparison) -> str:
    """How many frames it has, which in a timed region are called readings."""
    return counted(comparison.figures["frames"], "reading" if comparison.timed else "frame")


def difference(baseline: Baseline) -> str:
    come, go, move, same = baseline.difference
    whose = f"of {baseline.config}" if baseline.config else "that were published"
    if not baseline.difference.changes:
        return f"Nothing differs from the {counted(same, 'alert')} {whose}."
    counts = f"{len(come):,} would come, {len(go):,} would go and {len(move):,} would move"
    return f"Against the alerts {whose}, {counts}; {same:,} would stay."


def changes(result: Result) -> list[ListedChange]:
    if not result.baseline:
        return []
    come, go, move, _ = result.baseline.difference
    listed = [ListedChange("come", alert, alert.reason) for alert in come]
    listed += [ListedChange("go", alert, alert.reason) for alert in go]
    for before, after in move:
        listed.append(
            ListedChange("move", before, _shift(before, after, result.has_times(after.region)))
        )
    return sorted(listed, key=lambda change: change.alert.decided)


def _shift(before: Alert, after: Alert, has_times: bool) -> str:
    say: Callable[[float], str] = say_duration
    later = round(after.decided - before.decided, 3)
    redated = after.time - before.time
    if not has_times:
        say = frames
        redated = after.frame - before.frame
        later = redated + after.delay - before.delay
    if not later:
        return f"dated {say(abs(redated))} differently"
    if later > 0:
        return f"{say(later)} later"
    return f"{say(-later)} earlier"


def correction(span: CorrectedSpan) -> str:
    if span.kind == "missed":
        return f"it missed {say_duration(span.end - span.start)} of {span.state}"
    if span.state == IDLE:
        return "the alert was wrong"
    return f"it should have stayed {span.state}"


def _coverage(coverage: Coverage) -> str:
    start, end, seconds, asked = coverage
    covered = say_duration(seconds)
    if asked < math.inf:
        covered += f" of the last {say_duration(asked)}"
    return f"The history covers {covered}, from {local_time(start)} to {local_time(end)}."


def decoder_check(result: Result) -> str:
    summary = result.summary
    outcome = f"{counted(summary['mismatches'], 'mismatch', 'es')} in {rows(result.comparison)}"
    if not summary["mismatches"]:
        return f"Online equals offline: {outcome}. That checks the decoder, not the settings."
    if summary["unforced_mismatches"]:
        unforced = f"{summary['unforced_mismatches']} of them not forced"
        return f"{outcome}, {unforced}. That is a bug: please report it."
    cure = "Lower the penalty."
    if result.sufficient_lag:
        cure = f"The smallest lag that removes them is {result.sufficient_lag}."
    return f"{outcome}, all forced: the lag is too short. {cure}"


def decided(result: Result, alert: Alert) -> str:
    if result.has_times(alert.region):
        return moment(alert.decided)
    return f"frame {alert.frame + alert.delay}"


def moment(time: float) -> str:
    """A date or, in a recording that has none, the time since its start: "13 d 22:15:40.5"."""
    if time > FIRST_EPOCH:
        return local_time(time)
    minutes, seconds = divmod(round(abs(time), 1), 60)
    hours, minutes = divmod(int(minutes), 60)
    days, hours = divmod(hours, 24)
    clock = f"{hours}:{minutes:02}:{seconds:04.1f}".removesuffix(".0")
    if days:
        clock = f"{days} d {clock}"
    if time < 0:
        return f"-{clock}"
    return clock
