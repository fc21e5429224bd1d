import asyncio
import contextlib
import json
import os
import pty
import signal
import subprocess
import sys
from datetime import UTC, datetime

from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

from tests.live import PATIENCE, until
from tests.ports import free_port
from unflapd.config import Broker
from unflapd.tools.watch import Overview, follow, render

NOW = datetime(2027, 1, 2, 3, 5, tzinfo=UTC)
WATCH = [sys.executable, "-m", "unflapd", "watch", "--broker"]


def state(name):
    return json.dumps({"state": name, "since": "2027-01-02T03:02:00.000Z"}).encode()


def shown(*messages, height=24):
    overview, console = Overview("home/unflap"), Console(width=100, color_system=None)
    overview.clear()
    for topic, payload in messages:
        overview.update(f"home/unflap/{topic}", payload)
    with console.capture() as captured:
        console.print(render(overview, height, NOW))
    return [" ".join(line.split()) for line in captured.get().splitlines()]


def test_active_regions_come_first_and_offline_ones_last():
    lines = shown(
        ("status", b"online"),
        ("a/state", state("active")),
        ("a/availability", b"offline"),
        ("b/state", state("idle")),
        ("c/state", state("active")),
        ("c/availability", b"online"),
        ("c/alert", b"{}"),
        ("gone/state", state("active")),
        ("gone/state", b""),
    )
    assert lines[0] == "daemon online regions: 3 active: 1 offline: 1"
    assert lines[4:7] == [
        "c ● active online 3 min 1",
        "b ○ idle 3 min 0",
        "a ○ active offline 3 min 0",
    ]


def test_the_reason_of_the_last_change_is_shown():
    alert = json.dumps({"reason": "over 10 W for 3 min"}).encode()
    lines = shown(("a/alert", alert), ("a/state", state("active")))
    assert lines[4] == "a ● active over 10 W for 3 min 3 min 1"


def test_the_delay_of_the_last_alert_is_shown_as_a_time():
    times = {"time": "2027-01-02T03:02:00.000Z", "decided": "2027-01-02T03:02:25.000Z", "delay": 7}
    lines = shown(("a/alert", json.dumps(times).encode()), ("a/state", state("active")))
    assert lines[4] == "a ● active 3 min 1 25 s"


def test_the_table_fits_the_terminal():
    lines = shown(*((f"r{number}/state", state("idle")) for number in range(100)), height=16)
    assert len(lines) <= 16 and lines[-1] == "and 90 more"


def test_workers_are_counted_and_a_region_may_be_named_status():
    lines = shown(("status/0", b"online"), ("status/1", b"offline"), ("status/state", state("on")))
    assert lines[0].startswith("1 of 2 workers online regions: 1")


def test_names_and_states_stay_text():
    lines = shown(("[red]x\x1b[2J/state", state("[bold]\n:smile:")))
    assert lines[4].startswith(r"[red]x\x1b[2J ● [bold]\n:smile:")


@given(
    st.sampled_from(["a/state", "a/alert", "a/availability", "status", "status/frame", "status/1"]),
    st.binary() | st.sampled_from([b"[]", b'{"state": 1}', b'{"state": "a", "since": "2027"}']),
)
def test_a_stray_payload_changes_no_state(topic, payload):
    assert "active: 0" in shown((topic, payload))[0]


def hear_interrupts():
    """A shell's background job, as CI may be, starts with SIGINT ignored."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


async def test_piped_it_prints_json_lines_and_outlasts_the_broker(broker, daemons, peers):
    await daemons(broker.url, '[[source]]\nmodel = "score"').start()
    peer = await peers(broker.port)
    peer.send("hall", 0, 0)
    await peer.expect("unflap/hall/state")
    process = await asyncio.create_subprocess_exec(
        *WATCH, broker.url, stdout=subprocess.PIPE, preexec_fn=hear_interrupts
    )

    async def next_line(event):
        async with asyncio.timeout(PATIENCE):
            while (line := json.loads(await process.stdout.readline()))["event"] != event:
                pass
        return line

    try:
        assert (await next_line("status"))["online"]
        assert (await next_line("state"))["state"] == "idle"
        peer.send("hall", 1, 1, 1)
        line = await next_line("alert")
        assert line.pop("delay_seconds") >= 0
        assert line == {"event": "alert", **(await peer.expect("unflap/hall/alert"))[0]}
        broker.forget()
        await next_line("disconnected")
        broker.start()
        assert (await next_line("state"))["state"] == "active"
    finally:
        process.send_signal(signal.SIGINT)
        await process.communicate()
    assert process.returncode == 0


async def test_on_a_terminal_it_draws_a_table(broker, peers):
    peer, (screen, terminal) = await peers(broker.port), pty.openpty()
    peer.publish("unflap/hall/state", state("active"), retain=True)
    os.set_blocking(screen, False)
    process = subprocess.Popen(
        [*WATCH, broker.url], stdout=terminal, env=os.environ | {"TERM": "xterm"}
    )
    drawn = bytearray()

    def has_drawn():
        with contextlib.suppress(BlockingIOError):
            drawn.extend(os.read(screen, 2**16))
        return "● active".encode() in drawn

    try:
        await until(has_drawn, "the table")
    finally:
        process.kill()
        process.wait()
        os.close(screen)
        os.close(terminal)
    assert b"hall" in drawn and b"no daemon on unflap/status" in drawn


async def test_more_regions_than_a_stock_broker_queues_all_appear(mosquitto, peers):
    broker, overview, count = mosquitto(), Overview("unflap"), 3000
    peer = await peers(broker.port, ["unused"])
    for number in range(count):
        sent = peer.publish(f"unflap/r{number}/state", state("idle"), retain=True)
    sent.wait_for_publish(PATIENCE)
    following = asyncio.create_task(follow(Broker(url=broker.url), overview, lambda line: None))
    try:
        await until(lambda: len(overview.rows) == count, "every region", 20)
    finally:
        following.cancel()
        await asyncio.wait([following])


def test_without_a_broker_it_says_so():
    done = subprocess.run([*WATCH, f"mqtt://127.0.0.1:{free_port()}"], capture_output=True)
    assert done.returncode == 1 and done.stderr.startswith(b"unflap: cannot connect to mqtt://")
