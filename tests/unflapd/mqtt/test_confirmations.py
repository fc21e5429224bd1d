import pytest

from unflapd.mqtt.confirmations import Confirmations


@pytest.mark.parametrize(
    ("receiving", "overtaken", "seconds"), [(False, False, 5), (True, True, 5), (True, False, 60)]
)
def test_a_confirmation_may_take_longer_behind_a_backlog(receiving, overtaken, seconds):
    confirmations, now = Confirmations(), 0.0
    confirmations.awaited[7] = None
    while not confirmations.overdue(now):
        confirmations.receiving, now = receiving, now + 0.25
        if overtaken:
            confirmations.confirm(8)
    assert now == pytest.approx(seconds, abs=0.5)


def test_progress_and_our_own_stalls_are_no_reason_to_reconnect():
    confirmations = Confirmations()
    confirmations.awaited.update(dict.fromkeys(range(1, 50)))
    for packet_id in range(1, 49):
        assert not any(confirmations.overdue(3 * packet_id + second) for second in range(3))
        assert confirmations.confirm(packet_id)
    assert not any(confirmations.overdue(now) for now in (150, 1000))
    assert not confirmations.confirm(1)
