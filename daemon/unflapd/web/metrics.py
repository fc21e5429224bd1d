"""`/metrics`. Everything is read when it is asked for, so decoding pays nothing for it."""

from collections.abc import Callable, Iterator

import numpy as np
from prometheus_client import CollectorRegistry, Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily as Counter
from prometheus_client.core import GaugeMetricFamily as Gauge
from prometheus_client.core import HistogramMetricFamily as Histogram
from prometheus_client.registry import Collector

from unflap.arrays import Ints
from unflapd.runtime.processor import Status
from unflapd.web.census import Census
from unflapd.web.status import Shown

_DELAY_BUCKETS = (0, 1, 2, 4, 8, 16, 32, 64, 256, 1024)


def registry(engine: Shown, status: Callable[[], Status]) -> CollectorRegistry:
    made = CollectorRegistry()
    made.register(_Figures(engine, status))
    ProcessCollector(namespace="unflap", registry=made)
    return made


class _Figures(Collector):
    def __init__(self, engine: Shown, status: Callable[[], Status]) -> None:
        self._engine, self._status = engine, status

    def collect(self) -> Iterator[Metric]:
        stats, status = self._engine.stats, self._status()
        yield Counter("unflap_frames", "Frames decoded.", stats.frames)
        yield Counter("unflap_missing_frames", "Frames that were no evidence.", stats.missing)
        yield Counter("unflap_duplicates", "Frames dropped as repeats.", stats.duplicates)
        yield Counter("unflap_gaps", "Times that a region's seq skipped ahead.", stats.gaps)
        yield Counter("unflap_alerts", "Changes of state.", stats.alerts)
        yield Counter("unflap_forced_decisions", "Decisions forced by the lag.", stats.forced)
        refusals = Counter("unflap_refusals", "Messages refused.", labels=["reason"])
        for reason, count in sorted(stats.refusals.items()):
            refusals.add_metric([reason], count)
        yield refusals
        yield _delays(stats.delays)
        regions = Gauge("unflap_regions", "Regions, by how they stand.", labels=["status"])
        for name, members in Census.of(self._engine.regions.values())._asdict().items():
            regions.add_metric([name], len(members))
        yield regions
        yield Gauge("unflap_outbox_messages", "Messages that await the broker.", status.outbox)
        yield Gauge("unflap_connected", "1 while connected and subscribed.", status.connected)
        yield Gauge("unflap_store_healthy", "1 while the store works.", not status.store_error)


def _delays(counts: Ints) -> Metric:
    within = counts.cumsum()
    buckets = [(f"{bound:.1f}", float(within[bound])) for bound in _DELAY_BUCKETS]
    return Histogram(
        "unflap_decision_delay_frames",
        "How many frames each decision waited.",
        buckets=[*buckets, ("+Inf", float(within[-1]))],
        sum_value=float(counts @ np.arange(len(counts))),
    )
