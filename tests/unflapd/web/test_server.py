import asyncio
import base64
import json
import signal
import socket
import subprocess
import sys

import aiohttp
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.live import until
from tests.unflapd.web.bench import Bench
from unflap import InputError
from unflapd.config import Config
from unflapd.config.schema import Http
from unflapd.mqtt.embedded import free_port
from unflapd.runtime.processor import Status
from unflapd.service import check
from unflapd.web import server

TOKEN = "correct-horse-battery"
PATHS = ("", "live.js", "events", "metrics", "healthz", "nothing")


@pytest.fixture(autouse=True)
def no_token(monkeypatch):
    monkeypatch.delenv("UNFLAP_HTTP_TOKEN", raising=False)


def serving(bench, status=lambda: Status(True), listen="127.0.0.1:0"):
    return server.serve_http(Http(listen=listen), bench.engine, bench.monitor, status)


async def get(url, method="GET", **headers):
    async with aiohttp.request(method, url, headers=headers) as response:
        streams = response.content_type == "text/event-stream"
        body = await (response.content.readline() if streams else response.read())
        return response.status, body.decode()


@pytest.mark.parametrize("path", PATHS)
async def test_on_loopback_another_host_name_is_refused(path):
    async with serving(Bench()) as url:
        for host in ("example.test", "127.0.0.1.example.test:80", "localhost.example.test", "["):
            assert (await get(url + path, Host=host))[0] == 403
        for host in ("localhost:8765", "LOCALHOST", "127.0.0.1:1", "[::1]:8765"):
            assert (await get(url + path, Host=host))[0] == (404 if path == "nothing" else 200)


@pytest.mark.parametrize("path", [path for path in PATHS if path != "healthz"])
async def test_with_a_token_every_path_needs_it(path, monkeypatch):
    monkeypatch.setenv("UNFLAP_HTTP_TOKEN", TOKEN)
    basic = base64.b64encode(f"anyone:{TOKEN}".encode()).decode()
    async with serving(Bench()) as url:
        for wrong in ("", "Bearer", f"Bearer {TOKEN}x", "Basic abc", "Bearer é"):
            assert (await get(url + path, Authorization=wrong))[0] == 401
        for right in (f"Bearer {TOKEN}", f"Basic {basic}"):
            status, _ = await get(url + path, Authorization=right, Host="sensors.example.test")
            assert status == (404 if path == "nothing" else 200)


async def test_it_is_read_only_and_allows_no_outside_content():
    async with serving(Bench()) as url, aiohttp.request("GET", url) as response:
        assert response.headers["Content-Security-Policy"].startswith("default-src 'none'")
        assert "unsafe" not in response.headers["Content-Security-Policy"]
        for path in PATHS:
            assert (await get(url + path, "POST"))[0] == 405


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


def test_without_http_aiohttp_is_not_imported():
    code = "import sys, unflapd.service; sys.exit('aiohttp' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


async def test_metrics_count_what_happened_and_name_no_region():
    bench = Bench(lag=2)
    bench.send("secret", *({"score": 1, "seq": seq} for seq in (0, 1, 1, 5)), 0.5, 0.4, 0.4, 0.5)
    bench.send("secret", {"other": 1})
    async with serving(bench, lambda: Status(False, outbox=7)) as url:
        _, text = await get(f"{url}metrics")
    samples = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
    stats = bench.engine.stats
    expected = {
        ("unflap_frames_total",): 7,
        ("unflap_duplicates_total",): 1,
        ("unflap_gaps_total",): 1,
        ("unflap_alerts_total",): 1,
        ("unflap_forced_decisions_total",): 2,
        ("unflap_refusals_total", *stats.refusals): 1,
        ("unflap_decision_delay_frames_count",): 5,
        ("unflap_decision_delay_frames_sum",): 4,
        ("unflap_decision_delay_frames_bucket", "1.0"): 3,
        ("unflap_regions", "active"): 1,
        ("unflap_outbox_messages",): 7,
        ("unflap_connected",): 0,
    }
    assert {key: samples[key] for key in expected} == expected
    assert all(name.startswith("unflap_") for name, *_ in samples) and "secret" not in text


async def test_health_fails_while_the_store_does():
    async with serving(Bench(), lambda: Status(True, "disk is full")) as url:
        assert await get(f"{url}healthz") == (503, "the store fails: disk is full\n")


async def test_a_probe_without_the_token_learns_only_whether_all_is_well(monkeypatch):
    monkeypatch.setenv("UNFLAP_HTTP_TOKEN", TOKEN)
    for error, answer in {"": (200, "ok\n"), "disk is full": (503, "not ok\n")}.items():
        async with serving(Bench(), lambda error=error: Status(True, error)) as url:
            assert await get(f"{url}healthz") == answer


async def test_health_follows_the_broker_and_the_token_stays_out_of_the_log(broker, daemons):
    port = free_port()
    config, url = f'[http]\nlisten = "127.0.0.1:{port}"', f"http://127.0.0.1:{port}/healthz"
    daemon = await daemons(broker.url, config, {"UNFLAP_HTTP_TOKEN": TOKEN}).start()
    header = {"Authorization": f"Bearer {TOKEN}"}
    assert await get(url, **header) == (200, "ok\n")
    with socket.create_connection(("127.0.0.1", port)) as client:
        client.sendall(f"GET / HTTP/1.1\r\nAuthorization Bearer {TOKEN}\r\n\r\n".encode())
        assert b" 400 " in client.recv(100)

    broker.stop(signal.SIGKILL)
    await daemon.expect_log("no broker")
    assert await get(url, **header) == (503, "not connected to the broker\n")
    broker.start()
    await daemon.expect_log('"ready"', 2)
    assert await get(url, **header) == (200, "ok\n")
    assert daemon.stop() == 0
    assert daemon.logged("serving") and not daemon.logged(TOKEN)


async def test_a_browser_that_stops_reading_is_dropped_and_holds_up_nobody(monkeypatch):
    for name, value in {"_BEAT": 0, "_SHARE": 100, "_PATIENCE": 0.2, "MAX_VIEWERS": 1}.items():
        monkeypatch.setattr(server, name, value)
    bench, port, pushes = Bench(), free_port(), []
    bench.batch((f"{number:0200}", 0) for number in range(100))

    def status():
        pushes.append(None)
        return Status(True)

    async with serving(bench, status, f"127.0.0.1:{port}") as url:
        with socket.create_connection(("127.0.0.1", port)) as stalled:
            stalled.sendall(b"GET /events HTTP/1.1\r\nHost: localhost\r\n\r\n")
            await until(lambda: pushes)
            assert (await get(f"{url}events"))[0] == 503  # it has the only place
            assert (await get(f"{url}metrics"))[0] == 200
            async with asyncio.timeout(60):
                while (answer := await get(f"{url}events?search=99"))[0] != 200:
                    await asyncio.sleep(0.02)
    assert len(json.loads(answer[1].removeprefix("data:"))["overview"]["regions"]) == 1
