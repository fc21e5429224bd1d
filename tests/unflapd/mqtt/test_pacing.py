import pytest

from unflapd.mqtt.pacing import Pacing


@pytest.mark.parametrize(
    ("rate", "rest"),
    [(10, 0), (500, 0), (1000, 0.002), (5000, 0.002), (10_000, 0.001), (20_000, 0)],
)
def test_only_a_steady_stream_waits_and_never_for_a_whole_window(rate, rest):
    pacing, now, waited = Pacing(), 0.0, 0.0
    for _ in range(500):
        messages = max(1, round(rate * waited))
        now += messages / rate
        waited = pacing.rest(messages, now)
    assert (waited, messages < 20) == (rest, True)
    assert pacing.rest(0, now + waited) == 0
