import pytest

from unflapd.runtime.clock import Uptime
from unflapd.runtime.listening import Listening


def caught_up():
    listening = Listening(Uptime())
    listening.echoed(listening.connected(0.0), 0.0)
    return listening


def run(listening, start, stop, messages=0, answers=False):
    """A turn of the loop every tenth of a second. Returns the echoes that it sent."""
    echoes = []
    for tenth in range(start * 10 + 1, stop * 10 + 1):
        if echo := listening.update(tenth / 10, messages):
            echoes.append(echo)
            if answers:
                listening.echoed(echo, tenth / 10)
    return echoes


def test_a_quiet_daemon_counts_all_its_time_and_sends_no_echo():
    listening = caught_up()
    assert run(listening, 0, 100) == []
    assert listening._uptime.clock == pytest.approx(100)


def test_a_busy_daemon_that_keeps_up_counts_all_its_time():
    listening = caught_up()
    assert run(listening, 0, 100, messages=500, answers=True)
    assert listening._uptime.clock == pytest.approx(100)


def test_time_behind_is_not_counted():
    listening = caught_up()
    (echo,) = run(listening, 0, 20, messages=500)
    assert listening._uptime.clock < 2
    listening.echoed(echo, 20.0)
    run(listening, 20, 30, messages=500, answers=True)
    assert 10 < listening._uptime.clock < 12


def test_time_stalled_or_disconnected_is_not_counted():
    listening = caught_up()
    listening.update(600.0, 0)
    assert (listening._uptime.clock, listening.catching_up) == (0, True)
    listening.echoed(listening.connected(1200.0), 1200.0)
    run(listening, 1200, 1201)
    assert listening._uptime.clock == pytest.approx(1)


def test_the_clock_runs_where_echoes_never_come_back():
    listening = Listening(Uptime())
    listening.connected(0.0)
    assert run(listening, 0, 100, messages=500) == []
    assert listening._uptime.clock == pytest.approx(70, abs=0.2)


def test_a_late_echo_does_not_vouch_for_what_queued_up_behind_it():
    listening = caught_up()
    (first,) = run(listening, 0, 5, messages=500)
    listening.echoed(first, 5.0)
    assert len(run(listening, 5, 10, messages=500)) == 1
    assert listening.behind and listening._uptime.clock < 2


def test_a_few_slow_messages_are_a_backlog_too():
    listening = caught_up()
    for turn in range(20):
        listening.update(turn / 2, 1)
        listening.worked(turn / 2, turn / 2 + 0.45)
        listening.update(turn / 2 + 0.45, 0)  # the broker's next window is on its way
    assert listening.behind and listening._uptime.clock < 1


def test_a_slow_network_is_no_backlog():
    listening, on_its_way = Listening(Uptime()), []
    listening.echoed(listening.connected(0.0, round_trip=1.0), 0.5)
    for tenth in range(5, 1000):
        if echo := listening.update(tenth / 10, 500):
            on_its_way = [echo, tenth + 5]
        if on_its_way[1:] == [tenth]:
            listening.echoed(on_its_way[0], tenth / 10)
    assert listening._uptime.clock > 99
