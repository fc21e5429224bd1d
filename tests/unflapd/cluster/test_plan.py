"""What a config asks of the servers. None of this needs one."""

import subprocess
import sys
from itertools import combinations
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.unflapd.test_release_1 import CONFIG as UPGRADED_CONFIG
from unflap import InputError
from unflapd.cluster.partitioning import to_subject, to_topic
from unflapd.cluster.plan import Plan
from unflapd.config import load_config

EXAMPLE = Path(__file__).parents[3] / "config" / "cluster.toml"
RELEASE = Path(__file__).parents[2] / "fixtures" / "release-1"
SERVERS = 'servers = ["nats://a:4222", "nats://[::1]:4222"]'


@pytest.fixture
def plan(tmp_path):
    def make(config="", table=SERVERS):
        (tmp_path / "unflap.toml").write_text(f"{config}\n[cluster]\n{table}")
        return Plan(load_config(tmp_path / "unflap.toml"))

    return make


def source(topic, **settings):
    lines = (f'{key} = "{value}"' for key, value in {"topic": topic, **settings}.items())
    return "[[source]]\n" + "\n".join(lines) + "\n"


@pytest.mark.parametrize(
    ("topic", "subject"),
    [
        ("a/b", "a.b"),
        ("/a/b", "/.a.b"),
        ("a//b/", "a./.b./"),
        ("v1.0/+/#", "v1//0.*.>"),
    ],
)
def test_topics_become_the_subjects_of_the_gateway(topic, subject):
    assert to_subject(topic) == subject


@given(st.text("ab./é", min_size=1))
def test_a_topic_comes_back_from_its_subject(topic):
    assert to_topic(to_subject(topic), dots=True) == topic
    assert "." not in to_topic(to_subject(topic), dots=False)


@given(st.integers(1, 16))
def test_every_partition_has_one_worker(workers):
    plan = Plan(load_config(EXAMPLE))
    shares = [number for index in range(workers) for number in plan.share(index, workers)]
    assert sorted(shares) == list(range(plan.cluster.partitions))


def test_a_source_is_spread_unless_a_topic_must_reach_several_partitions(plan):
    made = plan(
        source("spread/{region}", availability_topic="+/alive/{region}/now")
        + source("fixed/door", region="door")
        + source("fixed/{region}")
        + source("bridge/{region}/value", availability_topic="bridge/up")
        + source("cross/{region}/+")
        + source("cross/+/{region}")
    )
    assert made.config.sources[0] not in made.partitioning.pinned
    assert len(made.partitioning.pinned) == 5
    assert (
        '"*.alive.*.now": "unflap.in.{{partition(16,2)}}.{{wildcard(1)}}.alive.{{wildcard(2)}}.now"'
        in made.server_config()
    )


def test_gateways_default_to_the_brokers_url_on_each_server(plan):
    brokers = plan('[broker]\nurl = "mqtts://any"').brokers
    assert [broker.url for broker in brokers] == ["mqtts://a:8883", "mqtts://[::1]:8883"]


@pytest.mark.parametrize(
    ("config", "table", "cause"),
    [
        ("", 'servers = ["a:4222"]', "must look like nats://"),
        ("", "servers = []", "cluster.servers"),
        ("", 'servers = ["nats://me:hunter2@a:4222"]', "must not hold a login"),
        ("", SERVERS + '\ngateways = ["mqtt://me:hunter2@a"]', "must not hold a login"),
        ("", SERVERS + "\npartition = 3", "nearest valid one is 'partitions'"),
        ('[broker]\nurl = "mqtts://a"', SERVERS + '\ngateways = ["mqtt://a"]', "must use TLS"),
        ('[broker]\nprotocol = "5"', SERVERS, "3.1.1 only"),
        (source("a/b", region="front door"), SERVERS, "cannot carry 'front door'"),
        (source("a/*/{region}"), SERVERS, "cannot carry"),
        (source("+/a/b/{region}"), SERVERS, "fixed level"),
        (source("unflap/status/1", region="a"), SERVERS, "own output"),
    ],
)
def test_what_cannot_work_is_refused(plan, config, table, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        plan(config, table)
    assert "hunter2" not in str(refusal.value)


def unflap(*arguments, first=""):
    code = f"import sys\n{first}\nfrom unflapd.cli import main\nmain()"
    return subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)


def test_without_the_extra_a_worker_says_what_to_install_and_the_config_still_prints():
    without = "sys.modules['nats'] = None"
    worker = unflap("worker", "--index", "0", "--of", "1", first=without)
    assert (worker.returncode, "unflap[cluster]" in worker.stderr) == (2, True)
    printed = unflap("cluster-config", "--config", EXAMPLE, first=without)
    assert printed.stdout == Plan(load_config(EXAMPLE)).server_config() + "\n"


@pytest.mark.parametrize(("index", "workers"), [(2, 2), (-1, 2), (0, 0), (0, 17)])
def test_an_impossible_share_is_refused(plan, index, workers):
    with pytest.raises(InputError):
        plan().share(index, workers)


def test_a_cluster_that_was_set_up_for_the_first_release_keeps_its_mappings(plan):
    made = plan(UPGRADED_CONFIG, SERVERS + "\npartitions = 1")
    assert made.server_config() + "\n" == (RELEASE / "cluster" / "unflap.conf").read_text()
    mixed = plan(source("a/{region}") + source("door", region="hall")).server_config()
    assert '"a.*": "unflap.in.{{partition(16,1)}}.a.{{wildcard(1)}}"' in mixed
    assert '"door": "unflap.in.0.door"' in mixed


TIMED = {"model": "score", "off_after": "1m"}
JOINING = [
    source("motion/{region}", **TIMED),
    source("radar/+/{room}", **TIMED),
    source("door/hall", region="hall", **TIMED),
    source("door/yard", region="yard", availability_topic="bridge", **TIMED),
    source("door/shed", region="shed", availability_topic="bridge", **TIMED),
    source("cam/{camera}/{kind}", availability_topic="up/{camera}", **TIMED),
    source("people/{region}", region="{region}-person", **TIMED),
    source("cars/{region}", region="{region}-car", **TIMED),
    source("mat/{region}", availability_topic="mats", **TIMED),
    source("bell", region="hall-person", **TIMED),
]


@pytest.mark.parametrize("count", [2, 3])
def test_all_the_inputs_of_a_region_meet_in_one_partition(plan, count):
    for sources in combinations(JOINING, count):
        partitioning = plan("".join(sources)).partitioning
        for name in ("hall", "yard", "shed", "hall-person", "yard-car"):
            assert len(partitioning.of_region(name)) <= 1, sources


def test_the_regions_of_a_house_meet_in_one_partition(plan):
    rooms = source("home/{region}", house="home", **TIMED)
    door = source("door", region="front-door", house="home", **TIMED)
    partitioning = plan(rooms + door + JOINING[1]).partitioning
    for name in ("front-door", "hall", "study", "kitchen"):
        assert partitioning.of_region(name) == {0}


@pytest.mark.parametrize("chosen", [(0, 1, 2), (2, 5), (5, 9), (6, 7, 9)])
def test_sources_that_join_are_still_spread(plan, chosen):
    assert plan("".join(JOINING[index] for index in chosen)).partitioning.pinned == []
