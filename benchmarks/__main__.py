"""Every benchmark, as the tables of `docs/performance.md`.

python -m benchmarks [SECTION...]
"""

import platform
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

from benchmarks import (
    cluster,
    compiling,
    connection,
    decoding,
    episodes,
    history,
    notify,
    page,
    payloads,
    recordings,
    scoring,
    service,
)
from benchmarks.rig import Rig, daemon


def print_table(header, rows):
    print(f"| {' | '.join(header)} |\n|---|{'--:|' * (len(header) - 1)}")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}" if value else "0"


def faster(case, ours, theirs):
    return case, figure(ours), figure(theirs), f"{theirs / ours:.1f}x"


def dearer(case, ours, theirs):
    return case, figure(ours), figure(theirs), f"{ours / theirs:.2f}x"


def the_daemon():
    """The daemon"""
    with tempfile.TemporaryDirectory() as folder:
        cpu = service.cpu(Path(folder))
    print_table(
        ("CPU per frame, µs", "unflap", "Baseline", "Faster by"),
        [
            faster("12x12 JSON, quiet", cpu["quiet"], cpu["baseline quiet"]),
            faster("12x12 JSON, busy", cpu["busy"], cpu["baseline busy"]),
            faster("12x12 JSON, quiet, 5,000 a second", cpu["5000"], cpu["baseline 5000"]),
            faster("12x12 JSON, quiet, 1,000 a second", cpu["1000"], cpu["baseline 1000"]),
            faster("Raw float32, 64 frames a message", cpu["64 raw"] / 64, cpu["baseline quiet"]),
        ],
    )
    print()
    print_table(
        ("CPU per message, µs", "This scorer", "`coverage`, 12x12 JSON", "Ratio"),
        [
            dearer("`places`, 12x12 JSON", cpu["places"], cpu["quiet"]),
            dearer("`presence`, 24x32 raw float32", cpu["presence raw"], cpu["quiet"]),
            dearer("`presence`, 24x32 JSON", cpu["presence JSON"], cpu["quiet"]),
        ],
    )
    print()
    rows = [
        (case, figure(cost), f"{share:.1%}", figure(memory))
        for case, cost, share, memory in page.measure()
    ]
    print_table(("The web page", "CPU per frame, µs", "CPU with no frames", "Memory, MB"), rows)


def latency():
    """Frame to alert"""
    waits = service.latencies()
    names = "unflap", "A bare MQTT relay", "One disk sync"
    rows = [(name, f"{wait:.2f}") for name, wait in zip(names, waits, strict=True)]
    print_table(("At 1,000 frames a second", "99th percentile, ms"), rows)


def the_connection():
    """The connection"""
    print_table(("", "Measured"), connection.measure())


def library():
    """The library"""
    *offline, many, one = decoding.measure()
    for name, rival, rows in (
        ("`unflap.viterbi`", "hmmlearn or librosa", offline),
        ("`stabilize` and `Stabilizer`", "The alternative", decoding.front_door()),
        ("`episodes`", "pandas", episodes.measure()),
        ("`bayes`", "CategoricalNB", scoring.measure()),
    ):
        header = f"{name}, ns per frame", "unflap", rival, "Faster by"
        print_table(header, [faster(*row) for row in rows])
        print()
    print_table(
        ("Online, ns per frame", "unflap", "Against", "Ratio"), [dearer(*many), dearer(*one)]
    )
    print()
    print_table(compiling.HEADER, compiling.measure())


def small():
    """A house, and one array"""
    rows = [(case, *map(figure, each)) for case, each in service.footprints()]
    print_table(("Traffic", "CPU, % of a core", "Memory, MB", "Written, MB a day"), rows)


def large():
    """Many regions"""
    header = "Regions, at lag 8", "Bytes each", "CPU per frame, µs", "Restart after a kill, s"
    rows = [(f"{count:,}", *map(figure, service.scale(count))) for count in (1000, 100_000)]
    print_table(header, [(rows[0][0], "", *rows[0][2:]), rows[1]])  # too few to weigh one


def many_sources():
    """Many sources"""
    rows = []
    for case, level in (("plain topics", "state"), ("each with a wildcard", "+")):
        for count in (200, 2000):
            seconds = service.many_sources(count, level)
            rows.append((f"{count:,} sources, {case}", *map(figure, seconds)))
    header = "CPU seconds", "Until ready", "Then until an alert, behind a message for each"
    print_table(header, rows)


def start_up():
    """Start-up"""
    rows = [("`unflap --help`", "", figure(service.help_time()))]
    for name, config in (
        ("score", service.HOUSE),
        ("coverage", ""),
        ("presence", service.PRESENCE),
    ):
        rows.append((f"`unflap run` until ready, `{name}`", *map(figure, service.start_up(config))))
    print_table(("Seconds", "The first time, compiling", "Later"), rows)


def forms():
    """Payloads"""
    print_table(("Form", "µs to read"), [(form, figure(us)) for form, us in payloads.measure()])


def files():
    """Recordings"""
    print_table(recordings.HEADER, recordings.measure())


def notifications():
    """Notifications"""
    print_table(notify.HEADER, notify.measure())


def workers():
    """A cluster worker"""
    rows = []
    for rate in (None, cluster.STEADY_RATE):
        for busy in (False, True):
            name = f"{'Busy' if busy else 'Quiet'}, {f'{rate} a second' if rate else 'flat out'}"
            rigs = cluster.ClusterRig(), Rig(daemon())
            rows.append(dearer(name, *(cluster.cost(rig, busy, rate) for rig in rigs)))
    print_table(("CPU per frame, µs", "Worker", "Daemon", "Ratio"), rows)


def the_history():
    """The history"""
    print_table(("", "Measured"), ((case, figure(value)) for case, value in history.measure()))


SECTIONS = (
    the_daemon,
    latency,
    the_connection,
    library,
    small,
    large,
    many_sources,
    start_up,
    forms,
    files,
    the_history,
    notifications,
    workers,
)

if __name__ == "__main__":
    by_name = {section.__name__: section for section in SECTIONS}
    if set(sys.argv[1:]) - by_name.keys():
        sys.exit(f"the sections are {', '.join(by_name)}")
    packages = ", ".join(f"{name} {version(name)}" for name in ("numba", "aiomqtt", "paho-mqtt"))
    print(f"Python {platform.python_version()}, {packages}.")
    for name in sys.argv[1:] or by_name:
        print(f"\n## {by_name[name].__doc__}\n", flush=True)
        by_name[name]()
