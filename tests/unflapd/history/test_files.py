"""The history's file: its limits, what others can read in it, and all that can go wrong with it."""

import contextlib
import random
import shutil
import sqlite3
import subprocess
import threading
from concurrent.futures import Future
from pathlib import Path

import pytest

from tests.unflapd.entry_point import unflap
from tests.unflapd.history.house import DAY, WASHER, alerts_in, ids, wash
from unflapd.history import spool
from unflapd.history.database import Database
from unflapd.history.reading import History
from unflapd.payloads.messages import Message, Time

METERS = '[[source]]\ntopic = "m/{region}"\nmodel = "score"\non_after = "5s"\noff_after = "5s"'


def connect(house):
    return contextlib.closing(sqlite3.connect(house.database, isolation_level=None))


def size(house):
    files = [Path(f"{house.database}{suffix}") for suffix in ("", "-wal", "-spool")]
    return sum(path.stat().st_size for path in files if path.exists())


def meter(house, rounds, seed=0):
    """Ten noisy meters, which flip every 20 s. Returns the history's largest size."""
    chance = random.Random(seed)
    largest = 0
    for _ in range(rounds):
        for _ in range(4):
            level = house.clock // 20 % 2
            payloads = (b"%r" % (level + chance.uniform(-0.2, 0.2)) for _ in range(10))
            moment = house.time, house.clock
            house.give(*(Message(f"m/{at}", text, *moment) for at, text in enumerate(payloads)))
            house.wait(1)
        largest = max(largest, size(house.written()))
    return largest


def wash_slowly(house, times):
    """No faster than the disk."""
    for _ in range(times):
        wash(house, 1).written()
    return house


# The limits.


def test_the_oldest_go_first_when_the_limit_is_reached(houses):
    house = houses(f"history_limit = 40000\n{WASHER}", days_ago=9)
    largest = max(size(wash_slowly(house, 1)) for _ in range(150))
    assert 5_000 < largest <= 40_000
    kept = house.listed()
    assert 0 < len(kept) < 300
    assert kept == ids(house.alerts[-len(kept) :])


def test_a_busy_history_stays_within_its_limit_with_its_log(houses):
    house = houses(f"history_limit = 200000\n{METERS}")
    assert 100_000 < meter(house, 400) <= 200_000
    kept = house.listed()
    assert 100 < len(kept) < len(house.alerts)
    assert kept == ids(house.alerts[-len(kept) :])


def test_a_limit_that_is_lowered_shrinks_the_file(houses):
    house = houses(f"history_limit = 400000\n{METERS}")
    assert meter(house, 300) > 200_000
    house.configure(f"history_limit = 100000\n{METERS}")
    house.reload()
    assert meter(house, 20) <= 100_000
    assert house.listed()[-20:] == ids(house.alerts[-20:])


def test_a_long_read_neither_bursts_the_limit_nor_loses_an_alert(houses):
    house = houses(f"history_limit = 200000\n{METERS}").written()
    with connect(house) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM alerts").fetchall()
        assert meter(house, 50) <= 200_000
        assert len(house.listed()) < len(house.alerts)
    meter(house, 10)
    assert house.listed() == ids(house.alerts)


def test_what_is_older_than_the_setting_goes(houses):
    house = wash_slowly(houses(f'history = "1d"\n{WASHER}'), 40)
    kept = set(house.listed())
    day_ago = house.time - DAY
    assert {alert.id for alert in house.alerts if alert.decided > day_ago} <= kept
    assert not {alert.id for alert in house.alerts if alert.decided < day_ago - 7200} & kept


def test_it_also_goes_while_nothing_happens(houses):
    house = wash(houses(f'history = "1d"\n{WASHER}'), 1)
    for _ in range(2 * 26):
        house.wait(1800).written()
    assert house.listed() == []


def test_what_grew_old_while_the_daemon_was_off_goes_once_the_time_has_held(houses):
    house = wash(houses(days_ago=45), 2)
    house.restart(away=40 * DAY)
    assert wash_slowly(house, 30).listed() == ids(house.alerts[4:])


