"""All that a replay found out. The terminal, `--json` and `--html` each show this one thing."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from unflapd.engine import Alert, Rejected
from unflapd.replay.differences import Difference
from unflapd.text.times import timestamp
from unflapd.tools.replay.comparison import Comparison
from unflapd.tools.replay.review import AlertDelay, Finding, Review
from unflapd.tools.replay.tracks import CorrectedSpan

Document = dict[str, Any]


class Baseline(NamedTuple):
    """The alerts that a replay's are compared with."""

    config: str | None  # the file that gave them, or None for those that were published
    alerts: list[Alert]
    difference: Difference
    result: "Result | None" = None  # that file's own, where there are labels to judge it by


class Coverage(NamedTuple):
    """How much of the span that was asked for the history has."""

    start: float
    end: float
    seconds: float
    asked: float


@dataclass
class Result:
    comparison: Comparison
    alerts: list[Alert]
    refusals: list[Rejected] = field(default_factory=list)
    baseline: Baseline | None = None
    coverage: Coverage | None = None  # only of the history
    sufficient_lag: int | None = None
    sweep: list[Document] | None = None

    @cached_property
    def reviews(self) -> dict[str, Review]:
        alerts = by_region(self.alerts)
        regions = self.comparison.regions
        return {name: Review(name, compared, alerts[name]) for name, compared in regions.items()}

    @cached_property
    def errors(self) -> list[Finding]:
        """In the history, the labels are mostly what was published, so only the marks tell."""
        if self.coverage:
            return []
        return [error for review in self.reviews.values() for error in review.errors]

    @cached_property
    def corrections(self) -> list[tuple[CorrectedSpan, bool]]:
        """Each with whether the replay mends it."""
        tracks = dict.fromkeys(sequence.track for sequence in self.comparison.sequences)
        return [pair for track in tracks for pair in track.mended()]

    def has_times(self, region: str) -> bool:
        """One that only the baseline has is taken to be like the others."""
        review = self.reviews.get(region) or next(iter(self.reviews.values()))
        return review.by_time

    @cached_property
    def summary(self) -> Document:
        """What `replay --json` prints."""
        reviews = self.reviews.values()
        summary = self.comparison.figures | _figures(reviews)
        summary["alerts"] = len(self.alerts)
        summary["missing"] = self.comparison.missing
        summary["rejected"] = sum(refusal.count for refusal in self.refusals)
        summary["regions"] = {review.region: _region_document(review) for review in reviews}
        if self.coverage:
            summary["covered"] = _coverage_document(self.coverage)
            summary["corrections"] = [correction_document(*pair) for pair in self.corrections]
        if self.baseline:
            summary["difference"] = difference_document(self.baseline.difference)
        if self.baseline and self.baseline.result:
            summary["against"] = self.baseline.result.summary
        if summary["mismatches"]:
            summary["sufficient_lag"] = self.sufficient_lag
        if self.sweep is not None:
            summary["sweep"] = self.sweep
        return summary


def by_region(alerts: Iterable[Alert]) -> defaultdict[str, list[Alert]]:
    grouped = defaultdict(list)
    for alert in alerts:
        grouped[alert.region].append(alert)
    return grouped


def correction_document(mark: CorrectedSpan, is_mended: bool) -> Document:
    return {
        "region": mark.region,
        "kind": mark.kind,
        "start": timestamp(mark.start),
        "end": timestamp(mark.end) if mark.end < math.inf else None,
        "state": mark.state,
        "mended": is_mended,
    }


def _region_document(review: Review) -> Document:
    def place(value: float) -> str | int:
        return timestamp(value) if review.by_time else int(value)

    errors = [
        {"kind": kind, "start": place(start), "end": place(end), "reason": reason}
        for kind, _, start, end, reason in review.errors
    ]
    counts = {"alerts": len(review.alerts), "errors": errors}
    return review.compared.figures | _figures([review]) | counts


def _figures(reviews: Iterable[Review]) -> Document:
    is_labelled = False
    kinds = Counter[str]()
    starts: list[AlertDelay] = []
    ends: list[AlertDelay] = []
    waits: list[float] = []
    for review in reviews:
        is_labelled |= review.is_labelled
        kinds.update(error.kind for error in review.errors)
        starts += review.start_delays
        ends += review.end_delays
        if review.by_time:
            waits += [max(alert.decided - alert.time, 0.0) for alert in review.alerts]
    counts = {kind: kinds[kind] for kind in ("missed", "false", "early", "unended")}
    return {
        **(counts if is_labelled else dict.fromkeys(counts)),
        "start_delay": _spread([delay.frames for delay in starts]),
        "start_delay_s": _spread([delay.seconds for delay in starts]),
        "end_delay": _spread([delay.frames for delay in ends]),
        "end_delay_s": _spread([delay.seconds for delay in ends]),
        "mean_delay_s": round(statistics.fmean(waits), 3) if waits else None,
        "max_delay_s": round(max(waits), 3) if waits else None,
    }


def _spread(delays: Sequence[float | None]) -> Document | None:
    known = [delay for delay in delays if delay is not None]
    if not known:
        return None
    mean = round(statistics.fmean(known), 3)
    return {"median": round(statistics.median(known), 3), "mean": mean, "max": max(known)}


def _coverage_document(coverage: Coverage) -> Document:
    start, end, seconds, asked = coverage
    span = {"start": timestamp(start), "end": timestamp(end), "seconds": round(seconds, 3)}
    return span | {"asked": float(asked) if asked < math.inf else None}


def difference_document(difference: Difference) -> Document:
    def brief(alert: Alert) -> Document:
        times = {"time": timestamp(alert.time), "decided": timestamp(alert.decided)}
        what = {"region": alert.region, "state": alert.state, "frame": alert.frame}
        return what | times | {"reason": alert.reason}

    return {
        "come": [brief(alert) for alert in difference.come],
        "go": [brief(alert) for alert in difference.go],
        "move": [{"before": brief(old), "after": brief(new)} for old, new in difference.move],
        "same": difference.same,
    }
