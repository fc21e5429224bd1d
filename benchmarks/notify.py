"""Notifications: how soon one arrives, and what a target costs the daemon."""

import queue
import statistics
import time

from benchmarks.rig import Rig, daemon
from tests.unflapd.notify.targets import Webhook

HEADER = "Notifications, to a webhook on loopback", "Measured"
SCORES = '[[source]]\nmodel = "score"\npenalty = 0.1\nlag = 0\n'  # every change is an alert
SWITCHES = '[[source]]\nmodel = "score"\non_after = "0s"\n'  # likewise, and as in a house


def flips(count, regions=1, start=0):
    for number in range(start, start + count):
        turn, region = divmod(number, regions)
        yield f"unflap/r{region}/frame", b"0" if turn % 2 else b"1"


def delays(hook, count=30):
    """Seconds from each frame to its notification, and the MB of the daemon and of Apprise."""
    arrivals = queue.Queue()
    seconds = []
    hook.answer = lambda _: arrivals.put(time.perf_counter()) or 200
    with Rig(daemon(f'{SCORES}[[notify]]\nurl = "{hook.url}"\nburst = {count}')) as rig:
        for message in flips(count):
            (sent,) = rig.send([message])
            seconds.append(arrivals.get(timeout=30) - sent)
            time.sleep(0.1)
        (child,) = rig.process.children()
        return seconds, rig.process.memory_info().rss / 1e6, child.memory_info().rss / 1e6


def memory_with_many(hook, targets=20):
    """MB of the daemon, with its page, and Apprise together, while half of the targets hang."""
    stuck = Webhook().start()
    stuck.status = None
    arrivals = queue.Queue()
    hook.answer = lambda _: arrivals.put(None) or 200
    config = SWITCHES + '[http]\nlisten = "127.0.0.1:0"\n'
    for number in range(targets):
        server = hook if number % 2 else stuck
        config += f'[[notify]]\nurl = "{server.url}/{number}"\n'
    try:
        with Rig(daemon(config)) as rig:
            rig.send(flips(5))
            for _ in range(5 * targets // 2):
                arrivals.get(timeout=30)
            processes = [rig.process, *rig.process.children()]
            return sum(process.memory_info().rss for process in processes) / 1e6
    finally:
        stuck.stop()


def storm(config, count=5000, regions=100):
    """CPU microseconds for each message, when each one is an alert."""
    with Rig(daemon(SCORES + config)) as rig:
        rig.cost(flips(count, regions))
        return rig.cost(flips(count, regions, start=count))


def measure():
    hook = Webhook().start()
    try:
        (first, *later), daemon_memory, child_memory = delays(hook)
        with_many = memory_with_many(hook)
        without = storm("")
        with_one = storm(f'[[notify]]\nurl = "{hook.url}"')
    finally:
        hook.stop()
    return [
        ("Frame to notification, after a quiet minute", f"{first * 1000:.0f} ms"),
        ("Frame to notification, otherwise (median)", f"{statistics.median(later) * 1000:.0f} ms"),
        ("The daemon's memory", f"{daemon_memory:.0f} MB"),
        ("Apprise's process, for a minute after a message", f"{child_memory:.0f} MB"),
        ("Both, with the page and 20 targets of which 10 hang", f"{with_many:.0f} MB"),
        ("CPU for each alert of a storm, without a target", f"{without:.0f} µs"),
        ("CPU for each alert of a storm, with one", f"{with_one:.0f} µs"),
    ]
