"""What waits for a table stays with it, whatever happens to the config around it."""

import hashlib

import msgspec
import pytest
from structlog.testing import capture_logs

from tests.live import until
from tests.ports import free_port
from tests.unflapd.notify.bench import alert, table


def only(hook, *regions):
    return table(hook.url, f"regions = {list(regions)}")


@pytest.mark.parametrize("by_reload", [True, False], ids=["reload", "restart"])
@pytest.mark.parametrize(
    ("after", "told"),
    [
        ([["smoke"]], ["smoke"]),
        ([["smoke"], ["hall"]], ["hall", "smoke"]),
        ([["hall", "smoke"]], ["hall", "smoke"]),
        ([["hall"], ["renamed"]], ["hall", "smoke"]),
    ],
    ids=["removed", "swapped", "joined", "edited"],
)
async def test_tables_with_one_url_keep_their_own_backlogs(bench, hook, by_reload, after, told):
    changed = "".join(only(hook, *regions) for regions in after)
    hook.stop()
    async with bench.running(only(hook, "hall") + only(hook, "smoke")):
        bench.tell(alert("hall"), alert("smoke"))
        if by_reload:
            bench.notifications.reload(bench.config(changed))
            bench.commit()
    hook.start()
    async with bench.running(changed):
        await until(lambda: not bench.kept)
    assert sorted(hook.titles) == [f"{region} is active" for region in told]


async def test_a_removed_table_is_warned_of_only_if_something_waited(bench, hook):
    closed = table(f"json://127.0.0.1:{free_port()}")
    async with bench.running(table(hook.url, 'repeat = "1h"') + closed):
        bench.tell(alert())
        await until(lambda: hook.taken and len(bench.kept) == 2)
        with capture_logs() as logs:
            bench.notifications.reload(bench.config(""))
    assert [line["messages"] for line in logs] == [1]


async def test_a_summary_follows_an_edit(bench, hook):
    hook.stop()
    async with bench.running(table(hook.url, "burst = 1")):
        bench.tell(alert("a"), alert("b"), alert("b"))
    hook.start()
    async with bench.running(table(hook.url, 'states = ["active"]')):
        await until(lambda: not bench.kept)
    ((_, body),) = hook.texts
    assert body.splitlines()[:2] == ["a is active (1 alert)", "b is active (2 alerts)"]


def first_version(origin, place, kind, key, value):
    table_key = hashlib.sha256(f"{origin} {place}".encode()).hexdigest()[:12]
    return {f"#notify 1 {table_key} {kind} {key}": msgspec.msgpack.encode(value)}


async def test_the_first_version_of_the_records_opens_whole(bench, hook, alertmanager, clock):
    def notice(id, region, count, sealed):
        tallies = {region: [region, "active", min(count, 2)]}
        text = {"id": id, "title": id, "body": "text", "first": 0.0, "last": 60.0}
        return text | {"regions": tallies, "count": count, "picture": None, "sealed": sealed}

    apprise = f"apprise {hook.url}"
    labels = {"alertname": "unflap", "region": "hall", "episode": "e"}
    episode = {"labels": labels, "annotations": {}, "start": 1.0, "end": 2.0, "told": False}
    bench.stored = (
        first_version(apprise, 1, "notice", f"{1:016}", notice("a", "hall", 5, True))
        | first_version(apprise, 1, "notice", f"{2:016}", notice("b", "hall", 2, False))
        | first_version(apprise, 2, "notice", f"{1:016}", notice("c", "smoke", 1, False))
        | first_version(f"alertmanager {alertmanager.url}", 1, "ended", "unflap hall e", episode)
    )
    config = only(hook, "hall") + only(hook, "smoke")
    async with bench.running(config + table(alertmanager.url, 'kind = "alertmanager"')):
        await until(lambda: len(hook.taken) == 3 and alertmanager.passed_on("firing") == [labels])
    assert not [key for key in bench.kept if key.startswith("#notify 1")]
    assert sorted(hook.titles) == ["Summary of 2 alerts", "Summary of 5 alerts", "c"]
    assert dict(hook.texts)["Summary of 5 alerts"] == (
        "hall is active (2 alerts)\nand 3 more alerts\n"
        "1970-01-01 01:00:00 CET to 1970-01-01 01:01:00 CET, id a+4"
    )
