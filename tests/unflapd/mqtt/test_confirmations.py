import pytest

from unflapd.mqtt.confirmations import Confirmations


@pytest.mark.parametrize(
    ("receiving", "overtaken", "seconds"), [(False, False, 5), (True, True, 5), (True, False, 60)]
)
def test_a_confirmation_may_take_longer_behind_a_backlog(receiving, overtaken, seconds):
    confirmations, now = Confirmations(), 0.0
    while not confirmations.overdue(7, now):
        confirmations.receiving, now = receiving, now + 0.25
        if overtaken:
            confirmations.confirmed(8)
    assert now == pytest.approx(seconds, abs=0.5)


def test_progress_and_our_own_stalls_are_no_reason_to_reconnect():
    confirmations = Confirmations()
    assert not any(confirmations.overdue(1 + second // 3, second) for second in range(100))
    assert not confirmations.overdue(34, 1000)
