"""The daemon's CPU for each frame: without the page, with it served, and with it open."""

import contextlib
import socket
import statistics
import threading
from concurrent.futures import ThreadPoolExecutor

from benchmarks.rig import Rig, daemon, messages
from unflapd.mqtt.embedded import LOOPBACK, free_port

CASES = ("http off", "http on", "page open")


@contextlib.contextmanager
def open_page(port):
    """Take what a browser takes while it shows the overview and a region."""
    received = []
    with socket.create_connection((LOOPBACK, port)) as browser:
        browser.sendall(b"GET /events?region=r0 HTTP/1.1\r\nHost: localhost\r\n\r\n")
        reader = threading.Thread(
            target=received.extend, args=[iter(lambda: browser.recv(2**16), b"")]
        )
        reader.start()
        yield
        browser.shutdown(socket.SHUT_RDWR)
        reader.join()
    if b'"scores":[' not in b"".join(received):
        raise RuntimeError(f"the page was sent no region: {received[:1]}")


def measure(count=6000, regions=1000, rate=None, rounds=9) -> list[tuple[str, float]]:
    """CPU microseconds for each frame, as the median of the rounds.

    The three daemons run side by side, so that whatever else the machine does hits them alike.
    """
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(len(CASES)) as threads:
        rigs = [stack.enter_context(Rig(daemon()))]
        for _ in CASES[1:]:
            port = free_port()
            rigs.append(stack.enter_context(Rig(daemon(f'[http]\nlisten = "{LOOPBACK}:{port}"'))))
        for rig in rigs:
            rig.send(messages(regions, regions))
        stack.enter_context(open_page(port))
        stream = list(messages(count, regions, start=regions))
        costs = [list(threads.map(lambda rig: rig.cost(stream, rate), rigs)) for _ in range(rounds)]
    return list(zip(CASES, map(statistics.median, zip(*costs, strict=True)), strict=True))
