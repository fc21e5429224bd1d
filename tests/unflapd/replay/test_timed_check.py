"""The check against an offline pass, for regions that count seconds."""

import json

import msgspec
import pytest

from tests.unflapd.entry_point import unflap
from tests.unflapd.replay.chance import KINDS, Chance, as_items, configure, save
from unflap.decoding.timed import TimedDecoder
from unflapd.payloads.messages import Message

SEEDS = 6
REPLAY = "replay day.jsonl --config c.toml"


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def disturbed(items, chance):
    """With restarts, readings that a broker or a device held back, and ends of sequences."""
    random = chance.random
    sends_times = random.random() < 0.5
    missed = 0.0  # seconds for which the clock has stood still
    held = []
    to_hold = 0
    is_outage = False
    for item in items:
        if type(item) is Message and item.payload != b"nan":
            value = json.loads(item.payload)
            document = {"values" if isinstance(value, list) else "score": value}
            if sends_times:
                document["ts"] = item.time
            if random.random() < 0.01:
                document["end"] = True
            item.payload = json.dumps(document).encode()
        if not held and random.random() < 0.03:
            to_hold = random.integers(2, 30)
            is_outage = random.random() < 0.6
        held.append(item)
        if len(held) < to_hold and type(item) is Message:
            continue
        waited = item.time - held[0].time if is_outage else 0.0
        missed += waited
        arrival = {"time": item.time, "clock": round(item.clock - missed, 3)}
        if waited and random.random() < 0.3:  # the broker has not queued them
            held = held[-1:]
            waited = 0.0
        for late in held:
            queued = {"waited": waited} if type(late) is Message else {}
            yield msgspec.structs.replace(late, **arrival, **queued)
        held = []
        to_hold = 0


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "frames"])
def test_online_equals_offline_whatever_happens_on_the_way(kind, seed):
    chance = Chance(kind, seed)
    save(disturbed(as_items(chance.traffic(), chance.end + 200), chance))
    configure(chance.sources)
    ran = unflap(f"{REPLAY} --json")
    summary = json.loads(ran.out or pytest.fail(ran.err))
    assert (summary["mismatches"], summary["rejected"]) == (0, 0)
    assert summary["sequences"] > 1 or summary["frames"] > 100


def test_a_region_that_begins_active_has_not_flipped():
    save(as_items([(0, "a", "ON")], 100))
    configure([{"topic": "a"}])
    online = unflap(f"{REPLAY} --json").json()["online"]
    assert (online["episodes"], online["flips"]) == (1, 0)


def test_readings_alone_are_right_from_the_start():
    save(as_items([(0, "a", "OFF"), (50, "a", "ON"), (70, "a", "OFF")], 100), [(50, 70)])
    configure([{"topic": "a"}])
    alone = unflap(f"{REPLAY} --intervals stays.csv --json").json()["independent"]
    assert (alone["accuracy"], alone["flips"]) == (1, 2)


@pytest.mark.parametrize("pace", [0.5, 2])
def test_a_decoder_that_keeps_the_wrong_pace_is_found_out(monkeypatch, pace):
    save(as_items([(0, "a", 0), (50, "a", 1), (54, "a", 0), (100, "a", 1), (109, "a", 0)], 200))
    configure([{"topic": "a", "on_after": "6s", "off_after": "6s"}])
    assert unflap(REPLAY).status == 0

    step = TimedDecoder._step
    wait = TimedDecoder._wait
    monkeypatch.setattr(TimedDecoder, "_step", lambda self, seconds: step(self, seconds * pace))
    monkeypatch.setattr(TimedDecoder, "_wait", lambda self: wait(self) / pace)
    ran = unflap(REPLAY)
    assert (ran.status, "That is a bug" in ran.out) == (1, True)
    assert json.loads(unflap(f"{REPLAY} --json").out)["mismatches"] > 0
