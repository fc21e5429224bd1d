import os

import pytest

from tests.unflapd.entry_point import unflap
from unflapd.replay import cores
from unflapd.tools.train import searching


@pytest.fixture(autouse=True)
def three_cores(monkeypatch):
    if not hasattr(os, "fork"):
        pytest.skip("there is no fork")
    monkeypatch.setattr(cores, "count_cores", lambda: 3)


def test_results_come_in_the_order_of_their_jobs_from_several_processes():
    shares = []
    results = cores.over_cores(lambda job: (job, os.getpid()), range(8), shares.append)
    jobs, processes = zip(*results, strict=True)
    assert (jobs, len(set(processes)), shares[-1]) == (tuple(range(8)), 3, 1)


def test_the_share_of_a_child_that_dies_is_done_here():
    parent = os.getpid()

    def work(job):
        return job if os.getpid() == parent else os._exit(1)

    assert cores.over_cores(work, range(5), lambda _: None) == [0, 1, 2, 3, 4]


def test_an_error_in_any_share_is_raised():
    with pytest.raises(ZeroDivisionError):
        cores.over_cores(lambda job: 1 / job, [1, 0, 2], lambda _: None)


def test_tuning_gives_the_same_on_several_cores(monkeypatch):
    alone = unflap("tune --json").json()
    monkeypatch.setattr(searching, "_WORTH_SPREADING", 0)
    assert unflap("tune --json").json() == alone
