import json
import random

import numpy as np
import pytest

from tests.unflapd.entry_point import unflap
from tests.unflapd.history.house import DAY, wash
from tests.unflapd.history.test_past import visit

SOURCES = """
[[source]]
topic = "motion/+"
region = "room"
model = "score"
on_after = "2s"
off_after = "2m"
availability_topic = "bridge"
[[source]]
topic = "door"
region = "room"
model = "score"
role = "door"
off_after = "2m"
[[source]]
topic = "plug"
field = "power"
region = "washer"
model = "score"
threshold = 10
scale = 20
reports = "samples"
on_after = "30s"
off_after = "1m"
[[source]]
topic = "plug"
field = "heat"
region = "heater"
model = "score"
[[source]]
topic = "ble/{region}/{label}"
model = "classes"
labels = ["a", "b", "c"]
on_after = "20s"
[[source]]
topic = "bed"
region = "bed"
model = "classes"
labels = ["sit", "lie", "walk"]
[[source]]
topic = "radar"
field = "moving"
region = "desk"
model = "score"
off_after = "0s"
[[source]]
topic = "radar"
field = "light"
region = "lamp"
model = "score"
[[source]]
topic = "radar"
field = "still"
region = "desk"
model = "score"
off_after = "0s"
[[source]]
topic = "bell"
region = "porch"
model = "score"
reports = "triggers"
off_after = "1m"
[[source]]
topic = "buffered"
field = "celsius"
time_field = "at"
region = "fridge"
model = "score"
threshold = 8
on_after = "30s"
off_after = "30s"
[[source]]
topic = "humidity"
region = "shower"
model = "score"
change_over = "10m"
threshold = 5
off_after = "1m"
[[source]]
topic = "scores"
region = "gate"
model = "score"
penalty = 1
lag = 3
[[source]]
topic = "grid"
region = "yard"
model = "coverage"
[[source]]
topic = "grid/timed"
region = "lawn"
model = "coverage"
on_after = "2s"
off_after = "5s"
"""
REGIONS = {"room", "washer", "heater", "watch", "bed", "desk", "lamp", "porch", "fridge", "shower"}
REGIONS |= {"gate", "yard", "lawn"}


def act(house, chance):
    flags = {"qos": chance.choice([0, 1]), "retained": chance.random() < 0.05}
    flags["waited"] = chance.choice([0] * 9 + [40])
    heat = chance.choice([0.1, 0.45, 0.9])
    radar = {field: chance.random() < 0.5 for field in ("moving", "light", "still")}
    scores = [chance.random() for _ in range(chance.choice([1, 2, 40]))]
    grid = [[chance.choice([0.1, 0.55, 0.9])] * 12] * 12
    topic, payload = chance.choice(
        [
            (f"motion/{chance.randrange(2)}", chance.choice(["ON", "OFF", "OFF", "nan"])),
            ("door", chance.choice(["ON", "OFF"])),
            ("bridge", chance.choice(["online", "online", "offline"])),
            ("plug", {"power": chance.choice([0, 4, 17, 900]), "heat": heat}),
            (f"ble/watch/{chance.choice('abc')}", chance.randrange(-90, -40)),
            ("bed", chance.choice(["sit", "lie", "walk", "nan"])),
            ("radar", radar),
            ("bell", "ON"),
            ("buffered", {"celsius": chance.choice([4, 12]), "at": house.time - 90 * heat}),
            ("humidity", chance.randrange(50, 70)),
            ("scores", {"frames": scores, "end": chance.random() < 0.1}),
            (chance.choice(["grid", "grid/timed"]), chance.choice([grid] * 9 + ["nan"])),
            ("unflap/room/command", chance.choice([{"mute": "3m"}, {"mute": False}])),
        ]
    )
    house.send(topic, payload, **flags).wait(chance.choice([0, 0.3, 7, 45, 99]) * chance.random())
    if chance.random() < 0.01:
        chance.choice([house.restart, house.reconnect])(away=chance.uniform(1, 500))
    if chance.random() < 0.003:
        house.reload()