@pytest.mark.parametrize("washes", [2, 50])
def test_one_start_forty_days_ahead_deletes_nothing(houses, washes):
    house = wash_slowly(houses(days_ago=9), washes)
    house.restart(away=40 * DAY)
    wash_slowly(house, 7).restart(away=0, step=-40 * DAY)
    assert wash_slowly(house, 30).listed() == ids(house.alerts)


# Other readers.


def test_plain_sqlite_tells_which_regions_alerted_most_this_week(houses):
    house = houses(METERS, days_ago=9)
    for region, times, then in (("attic", 9, 5 * DAY), ("hall", 3, 0), ("yard", 2, 0)):
        for _ in range(times):
            house.hold(f"m/{region}", 1, 60).hold(f"m/{region}", 0, 60)
        house.wait(then)
    query = """
        SELECT region, count(*) AS alerts FROM alerts
        WHERE state != 'idle' AND time > unixepoch('now', '-7 days')
        GROUP BY region ORDER BY alerts DESC
    """
    with connect(house.committed()) as reader:
        assert reader.execute(query).fetchall() == [("hall", 3), ("yard", 2)]


async def test_the_view_has_all_that_was_published_and_what_was_marked_wrong(washer):
    await washer.past.mark_wrong("washer", washer.alerts[1].id)
    keys = "id", "episode", "region", "state", "previous", "time", "decided", "lasted", "reason"
    keys += "muted", "forced", "frame"
    with connect(washer) as reader:
        rows = reader.execute(f"SELECT {', '.join(keys)} FROM alerts").fetchall()
        assert rows == [tuple(getattr(alert, key) for key in keys) for alert in washer.alerts]
        assert reader.execute("SELECT wrong FROM alerts").fetchall() == [(0,), (1,)]


# The spool.


def count_rows(house, table):
    with connect(house.written()) as reader:
        return reader.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


def alert_twice(house):
    return house.hold("plug", 900, 200).hold("plug", 1, 400).written()


def test_alerts_are_listed_at_once_but_committed_only_every_quarter_of_an_hour(houses):
    house = alert_twice(houses())
    assert len(house.alerts) == 2
    assert house.listed() == ids(house.alerts)
    assert count_rows(house, "recent") == count_rows(house, "alerts") == 0
    house.wait(300)
    assert count_rows(house, "recent") == 1
    assert count_rows(house, "alerts") == 2
    assert house.listed() == ids(house.alerts)


def test_a_stopped_daemon_leaves_everything_in_the_database(houses):
    house = alert_twice(houses())
    house.stop()
    assert [path.name for path in house.folder.iterdir()] == ["history.db"]
    assert house.listed() == ids(house.alerts)


def test_a_spool_that_outlives_its_commit_is_not_taken_twice(houses):
    house = alert_twice(houses())
    spooled = spool.read(house.database)
    house.stop()
    spool.path_beside(house.database).write_bytes(spooled)
    assert house.listed() == ids(house.alerts)
    house.start()
    assert alert_twice(house).listed() == ids(house.alerts)


def test_a_spool_that_was_cut_anywhere_keeps_what_came_before(houses, tmp_path):
    house = alert_twice(houses())
    house.recorder.writer.submit(lambda database: database._execute("PRAGMA wal_checkpoint"))
    spooled = spool.read(house.written().database)
    counts = []
    for cut in [*range(0, len(spooled), 97), len(spooled)]:
        copy = tmp_path / f"{cut}.db"
        subprocess.run(["cp", house.database, copy], check=True)  # this process holds locks on it
        spool.path_beside(copy).write_bytes(spooled[:cut] + bytes(9))
        with History(copy) as history:
            before_a_start = list(history.alerts(history.parts, None))
        Database(copy, DAY, 1e6).close()
        with History(copy) as history:
            assert list(history.alerts(history.parts, None)) == before_a_start
        counts.append(len(before_a_start))
    assert counts == sorted(counts)
    assert {*counts} == {0, 1, 2}


def test_a_spool_whose_channels_a_power_cut_has_undone_still_gives_its_alerts(houses, tmp_path):
    house = alert_twice(houses())
    copy = tmp_path / "copy.db"
    with History(house.database) as history:
        history.copy_to(copy)
    with contextlib.closing(sqlite3.connect(copy, isolation_level=None)) as other:
        other.execute("DELETE FROM channels")
    Database(copy, DAY, 1e6).close()
    with History(copy) as history:
        assert ids(history.alerts(history.parts, None)) == ids(house.alerts)


