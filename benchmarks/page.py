"""What the page costs the daemon: with it off, served to nobody, and open in a browser."""

import contextlib
import json
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.request import urlopen

from benchmarks.rig import Rig, daemon, messages
from unflapd.mqtt.embedded import LOOPBACK, free_port

CASES = ("http off", "http on", "page open")


@contextlib.contextmanager
def open_page(port):
    """Ask for what the page asks for while it shows a grid's last ten minutes, and as often."""
    closed = threading.Event()

    def poll(path, pause):
        while True:
            now = time.time()
            query = f"region=r0&start={now - 600}&end={now}"
            with urlopen(f"http://{LOOPBACK}:{port}/api/{path}?{query}") as response:
                if not json.load(response):
                    raise RuntimeError(f"the page was sent no {path}")
            if closed.wait(pause):
                return

    with ThreadPoolExecutor(4) as threads:
        polls = threads.map(poll, ("overview", "region", "timeline", "recent"), (1, 0.25, 1, 5))
        try:
            yield
        finally:
            closed.set()
        list(polls)  # raises their errors


def measure(count=6000, regions=1000, rounds=5) -> list[tuple[str, float, float, float]]:
    """CPU microseconds for each frame, the share of a core with no frames, and resident MB.

    The three daemons run side by side, so that whatever else the machine does hits them alike.
    """
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(len(CASES)) as threads:
        rigs = [stack.enter_context(Rig(daemon()))]
        for _ in CASES[1:]:
            port = free_port()
            rigs.append(stack.enter_context(Rig(daemon(f'[http]\nlisten = "{LOOPBACK}:{port}"'))))
        for rig in rigs:
            rig.send(messages(2 * regions, regions))
            rig.settle()
        stream = list(messages(count, regions, start=2 * regions))

        def spent(action):
            before = [rig.cpu() for rig in rigs]
            with open_page(port):
                action()
            return [rig.cpu() - earlier for rig, earlier in zip(rigs, before, strict=True)]

        def stream_to(rig):
            rig.send(stream)
            rig.settle()

        def stream_to_all():
            list(threads.map(stream_to, rigs))

        busy = [spent(stream_to_all) for _ in range(rounds)]
        costs = [statistics.median(seconds) / count * 1e6 for seconds in zip(*busy, strict=True)]
        shares = [seconds / 10 for seconds in spent(lambda: time.sleep(10))]
        for rig in rigs:
            rig.check_log()
        memory = [rig.process.memory_info().rss / 1e6 for rig in rigs]
    return list(zip(CASES, costs, shares, memory, strict=True))
