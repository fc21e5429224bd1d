"""`/metrics`. Everything is read when it is asked for, so decoding pays nothing for it."""

import collections
import heapq
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter

import numpy as np
from prometheus_client import CollectorRegistry, Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily as Counter
from prometheus_client.core import GaugeMetricFamily as Gauge
from prometheus_client.core import HistogramMetricFamily as Histogram
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from unflapd.engine import RegionView, Stats
from unflapd.notify.target import NotifyTarget, TargetStatus
from unflapd.runtime.processor import Status
from unflapd.web.present import GROUPS, Present, group_of

_DELAY_BUCKETS = (0, 1, 2, 4, 8, 16, 32, 64, 256, 1024)
_COUNTERS = {  # by the field of `Stats`
    "frames": ("unflap_frames", "Frames decoded."),
    "missing": ("unflap_missing_frames", "Frames that were no evidence."),
    "duplicates": ("unflap_duplicates", "Frames dropped as repeats."),
    "gaps": ("unflap_gaps", "Times that a region's seq skipped ahead."),
    "alerts": ("unflap_alerts", "Changes of state."),
    "forced": ("unflap_forced_decisions", "Decisions forced by the lag."),
}


class Figures(Collector):
    """One scrape. At most `most_regions` get metrics of their own."""

    def __init__(
        self, present: Present, status: Status, targets: Iterable[NotifyTarget], most_regions: int
    ) -> None:
        self._stats = [engine.stats for engine in present.engines]
        self._regions = list(present.regions())
        self._status = status
        self._targets = targets
        self._most_regions = most_regions

    def encode(self, accept: str) -> tuple[bytes, str]:
        """The body and its content type."""
        registry = CollectorRegistry()
        registry.register(self)
        ProcessCollector(namespace="unflap", registry=registry)
        encode, content_type = choose_encoder(accept)
        return encode(registry), content_type

    def collect(self) -> Iterator[Metric]:
        status = self._status
        yield from _totals(self._stats)
        yield _decision_delays(self._stats)
        yield _alert_delays(self._stats)
        counts = collections.Counter(map(group_of, self._regions))
        regions = Gauge("unflap_regions", "Regions, by how they stand.", labels=["status"])
        for group in GROUPS:
            regions.add_metric([group], counts[group])
        yield regions
        yield Gauge("unflap_outbox_messages", "Messages that await the broker.", status.outbox)
        yield Gauge("unflap_connected", "1 while connected and subscribed.", status.connected)
        yield Gauge("unflap_store_healthy", "1 while the store works.", not status.store_error)
        yield from _target_metrics([target.status() for target in self._targets])
        if self._most_regions:
            yield from _region_metrics(self._regions, self._most_regions)


def _totals(parts: Sequence[Stats]) -> Iterator[Metric]:
    for field, (name, meaning) in _COUNTERS.items():
        yield Counter(name, meaning, sum(getattr(stats, field) for stats in parts))
    counts = collections.Counter[str]()
    for stats in parts:
        counts += stats.refusals
    refusals = Counter("unflap_refusals", "Messages refused.", labels=["reason"])
    for reason, count in sorted(counts.items()):
        refusals.add_metric([reason], count)
    yield refusals


def _decision_delays(parts: Sequence[Stats]) -> Metric:
    delays = np.sum([stats.delays for stats in parts], axis=0)
    within = delays.cumsum()
    buckets = [(f"{bound:.1f}", float(within[bound])) for bound in _DELAY_BUCKETS]
    return Histogram(
        "unflap_decision_delay_frames",
        "How many frames each decision waited, in regions that count frames.",
        buckets=[*buckets, ("+Inf", float(within[-1]))],
        sum_value=float(delays @ np.arange(len(delays))),
    )


def _alert_delays(parts: Sequence[Stats]) -> Metric:
    meaning = "Seconds from the start of a change to its alert."
    histogram = Histogram("unflap_alert_delay_seconds", meaning, labels=["change"])
    onsets = [stats.onsets for stats in parts]
    clearings = [stats.clearings for stats in parts]
    for change, tallies in (("onset", onsets), ("clearing", clearings)):
        buckets = []
        within = 0
        for bound in tallies[0].BOUNDS:
            within += sum(tally.counts[bound] for tally in tallies)
            buckets.append((floatToGoString(bound), within))  # type: ignore[no-untyped-call]
        histogram.add_metric([change], buckets, sum(tally.seconds for tally in tallies))
    return histogram


def _target_metrics(targets: Sequence[TargetStatus]) -> Iterator[Metric]:
    labels = ["target"]
    waiting = Gauge("unflap_notifications_waiting", "Yet to be sent.", labels=labels)
    failing = Gauge("unflap_notify_target_failing", "1 while it fails.", labels=labels)
    failures = Counter("unflap_notification_failures", "Tries that failed.", labels=labels)
    dropped = Counter("unflap_notifications_dropped", "Refused for good.", labels=labels)
    for target in targets:
        waiting.add_metric([target.name], target.waiting)
        failing.add_metric([target.name], bool(target.error))
        failures.add_metric([target.name], target.failures)
        dropped.add_metric([target.name], target.dropped)
    yield from (waiting, failing, failures, dropped)


def _region_metrics(regions: Sequence[RegionView], most: int) -> Iterator[Metric]:
    """The first by name, so that a restart does not change which they are."""
    state = Gauge("unflap_region_state", "1 for the published state.", labels=["region", "state"])
    online = Gauge("unflap_region_online", "1 while an input counts.", labels=["region"])
    since = Gauge("unflap_region_changed_seconds", "When the state began.", labels=["region"])
    frames = Counter("unflap_region_frames", "Frames and readings taken.", labels=["region"])
    for region in heapq.nsmallest(most, regions, key=attrgetter("name")):
        for label in region.labels:
            state.add_metric([region.name, label], region.state == label)
        online.add_metric([region.name], bool(region.online))
        frames.add_metric([region.name], region.frames)
        if region.state is not None:
            since.add_metric([region.name], region.since)
    yield from (state, online, since, frames)
    omitted = max(len(regions) - most, 0)
    yield Gauge("unflap_regions_omitted", "Regions beyond region_metrics.", omitted)