# Trouble.


@pytest.mark.parametrize("harm", ["substr(content, 1, 9)", "zeroblob(length(content))", "x''"])
def test_damaged_readings_cost_only_themselves_and_are_named(houses, harm):
    house = wash(houses(), 12)
    house.stop()
    with connect(house) as other:
        first = "SELECT min(key) FROM blocks JOIN channels ON id = channel"
        first += " WHERE description ->> 'kind' = 'number'"
        other.execute(f"UPDATE blocks SET content = {harm} WHERE key = ({first})")
    assert unflap("history --json --config", house.file).out.count('"kind":"alert"') == 24
    result = unflap("replay --history 3d --json --config", house.file)
    assert f"skipped some readings in {house.database}: they are damaged" in result.err
    assert 9 <= result.json()["difference"]["same"] < 24


@pytest.mark.parametrize("first_damaged", [0, 1024])
def test_a_damaged_file_is_named_then_set_aside_and_no_later_alert_is_lost(houses, first_damaged):
    house = wash(houses(), 2)
    house.stop()
    whole = house.database.read_bytes()
    damaged = whole[:first_damaged].ljust(len(whole), b"\xff")
    house.database.write_bytes(damaged)
    result = unflap("history --config", house.file)
    assert (result.status, f"cannot read {house.database}" in result.err) == (2, True)

    house.start()
    assert wash_slowly(house.written(), 2).listed() == ids(house.alerts[4:])
    assert (house.folder / "damaged-history.db").read_bytes() == damaged


def test_damage_under_a_running_daemon_is_noticed_without_a_restart(houses):
    house = wash(houses(), 2).written()
    house.recorder.writer.submit(Database.sync).result()
    ruin = f"dd if=/dev/zero of={house.database} bs=512 seek=1 count=30 conv=notrunc status=none"
    subprocess.run(ruin.split(), check=True)  # closing it here would drop this process's locks
    assert wash_slowly(house, 2).listed() == ids(house.alerts[4:])
    assert (house.folder / "damaged-history.db").exists()


async def test_corrections_are_rescued_from_a_damaged_file(washer):
    await washer.past.mark_missed("washer", washer.began + 600, washer.began + 625)
    washer.stop()
    with connect(washer) as other:
        (page,) = other.execute(
            "SELECT rootpage FROM sqlite_schema WHERE name = 'parts'"
        ).fetchone()
    with washer.database.open("r+b") as file:
        file.seek(512 * (page - 1))
        file.write(b"\xff" * 512)
    washer.start()
    with History(washer.written().wait(20).written().database) as history:
        assert [correction.kind for correction in history.stored_corrections()] == ["missed"]


def test_a_log_that_was_cut_anywhere_keeps_what_came_before(houses, tmp_path):
    house = houses()
    house.recorder.writer.submit(Database.sync).result()
    house.hold("plug", 900, 200).committed().hold("plug", 1, 400).committed()
    log = house.database.with_name("history.db-wal").read_bytes()
    counts = []
    for cut in [*range(0, len(log), 701), len(log)]:
        copy = shutil.copy(house.database, tmp_path / f"{cut}.db")
        (tmp_path / f"{cut}.db-wal").write_bytes(log[:cut])
        with History(copy) as history:
            counts.append(len(history.latest(9)[0]))
    assert counts == sorted(counts)
    assert {*counts} == {0, 1, 2}


def test_a_later_format_is_left_as_it_is(houses):
    house = wash(houses(), 1)
    house.stop()
    with connect(house) as other:
        other.execute("PRAGMA user_version = 9")
    later = house.database.read_bytes()
    house.start()
    wash_slowly(house, 2).stop()
    assert house.database.read_bytes() == later
    assert "format 9; upgrade unflap" in unflap("history --config", house.file).err


