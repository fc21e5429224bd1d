"""Work grows no faster than the number of sources. It is counted in calls, and not timed."""

import cProfile
import pstats

import pytest

from unflapd.cluster.plan import Plan
from unflapd.config import load_config
from unflapd.engine import Engine
from unflapd.notify.tables import check_targets
from unflapd.runtime.processor import Processor
from unflapd.runtime.publications import Topics
from unflapd.runtime.session import Session

CLUSTER = '[cluster]\nservers = ["nats://a:4222"]\n'
TIMED = '[[source]]\nmodel = "score"\noff_after = "1m"\n'
PATTERN = TIMED + 'topic = "motion/{region}"\n'
# `@` stands for the source's number.
SOURCES = {
    "plain": 'topic = "home/d@/a/b"\nregion = "r@"\navailability_topic = "up/d@"',
    "behind a bridge": 'topic = "home/d@/a/b"\nregion = "r@"\navailability_topic = "bridge"',
    "wildcard": 'topic = "home/d@/+/b"\nregion = "r@"',
    "named level": 'topic = "home/d@/{room}/b"\nregion = "r@-{room}"',
    "same template": 'topic = "home/d@/{region}/b"',
}


def write(folder, settings, count, rest=""):
    tables = [TIMED + settings.replace("@", str(number)) for number in range(count)]
    file = folder / "unflap.toml"
    file.write_text("\n".join([*tables, rest]))
    return file


def count_calls(work):
    with cProfile.Profile() as profile:
        work()
    return pstats.Stats(profile).total_calls


def assert_linear(calls):
    calls(1)  # fills the caches
    assert calls(400) < 4.4 * calls(100)


@pytest.mark.parametrize("kind", SOURCES)
def test_reading_a_config_and_planning_a_cluster(tmp_path, kind):
    def calls(count):
        file = write(tmp_path, SOURCES[kind], count, PATTERN + CLUSTER)
        return count_calls(lambda: list(Plan(load_config(file)).partitioning.strays(1)))

    assert_linear(calls)


@pytest.mark.parametrize("kind", SOURCES)
def test_a_sessions_start_first_messages_health_and_reload(tmp_path, kind):
    def calls(count):
        config = load_config(write(tmp_path, SOURCES[kind], count))
        changed = load_config(write(tmp_path, SOURCES[kind] + '\non_after = "1s"', count))
        processor = Processor(Engine(config), Topics.of(config))
        heard = {f"home/d{number}/a/b" for number in range(count)}

        def work():
            session = Session(config, processor, lambda: None, durable=True)
            session.restore()
            session._note_topics(heard)
            assert session.faults == []
            session.reconfigure(changed)

        return count_calls(work)

    assert_linear(calls)


def test_a_notify_target_that_lists_every_region(tmp_path):
    def calls(count):
        names = [f"r{number}" for number in range(count)]
        target = f'[[notify]]\nkind = "alertmanager"\nurl = "http://127.0.0.1"\nregions = {names}'
        config = load_config(write(tmp_path, SOURCES["plain"], count, target))

        def work():
            check_targets(config, set())
            assert all(map(config.notify[0].covers, names))

        return count_calls(work)

    assert_linear(calls)
