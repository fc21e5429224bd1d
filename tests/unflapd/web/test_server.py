import asyncio
import base64
import json
import re
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.live import PATIENCE, until
from tests.unflapd.web.served import fetch, serving
from unflap import InputError
from unflapd.config import Config
from unflapd.config.schema import Http
from unflapd.service import check
from unflapd.web import present

TOKEN = "correct-horse-battery"
MUTE = {"region": "hall", "command": {"mute": "1h"}}
PATHS = {"": None, "api/overview": None, "metrics": None, "api/command": MUTE}
ACTIONS = ("command", "wrong", "missed", "unmark", "what-if", "apply", "undo", "reload")
DOCS = Path(__file__).parents[3] / "docs" / "monitoring.md"


@pytest.fixture
async def served(tmp_path):
    async with serving(tmp_path) as served:
        served.send("hall", 1, 1, 1)
        yield served


async def samples(served):
    _, text = await fetch(f"{served.url}metrics")
    return {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


async def test_on_loopback_another_host_name_is_refused(served):
    for path, body in PATHS.items():
        for host in ("example.test", "127.0.0.1.example.test:80", "localhost.example.test", "["):
            assert (await fetch(served.url + path, body, Host=host))[0] == 403
        for host in ("localhost:8765", "LOCALHOST", "127.0.0.1:1", "[::1]:8765"):
            assert (await fetch(served.url + path, body, Host=host))[0] == 200


async def test_with_a_token_all_but_the_probe_needs_it(tmp_path, monkeypatch):
    monkeypatch.setenv("UNFLAP_HTTP_TOKEN", TOKEN)
    basic = base64.b64encode(f"anyone:{TOKEN}".encode()).decode()
    async with serving(tmp_path) as served:
        served.send("hall", 1)
        for path, body in PATHS.items():
            url = served.url + path
            for wrong in ("", "Bearer", f"Bearer {TOKEN}x", "Basic abc", "Bearer é"):
                assert (await fetch(url, body, Authorization=wrong))[0] == 401
            for right in (f"Bearer {TOKEN}", f"Basic {basic}"):
                assert (await fetch(url, body, Authorization=right, Host="pi.test"))[0] == 200
        for action in ACTIONS:
            assert (await fetch(f"{served.url}api/{action}", MUTE))[0] == 401
        assert await fetch(f"{served.url}healthz") == (503, "not ok\n")


async def test_another_website_cannot_act(served):
    for action in ACTIONS:
        url = f"{served.url}api/{action}"
        for site in ("cross-site", "same-site"):
            assert (await fetch(url, MUTE, Sec_Fetch_Site=site))[0] == 403
        for origin in ("http://example.test", "http://127.0.0.1:1", "null"):
            assert (await fetch(url, MUTE, Origin=origin))[0] == 403
        assert (await fetch(url, MUTE, Content_Type="text/plain"))[0] == 415
        assert (await fetch(url))[0] == 405
    served.batch([])
    assert served.engine.regions["hall"].muted_until is None

    await fetch(f"{served.url}api/command", MUTE, Origin=served.url.rstrip("/"))
    served.batch([])
    assert served.engine.regions["hall"].muted_until is not None


async def test_a_bad_request_is_refused_with_its_cause(served):
    span = {"region": "hall", "start": 5, "end": 9}
    for path, body, cause in [
        ("timeline?region=hall&start=nan&end=1", None, "start"),
        ("timeline?region=hall&start=2&end=1", None, "must start before it ends"),
        ("region", None, "region"),
        ("command", b"\xff{", "malformed"),
        ("command", MUTE | {"region": "attic"}, "no region 'attic'"),
        ("command", MUTE | {"command": {"shout": True}}, "shout"),
        ("command", MUTE | {"command": {"mute": "soon"}}, "soon"),
        ("command", MUTE | {"command": {"relearn": True}}, "learns nothing"),
        ("wrong", {"region": "hall", "alert": "none"}, "no alert"),
        ("missed", span | {"state": "purple"}, "idle, active"),
        ("what-if", span | {"changes": {0: {"topic": "#"}}}, "topic"),
    ]:
        status, text = await fetch(f"{served.url}api/{path}", body)
        assert (status, cause in text) == (400, True), text
    assert (await fetch(f"{served.url}api/command", b" " * 100_000))[0] == 413


async def test_a_search_lists_its_exact_match_first_and_counts_the_active_of_all(served):
    served.batch((f"room-{number}", int(number > 1)) for number in range(500) for _ in range(3))
    overview = await served.json("api/overview?search=%20Room-1%20")
    names = [region["name"] for region in overview["regions"]]
    assert names[:3] == ["room-1", "room-10", "room-11"]
    assert len(names) == present.LISTED
    assert (sum(overview["counts"].values()), overview["active"]) == (111, 499)


async def test_frames_are_kept_only_while_somebody_looks(tmp_path, monkeypatch):
    monkeypatch.setattr(present, "_WATCH", 3600)
    async with serving(tmp_path, model="presence") as served:
        frame = [[float(row)] * 200 for row in range(4)]
        served.send("cam", frame)
        assert (await served.json("api/region?region=cam"))["picture"] is None
        served.send("cam", frame)
        await served.json("api/region?region=cam")
        served.send("cam", None)
        monkeypatch.setattr(present, "_WATCH", 0)
        picture = (await served.json("api/region?region=cam"))["picture"]
        assert (picture["shape"], picture["values"][3]) == ([4, 200], [3.0] * 50)
        await until(lambda: not served.daemon.processor.watched)


@pytest.mark.parametrize("listen", ["0.0.0.0:8765", "[::]:8765", "sensors.example.test:8765"])
def test_an_open_address_needs_a_token(listen, tmp_path):
    with pytest.raises(InputError, match="needs a token"):
        check(Config(http=Http(listen=listen)))
    config = Config(http=Http(listen=listen, token_file=(file := tmp_path / "token")))
    with pytest.raises(InputError, match="cannot read token_file"):
        check(config)
    file.write_text("\n")
    with pytest.raises(InputError, match="one word"):
        check(config)
    file.write_text(f"{TOKEN}\n")
    assert check(config).feeds


@pytest.mark.parametrize(
    "listen", ["", "8765", ":8765", "host", "host:x", "host:70000", "http://host:1", "a..b:1"]
)
def test_a_bad_address_is_refused(listen):
    with pytest.raises(InputError, match="listen must be a host and a port"):
        Http(listen=listen)


async def test_a_busy_port_is_a_clear_error(broker, daemons):
    daemon = daemons(broker.url, f'[http]\nlisten = "127.0.0.1:{broker.port}"').launch()
    assert daemon.wait() == 2
    assert daemon.lines == [
        f"unflap: cannot listen on 127.0.0.1:{broker.port}: Address already in use\n"
    ]


def test_heavy_libraries_wait_until_they_are_needed():
    code = """if True:
        import sys, unflapd.service
        assert "aiohttp" not in sys.modules
        import unflapd.web.server
        assert not {"numba", "prometheus_client", "unflapd.tools"} & sys.modules.keys()"""
    subprocess.run([sys.executable, "-c", code], check=True)


async def test_metrics_count_what_happened_and_name_no_region(tmp_path):
    async with serving(tmp_path, lag=2) as served:
        served.send("secret", *({"score": 1, "seq": seq} for seq in (0, 1, 1, 5)))
        served.send("secret", 0.5, 0.4, 0.4, 0.5, "word")
        found = await samples(served)
    expected = {
        ("unflap_frames_total",): 7,
        ("unflap_duplicates_total",): 1,
        ("unflap_gaps_total",): 1,
        ("unflap_alerts_total",): 1,
        ("unflap_forced_decisions_total",): 2,
        ("unflap_refusals_total", *served.engine.stats.refusals): 1,
        ("unflap_decision_delay_frames_count",): 5,
        ("unflap_decision_delay_frames_sum",): 4,
        ("unflap_decision_delay_frames_bucket", "1.0"): 3,
        ("unflap_regions", "active"): 1,
        ("unflap_connected",): 0,
    }
    assert {key: found[key] for key in expected} == expected
    assert all(name.startswith("unflap_") and "secret" not in labels for name, *labels in found)


async def test_regions_get_metrics_up_to_the_cap_and_the_docs_list_them_all(tmp_path):
    odd = 'a"\\ é'
    async with serving(tmp_path, region_metrics=2) as served:
        served.batch([(odd, 1), ("c", 1), ("b", 0)] * 3)
        found, (_, text) = await samples(served), await fetch(f"{served.url}metrics")
    states = {key[1:]: value for key, value in found.items() if key[0] == "unflap_region_state"}
    assert states == {(odd, "idle"): 0, (odd, "active"): 1, ("b", "idle"): 1, ("b", "active"): 0}
    assert (found["unflap_regions_omitted",], found["unflap_region_frames_total", "b"]) == (1, 3)
    names = set(re.findall(r"^# TYPE (unflap_(?!process_)\w+)", text, re.MULTILINE))
    assert names == set(re.findall(r"`(unflap_\w+)`", DOCS.read_text("utf-8")))


async def test_health_follows_the_broker_and_secrets_stay_out_of_the_log_and_the_page(
    site, broker, peers
):
    target = f'[[notify]]\nurl = "json://127.0.0.1:{broker.port}/hidden-path"'
    daemon, url = await site(
        f'[[source]]\nmodel = "score"\n{target}', env={"UNFLAP_HTTP_TOKEN": TOKEN}
    )
    header, health = {"Authorization": f"Bearer {TOKEN}"}, f"{url}healthz"
    assert await fetch(health) == (200, "ok\n")
    with socket.create_connection(("127.0.0.1", int(url.split(":")[-1][:-1]))) as client:
        client.sendall(f"GET / HTTP/1.1\r\nAuthorization Bearer {TOKEN}\r\n\r\n".encode())
        assert b" 400 " in client.recv(100)

    (await peers(broker.port)).send("hall", 1, 1, 1)
    async with asyncio.timeout(PATIENCE):  # the broker speaks no HTTP, so the notification fails
        while "notify 1" not in (overview := (await fetch(f"{url}api/overview", **header))[1]):
            await asyncio.sleep(0.1)
    _, metrics = await fetch(f"{url}metrics", **header)
    assert re.search(r'unflap_notifications_waiting\{target="notify 1.*\} 1', metrics)
    assert "hidden-path" not in overview + metrics

    broker.stop(signal.SIGKILL)
    await daemon.expect_log("no broker")
    assert await fetch(health, **header) == (503, "not connected to the broker\n")
    assert daemon.stop() == 0
    assert daemon.logged("serving") and not daemon.logged(TOKEN)


async def test_an_abandoned_what_if_ends_its_process_and_the_next_is_answered(served, monkeypatch):
    children = []
    start = asyncio.create_subprocess_exec

    async def start_stopped(*command, **options):
        children.append(await start(*command, **options))
        children[-1].send_signal(signal.SIGSTOP)  # so that it cannot simply finish
        return children[-1]

    url = f"{served.url}api/what-if"
    question = {"region": "hall", "start": time.time() - 60, "end": time.time() + 60}
    with monkeypatch.context() as patch:
        patch.setattr(asyncio, "create_subprocess_exec", start_stopped)
        asking = asyncio.create_task(fetch(url, question))
        await until(lambda: children, "its process")
    asking.cancel()
    await until(lambda: children[0].returncode == -signal.SIGKILL, "the end of its process")
    status, text = await fetch(url, question)
    assert (status, json.loads(text)["same"]) == (200, 1)
