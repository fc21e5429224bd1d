import time

from prometheus_client.parser import text_string_to_metric_families

from tests.unflapd.web.served import fetch, serving
from unflapd.config.duration import Delay
from unflapd.notify.target import TargetStatus
from unflapd.payloads.messages import Message, Time
from unflapd.web import metrics


async def test_the_delays_of_a_timed_region_are_counted_in_seconds(tmp_path):
    delays = {"on_after": Delay.parse("20s"), "off_after": Delay.parse("4m")}
    async with serving(tmp_path, **delays) as served:
        began = time.time()
        for second, word in ((0, b"OFF"), (100, b"ON"), (200, b"OFF")):
            served.engine.process([Message("unflap/a/frame", word, began + second, second)])
            served.engine.process([Time(began + second + 20, second + 20)])
        served.engine.process([Time(began + 440, 440)])
        _, text = await fetch(f"{served.url}metrics")
    families = text_string_to_metric_families(text)
    (delay,) = (family for family in families if family.name == "unflap_alert_delay_seconds")
    values = {}
    for sample in delay.samples:
        kind = sample.name.rpartition("_")[2]
        values[sample.labels["change"], sample.labels.get("le", kind)] = round(sample.value, 2)
    assert [values["onset", key] for key in ("10.0", "30.0", "count", "sum")] == [0, 1, 1, 20]
    assert [values["clearing", key] for key in ("120.0", "300.0", "count", "sum")] == [0, 1, 1, 240]


def test_a_failing_target_stands_out():
    well = TargetStatus("well", 0, "", None, 2, 0)
    failing = TargetStatus("failing", 3, "it did not answer", 1.0, 7, 1)
    values = {}
    for family in metrics._target_metrics([well, failing]):
        values[family.samples[0].name] = [sample.value for sample in family.samples]
    assert values == {
        "unflap_notifications_waiting": [0, 3],
        "unflap_notify_target_failing": [0, 1],
        "unflap_notification_failures_total": [2, 7],
        "unflap_notifications_dropped_total": [0, 1],
    }
