"""Slow disks, full disks, floods and long outages."""

import asyncio
import gc
import json
import resource
import shutil
import subprocess
import sys
import time
import tracemalloc

import psutil
import pytest

from tests.brokers import ROOMY, require
from tests.live import until
from tests.ports import free_port
from tests.unflapd.runtime.test_crashes import CONFIG, LONG, OUTPUT, confirm, script
from tests.unflapd.runtime.test_daemon import SCORES, barrier
from unflapd.config import Broker, Config
from unflapd.engine import Engine
from unflapd.runtime.running import open_daemon

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs LD_PRELOAD and prlimit")

# Every sync takes 50 ms more, and none ends while the file $SYNC_GATE exists.
SLOW_SYNCS = """
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>
static int slowly(long call, int fd) {
    do usleep(50000); while (access(getenv("SYNC_GATE"), F_OK) == 0);
    return syscall(call, fd);
}
int fsync(int fd) { return slowly(SYS_fsync, fd); }
int fdatasync(int fd) { return slowly(SYS_fdatasync, fd); }
"""


@pytest.fixture
def slow_disk(tmp_path):
    library = tmp_path / "slow.so"
    command = [require(shutil.which("cc"), "a C compiler"), "-shared", "-fPIC", "-xc", "-"]
    subprocess.run([*command, "-o", library], input=SLOW_SYNCS, text=True, check=True)
    return {"LD_PRELOAD": str(library), "SYNC_GATE": str(tmp_path / "gate")}


@pytest.mark.slow
async def test_a_slow_disk_loses_nothing_on_a_stock_broker(
    each_mosquitto, daemons, peers, slow_disk
):
    broker, stream = each_mosquitto(), script(2500)
    peer, sender = await peers(broker.port, OUTPUT), await peers(broker.port, ["none"])
    await daemons(broker.url, CONFIG, slow_disk).start()
    began = time.monotonic()
    for number, frame in enumerate(stream):
        await asyncio.sleep(began + number / 1000 - time.monotonic())
        sender.publish(*frame)
    await confirm(peer, stream)


@pytest.mark.slow
async def test_alerts_wait_for_the_disk_and_acknowledgements_do_not(
    mosquitto, daemons, peers, slow_disk, tmp_path
):
    broker = mosquitto("log_type all")
    peer, daemon = await peers(broker.port), await daemons(broker.url, SCORES, slow_disk).start()
    await barrier(peer)
    (tmp_path / "gate").touch()
    peer.send("a", *[1] * 100)
    log = broker.folder / "broker.log"
    await until(lambda: log.read_text().count("Received PUBACK from unflap-") > 100)
    assert daemon.logged('"alert"')
    assert not peer.seen["unflap/a/alert"]
    (tmp_path / "gate").unlink()
    await peer.expect("unflap/a/alert")


async def test_a_full_disk_stops_acknowledgements_and_recovers(mosquitto, daemons, peers):
    broker, stream = mosquitto(ROOMY), script(3000)
    peer = await peers(broker.port, OUTPUT)
    daemon = await daemons(broker.url, CONFIG).start()

    async def fill_disk(frames, count):
        resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
        await until([peer.publish(*frame) for frame in frames][-1].is_published)
        await daemon.expect_log("until the store works", count)

    await fill_disk(stream[:1500], 1)
    assert not any(peer.seen.values())
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    await daemon.expect_log("works again")
    await confirm(peer, stream[:1500])
    # What it could not store it did not acknowledge, so even a crash now loses nothing.
    await fill_disk(stream[1500:], 2)
    daemon.process.kill()
    daemon.wait()
    await daemon.start()
    await confirm(peer, stream)


@pytest.mark.slow
async def test_memory_stays_bounded_under_a_flood(mosquitto, daemons, peers):
    broker = mosquitto()
    peer = await peers(broker.port, ["unflap/barrier/decision"])
    daemon = await daemons(broker.url, SCORES).start()
    process = psutil.Process(daemon.process.pid)
    before = peak = process.memory_info().rss
    # Each message makes 40 publications, far more work than sending it.
    frames = [{"score": number // 2 % 2} for number in range(20)]
    heavy = json.dumps({"frames": frames, "pad": "x" * 20_000})
    for _ in range(200):
        last = [peer.publish("unflap/a/frame", heavy, qos=0) for _ in range(100)][-1]
        await until(last.is_published)
        peak = max(peak, process.memory_info().rss)
    assert peak - before < 250 * 2**20  # of 400 MB sent; numba may take 150
    # Frames are dropped until the flood has drained, so keep knocking.
    await until(lambda: peer.send("barrier", 0) or peer.seen["unflap/barrier/decision"])
    assert "being dropped" in broker.log() or daemon.logged("dropped")


@pytest.mark.slow
async def test_a_fast_region_does_not_hold_up_a_slow_one(mosquitto, daemons, peers):
    broker = mosquitto()
    peer = await peers(broker.port)
    await daemons(broker.url, SCORES).start()
    for second in range(1, 3):
        peer.send("slow", 0)
        for _ in range(50):
            peer.send("fast", *[0] * 10)
            await asyncio.sleep(0.02)
        await peer.expect("unflap/slow/decision", second)
    assert len(await peer.expect("unflap/fast/decision", 1000)) == 1000


@pytest.mark.slow
def test_memory_stays_flat_while_the_broker_is_away_for_ten_minutes(tmp_path, monkeypatch):
    class Hurried(asyncio.SelectorEventLoop):
        """Skips ahead to the next timer, rather than sleeping."""

        skipped = 0.0

        def time(self):
            return real_time() + self.skipped

        def call_later(self, delay, *args, **options):
            self.skipped += delay if delay <= 0.5 else 0
            return super().call_later(0 if delay <= 0.5 else delay, *args, **options)

    async def wait_out():
        config = Config(state_dir=tmp_path, broker=Broker(url=f"mqtt://127.0.0.1:{free_port()}"))
        loop, used = asyncio.get_running_loop(), []
        monkeypatch.setattr(time, "monotonic", loop.time)
        async with open_daemon(config, Engine(config)) as daemon:
            running, began = asyncio.create_task(daemon.run()), loop.time()
            tracemalloc.start()
            for minutes in (1, 11):
                while loop.time() < began + 60 * minutes:
                    await asyncio.sleep(0)
                gc.collect()
                used.append((tracemalloc.get_traced_memory()[0], psutil.Process().num_fds()))
            tracemalloc.stop()
            daemon.stop()
            await running
            assert daemon.engine.clock == 0
        return used

    real_time = time.monotonic
    with asyncio.Runner(loop_factory=Hurried) as runner:
        (early, early_files), (late, late_files) = runner.run(wait_out())
    assert late - early < 100_000
    assert late_files <= early_files + 1


@pytest.mark.slow
async def test_a_long_backlog_is_worked_off(each_mosquitto, daemons, peers):
    """Mosquitto 2.0.11 sends it all at once, and its confirmations only behind it."""
    broker, count = each_mosquitto(ROOMY), 150_000 if LONG else 70_000
    peer = await peers(broker.port, ["unflap/+/alert"])
    daemon = await daemons(broker.url, SCORES).start()
    daemon.stop()
    for _ in range(count // 10_000):
        peer.send("a", *["0"] * 9999)
        await until(peer.publish("unflap/a/frame", "0").is_published)
    peer.send("a", 1, 1)
    daemon.launch()
    assert (await peer.expect("unflap/a/alert"))[0]["frame"] == count