def told(alerts):
    return sorted(
        (a.region, round(a.decided, 3), round(a.time, 3), a.state, a.id, a.reason, a.muted)
        for a in alerts
    )


@pytest.mark.parametrize("seed", range(3))
def test_with_unchanged_settings_any_span_gives_the_alerts_that_were_published(houses, seed):
    house, chance = houses(SOURCES), random.Random(seed)
    for _ in range(1500):
        act(house, chance)
    assert {alert.region for alert in house.alerts} == REGIONS
    for start in (0, house.time - 9000, house.time - 500):
        published = [alert for alert in house.alerts if alert.decided >= start]
        assert told(house.replayed(start)) == told(published)


@pytest.mark.parametrize("timing", ["", 'off_after = "2s"'])
def test_grids_and_their_zones_replay_from_their_evidence(houses, timing):
    zones = "zones = {left = [0, 0, 8, 3], right = [0, 3, 8, 5]}"
    house = houses(f'[[source]]\ntopic = "a/{{region}}"\nmodel = "presence"\n{zones}\n{timing}')
    visit(house, "a/hall").send("a/hall", np.full((8, 8), None).tolist()).restart(away=5)
    visit(house, "a/hall", seed=1)
    assert [alert.region for alert in house.alerts] == ["hall-right"] * 4
    assert told(house.replayed()) == told(house.alerts)


def test_batches_and_the_ends_of_sequences_replay_as_they_came(houses):
    house = houses('[[source]]\nmodel = "score"')
    for scores in ([0, 0, 1], [1, 0, 0, 0], [0, 1], [0]):
        house.hold("unflap/a/frame", {"frames": scores, "end": True}, 1)
    assert len(house.alerts) == 4
    assert told(house.replayed()) == told(house.alerts)


@pytest.mark.parametrize("timing", ["", 'on_after = "2s"\noff_after = "2s"'])
def test_replayed_alerts_have_the_seq_and_ts_that_were_published(houses, timing):
    house = houses(f'[[source]]\nmodel = "score"\n{timing}')
    for seq, score in enumerate([0, 0, 0, 1, 1, 1, 1, 0, 0, 0, 0], 100):
        house.hold("unflap/a/frame", {"score": score, "seq": seq, "ts": f"at {seq}"}, 1)
    assert [alert.mark.seq for alert in house.alerts] == [103, 107]
    file = house.written().file.with_name("published.jsonl")
    unflap("replay --history 3d --config", house.file, "--published", file)
    lines = map(json.loads, file.read_text().splitlines())
    alerts = [line["payload"] for line in lines if line["topic"].endswith("alert")]
    assert [(alert["seq"], alert["ts"]) for alert in alerts] == [(103, "at 103"), (107, "at 107")]


@pytest.mark.parametrize("step", [3 * DAY, 600, -600, -3 * DAY])
@pytest.mark.parametrize("while_stopped", [False, True])
def test_steps_of_the_system_s_time_change_no_replayed_alert(houses, step, while_stopped):
    house = wash(houses(days_ago=9), 2)
    for seconds in (step, -step):
        house.send("unflap/washer/command", {"mute": "10m"}).hold("plug", 900, 100)
        if while_stopped:
            house.restart(away=1, step=seconds)
        else:
            house.set_time(seconds)
        wash(house, 3)
    for start in (0, house.began, house.time - 3000):
        published = [alert for alert in house.alerts if alert.decided >= start]
        assert told(house.replayed(start)) == told(published)


def test_a_replay_from_a_start_with_a_step_takes_that_step_once(houses):
    house = houses().hold("plug", 1, 60).send("unflap/washer/command", {"mute": "10m"})
    house.hold("plug", 900, 100).restart(away=1, step=DAY + 7200)
    wash(house, 1)
    assert told(house.replayed(house.began + DAY + 7200)) == told(house.alerts)


async def test_the_level_is_drawn_where_hours_hold_nothing_but_repeats(houses):
    house = houses()
    for _ in range(30):
        house.hold("plug", 900, 600)
    drawn = await house.past.timeline("washer", house.time - 600, house.time)
    assert set(drawn["level"]["last"]) == {1}
