import os
import shutil
import threading
import time

import pytest

from tests.unflapd.entry_point import unflap
from tests.unflapd.history.house import WASHER
from unflapd.history import segments, writer
from unflapd.history.archive import Archive, alerts_in


def wash(house, times):
    for _ in range(times):
        house.hold("plug", 900, 2000).hold("plug", 1, 2000)
    return house


def settled(house):
    """Its folder, once all is written and sealed."""
    house.restart(away=1)
    house.stop()
    return house.folder


def listed(folder):
    return [alert.id for alert in alerts_in(Archive(folder).latest(10_000))]


def test_the_oldest_go_first_when_the_limit_is_reached(houses):
    house = wash(houses(f"history_limit = 40000\n{WASHER}", days_ago=9), 150)
    folder = settled(house)
    assert 5_000 < sum(path.stat().st_size for path in folder.iterdir()) <= 40_000
    kept = listed(folder)
    assert 0 < len(kept) < 300
    assert kept == [alert.id for alert in house.alerts[-len(kept) :]]


def test_what_is_older_than_the_setting_goes(houses):
    house = wash(houses(f'history = "1d"\n{WASHER}'), 40)
    kept, day_ago = listed(settled(house)), time.time() - 86400
    assert {alert.id for alert in house.alerts if alert.decided > day_ago} <= {*kept}
    assert not {alert.id for alert in house.alerts if alert.decided < day_ago - 7200} & {*kept}


@pytest.mark.parametrize(
    "harm", [lambda old: old[:20], lambda old: old[:150] + bytes(len(old) - 150)]
)
def test_damage_costs_only_its_own_file_and_is_named(houses, harm):
    house = wash(houses(), 6)
    victim = sorted(settled(house).glob("*.segment"))[2]
    victim.write_bytes(harm(victim.read_bytes()))
    result = unflap("history --json --config", house.file)
    assert f"skipped {victim}: it is damaged" in result.err
    assert 9 <= result.out.count('"kind":"alert"') < 12
    assert unflap("replay --history 3d --config", house.file).status == 0


def test_a_journal_that_was_cut_anywhere_keeps_what_came_before(houses):
    house = houses().hold("plug", 900, 200).hold("plug", 1, 400)
    house.stop()
    journal = next(house.folder.glob("*.journal")).read_bytes()
    counts = [len(Archive([journal[:cut]]).latest(9)) for cut in range(0, len(journal), 7)]
    assert counts == sorted(counts)
    assert {*counts} == {0, 1, 2}


def test_a_later_format_is_left_as_it_is(houses):
    house = wash(houses(), 1)
    later = settled(house) / "00000000.journal"
    later.write_bytes(segments.HEADER[:-1] + b"\x09 and whatever it holds")
    house.start()
    assert settled(house).joinpath(later.name).exists()
    assert "format 9; upgrade unflap" in unflap("history --config", house.file).err


async def test_after_a_full_disk_it_goes_on_and_shows_the_gap(houses, monkeypatch):
    def full(*_):
        raise OSError(28, os.strerror(28))

    house = wash(houses(), 1)
    house.archive()
    with monkeypatch.context() as patch:
        patch.setattr(writer.DiskWriter, "_append", full)
        house.hold("plug", 900, 200).hold("plug", 1, 400).archive()
    wash(house.wait(20), 1)
    drawn = await house.past.timeline("washer", house.began, house.time)
    assert [alert["id"] for alert in drawn["alerts"]] == [alert.id for alert in house.alerts]
    assert {gap["reason"] for gap in drawn["gaps"]} == {"not recorded"}


def test_a_folder_that_is_deleted_comes_back(houses):
    house = wash(houses(), 1)
    house.archive()
    shutil.rmtree(house.folder, ignore_errors=True)
    house.hold("plug", 2, 20).archive()
    assert listed(settled(wash(house, 1)))[-2:] == [alert.id for alert in house.alerts[-2:]]


def test_alerts_go_on_while_the_disk_hangs_and_are_written_after(houses, monkeypatch):
    house, released, append = houses(), threading.Event(), writer.DiskWriter._append
    hanging = staticmethod(lambda *arguments: released.wait() and append(*arguments))
    monkeypatch.setattr(writer.DiskWriter, "_append", hanging)
    assert len(wash(house, 3).alerts) == 6
    released.set()
    assert listed(settled(house)) == [alert.id for alert in house.alerts]


def test_a_flood_of_refusals_takes_little_room(houses):
    house = houses('[[source]]\ntopic = "plug/{region}"\nmodel = "score"')
    for count in range(2000):
        house.hold(f"plug/{count % 100}", "junk", 0.01)
    house.stop()
    refusals = Archive(house.folder).latest(10_000)
    assert (len(refusals), sum(refusal.count for refusal in refusals)) == (61, 2000)


def test_readings_that_come_together_in_a_quiet_house_are_written_at_once(houses):
    house = houses().wait(60)
    for watts in range(5):
        house.hold("plug", watts, 0.001)
    on_disk = Archive(house.recorder.writer.location())  # as a kill would leave it
    (points,) = (
        points
        for (_, topic, _, _), points in on_disk.trace("washer", 0, house.time).points.items()
        if topic
    )
    assert points[:, -1].tolist() == [0, 1, 2, 3, 4]