async def test_after_a_full_disk_it_goes_on_and_shows_the_gap(houses, monkeypatch):
    def full(*_):
        raise sqlite3.OperationalError("database or disk is full")

    house = wash(houses(), 1).written()
    with monkeypatch.context() as patch:
        patch.setattr(Database, "transaction", full)
        patch.setattr(spool, "append", full)
        house.hold("plug", 900, 200).written().hold("plug", 1, 400).written()
    wash(house.wait(20), 1)
    drawn = await house.past.timeline("washer", house.began, house.time)
    assert [alert["id"] for alert in drawn["alerts"]] == ids(house.alerts)
    (gap,) = drawn["gaps"]
    assert gap["reason"] == "not recorded"
    assert (gap["start"] - house.began, gap["end"] - house.began) == pytest.approx((4000, 4620))
    assert not any(record for key, record in house.stored.items() if key.startswith("#history"))


def test_a_folder_that_is_deleted_comes_back(houses):
    house = wash(houses(), 1).written()
    shutil.rmtree(house.folder)
    house.hold("plug", 2, 20).written()
    assert wash_slowly(house, 1).listed() == ids(house.alerts[2:])


@contextlib.contextmanager
def hanging(house):
    released = threading.Event()
    house.written().recorder.writer.submit(lambda _: released.wait())
    try:
        yield
    finally:
        released.set()


def test_a_disk_that_hangs_is_waited_for_once_and_gets_its_alerts_after(houses, monkeypatch):
    house = houses()
    waits = []
    result = Future.result

    def counting(future, timeout=None):
        waits.append(timeout)
        return result(future, timeout)

    with hanging(house), monkeypatch.context() as patch:
        patch.setattr(Future, "result", counting)
        assert len(wash(house, 3).alerts) == 6
    assert len([seconds for seconds in waits if seconds != 0]) == 1
    assert house.written().listed() == ids(house.alerts)


def test_what_waits_for_a_disk_that_hangs_stops_growing(houses, monkeypatch):
    monkeypatch.setattr("unflapd.history.recorder._LARGEST_BACKLOG", 2000)
    house = houses()
    with hanging(house):
        waiting = wash(house, 5).recorder.writer._jobs.qsize()
        assert wash(house, 5).recorder.writer._jobs.qsize() == waiting
    assert house.written().wait(20).written().listed() == ids(house.alerts)


def test_a_reload_does_not_wait_for_a_disk_that_hangs(houses, monkeypatch):
    house = houses()
    join = threading.Thread.join

    def join_elsewhere(thread, timeout=None):
        assert timeout == 0 or threading.current_thread() is not threading.main_thread()
        join(thread, timeout)

    with hanging(house), monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "join", join_elsewhere)
        wash(house, 1).configure(f'history = "9d"\n{WASHER}')
        house.reload()
        wash(house, 1)
    assert house.written().listed() == ids(house.alerts)


@pytest.mark.parametrize("killed_after", ["the decision", "the commit", "the write"])
def test_a_crash_at_any_step_of_an_alert_leaves_it_in_the_history_once(houses, killed_after):
    house = houses().hold("plug", 900, 179)
    committed = dict(house.stored)
    events = house.engine.process([Time(house.time + 1, house.clock + 1)])
    house.recorder.hear(events)
    if killed_after != "the decision":
        committed = house.stored | house.engine.checkpoint()
        house.alerts += alerts_in(events)
    if killed_after == "the write":
        house.recorder.tick(house.time + 1)
    house.recorder.writer.close(patience=None)

    house.stored = committed
    house.start(away=5)
    (published,) = house.wait(1).alerts
    assert house.written().listed() == [published.id]


def test_a_flood_of_refusals_takes_little_room(houses):
    house = houses('[[source]]\ntopic = "plug/{region}"\nmodel = "score"')
    for count in range(2000):
        house.hold(f"plug/{count % 100}", "junk", 0.01)
    house.stop()
    with History(house.database) as history:
        _, refusals = history.latest(10_000)
    assert (len(refusals), sum(refusal.count for refusal in refusals)) == (61, 2000)


def test_readings_that_come_together_in_a_quiet_house_are_written_within_a_second(houses):
    house = houses().wait(60)
    for watts in range(5):
        house.hold("plug", watts, 0.001)
    house.wait(1).recorder.writer.submit(lambda _: None).result()  # as a kill would leave it
    with History(house.database) as history:
        trace = history.trace(
            history.parts[-1],
            "washer",
            only=[c for c in history.channels("washer").values() if c.topic],
        )
    (channel,) = trace.series
    assert trace.rows(channel)["values"].ravel().tolist() == [0, 1, 2, 3, 4]
