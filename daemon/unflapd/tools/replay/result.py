"""All that a replay found out. The terminal, `--json` and `--html` each show this one thing."""

import math
import statistics
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from unflapd.engine import Alert, Rejected
from unflapd.replay.differences import Difference, by_region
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
        """None in the history, whose truth is mostly what was published: see `corrections`."""
        errors = []
        if not self.coverage:
            for review in self.reviews.values():
                errors += review.errors
        return errors

    @cached_property
    def corrections(self) -> list[tuple[CorrectedSpan, bool]]:
        """Each with whether the replay mends it."""
        tracks = dict.fromkeys(sequence.track for sequence in self.comparison.sequences)
        corrections = []
        for track in tracks:
            corrections += track.mended()
        return corrections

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


def correction_document(span: CorrectedSpan, is_mended: bool) -> Document:
    return {
        "region": span.region,
        "kind": span.kind,
        "start": timestamp(span.start),
        "end": timestamp(span.end) if span.end < math.inf else None,
        "state": span.state,
        "mended": is_mended,
    }


def _region_document(review: Review) -> Document:
    place = timestamp if review.by_time else int
    errors = []
    for kind, _, start, end, reason in review.errors:
        errors.append({"kind": kind, "start": place(start), "end": place(end), "reason": reason})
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

    figures: Document = {}
    for kind in ("missed", "false", "early", "unended"):
        figures[kind] = kinds[kind] if is_labelled else None
    for edge, delays in (("start", starts), ("end", ends)):
        figures[f"{edge}_delay"] = _spread([delay.frames for delay in delays])
        figures[f"{edge}_delay_s"] = _spread([delay.seconds for delay in delays])
    figures["mean_delay_s"] = figures["max_delay_s"] = None
    if waits:
        figures["mean_delay_s"] = round(statistics.fmean(waits), 3)
        figures["max_delay_s"] = round(max(waits), 3)
    return figures


def _spread(delays: Sequence[float | None]) -> Document | None:
    measured = [delay for delay in delays if delay is not None]
    if not measured:
        return None
    return {
        "median": round(statistics.median(measured), 3),
        "mean": round(statistics.fmean(measured), 3),
        "max": max(measured),
    }


def _coverage_document(coverage: Coverage) -> Document:
    return {
        "start": timestamp(coverage.start),
        "end": timestamp(coverage.end),
        "seconds": round(coverage.seconds, 3),
        "asked": float(coverage.asked) if coverage.asked < math.inf else None,
    }


def difference_document(difference: Difference) -> Document:
    def brief(alert: Alert) -> Document:
        return {
            "region": alert.region,
            "state": alert.state,
            "frame": alert.frame,
            "time": timestamp(alert.time),
            "decided": timestamp(alert.decided),
            "reason": alert.reason,
        }

    return {
        "come": [brief(alert) for alert in difference.come],
        "go": [brief(alert) for alert in difference.go],
        "move": [{"before": brief(old), "after": brief(new)} for old, new in difference.move],
        "same": difference.same,
    }
