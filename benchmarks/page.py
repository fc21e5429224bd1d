"""What the page costs the daemon: CPU for each frame without it, with it served, and with it open.

python -m benchmarks.page
"""

import contextlib
import socket
import statistics
import threading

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


def measure(count=10_000, regions=1000, rate=None, rounds=7, **traffic):
    """CPU microseconds for each frame: the medians of rounds that take the cases in turn."""
    port, costs = free_port(), {case: [] for case in CASES}
    served = daemon(f'[http]\nlisten = "{LOOPBACK}:{port}"')
    with Rig(daemon()) as off, Rig(served) as on:
        for rig in (off, on):
            rig.send(messages(regions, regions, **traffic))
        for turn in range(rounds * len(CASES)):
            case = CASES[turn % len(CASES)]
            rig = off if case == "http off" else on
            stream = messages(count, regions, start=regions + turn * count, **traffic)
            with open_page(port) if case == "page open" else contextlib.nullcontext():
                costs[case].append(rig.cost(stream, rate))
    return [(case, statistics.median(costs[case])) for case in CASES]


if __name__ == "__main__":
    figures = measure()
    for case, cost in figures:
        print(f"{case:10} {cost:6.1f} µs a frame {cost / figures[0][1] - 1:+7.1%}")
