"""The history that unflap 0.2.0 left."""

import itertools
import json
import shutil
from pathlib import Path

import msgspec
import pytest

from tests.live import until
from tests.unflapd.entry_point import unflap
from unflapd.history import format1, schema
from unflapd.history.database import Database
from unflapd.history.reading import History

RELEASE = Path(__file__).parents[2] / "fixtures" / "release-2"
LISTED = json.loads((RELEASE / "history.json").read_text())["events"]
REPLAYED = json.loads((RELEASE / "expected.json").read_text())["replay"]
LABELS = json.loads((RELEASE / "state/history/labels.json").read_text())["labels"]
TABLES = ("parts", "channels", "blocks", "events", "labels")
SETTINGS = (RELEASE / "unflap.toml").read_text().partition("[[notify]]")[0]
# The release chose these two decoders by their traffic. Now the config has to say it.
UPGRADED = SETTINGS.replace("penalty = 30", 'on_after = "1m"\noff_after = "1m"').replace(
    'region = "camera"', 'region = "camera"\nlag = 8'
)
CYCLES = {"washer", "dishwasher"}  # they now wait otherwise
UPGRADED += """
[[source]]
topic = "plug/washer"
region = "washer"
model = "cycle"
kind = "washer"
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    shutil.copytree(RELEASE / "state", tmp_path / "state")
    monkeypatch.setenv("STATE_DIRECTORY", str(tmp_path / "state"))
    return tmp_path / "state" / "history"


class Killed(BaseException):
    pass


def run(words):
    return unflap(words, "--config", RELEASE / "unflap.toml")


def replayed(folder, settings):
    (config := folder.parent / "unflap.toml").write_text(settings)
    return unflap("replay --history 36500d --json --config", config).json()


def move_in(folder, steps=None):
    database = Database(folder / "history.db", 1e10, 1e9)
    try:
        list(itertools.islice(format1.move_in(folder, database), steps))
        return {table: sorted(database._execute(f"SELECT * FROM {table}")) for table in TABLES}
    finally:
        database.close()


def in_order(events):
    """Within one millisecond, the release's order was arbitrary. It did not list `away`."""
    events = [{key: event[key] for key in event if key != "away"} for event in events]
    moments = [event.get("decided", event["time"]) for event in events]
    assert moments == sorted(moments)
    return sorted(zip(moments, map(json.dumps, events), strict=True))


def assert_only_cycles_move(difference):
    assert (difference["come"], difference["go"]) == ([], [])
    for move in difference["move"]:
        assert move["before"]["region"] in CYCLES
        assert move["before"]["time"] == move["after"]["time"]


def old_files(folder):
    return [path.name for path in folder.iterdir() if not path.name.startswith("history.db")]


@pytest.mark.parametrize("steps", [0, 1, 4, None], ids=["before", "begun", "halfway", "after"])
def test_the_commands_say_what_the_release_said(folder, steps):
    if steps != 0:
        move_in(folder, steps)
    before = old_files(folder)
    assert in_order(run("history --json").json()["events"]) == in_order(LISTED)
    summary = replayed(folder, UPGRADED)
    regions = summary["regions"]
    summary["alerts_by_region"] = {name: regions[name]["alerts"] for name in regions}
    for key in ("alerts", "mismatches", "alerts_by_region"):
        assert summary[key] == REPLAYED[key]
    assert_only_cycles_move(summary["difference"])
    assert old_files(folder) == before


def test_with_the_old_config_only_the_regions_whose_decoder_changed_replay_otherwise(folder):
    difference = replayed(folder, SETTINGS)["difference"]
    moved = [move["before"] for move in difference["move"]]
    differing = {alert["region"] for alert in (*difference["come"], *difference["go"], *moved)}
    assert differing == {"fan", "camera", *CYCLES}


def test_an_import_that_is_killed_at_any_step_ends_as_one_that_is_not(
    folder, tmp_path, monkeypatch
):
    whole = move_in(shutil.copytree(folder, tmp_path / "whole"))
    assert len(whole["labels"]) == len(LABELS) == 2
    steps_left = 0

    def mortal(step):
        def stepping(*arguments, **options):
            nonlocal steps_left
            steps_left -= 1
            if steps_left == 0:
                raise Killed
            return step(*arguments, **options)

        return stepping

    for name in ("add_corrections", "_add_part", "_end_part", "sync"):
        monkeypatch.setattr(Database, name, mortal(getattr(Database, name)))
    monkeypatch.setattr(schema, "insert_events", mortal(schema.insert_events))
    monkeypatch.setattr(Path, "unlink", mortal(Path.unlink))
    for fatal in itertools.count(1):
        copy = shutil.copytree(folder, tmp_path / str(fatal))
        steps_left = fatal
        try:
            move_in(copy)
            break
        except Killed:
            assert (move_in(copy), old_files(copy)) == (whole, [])
    assert fatal > 35


@pytest.mark.parametrize(
    "harm", [lambda old: old[:20], lambda old: old[:150] + bytes(len(old) - 150)]
)
def test_damage_costs_only_its_own_file_which_is_named_and_kept(folder, harm):
    victim = sorted(folder.glob("*.segment"))[1]
    victim.write_bytes(damaged := harm(victim.read_bytes()))
    result = run("history --json")
    assert f"skipped {victim}: it is damaged" in result.err
    assert 30 < result.out.count('"kind":"alert"') < REPLAYED["alerts"]
    move_in(folder)
    assert run("history --json").out == result.out
    assert [(folder / name).read_bytes() for name in old_files(folder)] == [damaged]


def test_a_journal_that_was_cut_anywhere_keeps_what_came_before(folder, tmp_path):
    journal = next(folder.glob("*.journal"))
    content = journal.read_bytes()
    counts = []
    for cut in [*range(0, len(content), len(content) // 25), len(content)]:
        (alone := tmp_path / str(cut)).mkdir()
        (alone / journal.name).write_bytes(content[:cut])
        counts.append(len(move_in(alone)["events"]))
        assert old_files(alone) == []
    assert counts == sorted(counts)
    assert counts[0] == 0 < counts[-1]


async def test_a_daemon_imports_it_once_and_goes_on(broker, daemons, monkeypatch):
    daemon = daemons(broker.url, UPGRADED)
    shutil.copytree(RELEASE / "state", daemon.state)
    monkeypatch.setenv("STATE_DIRECTORY", str(daemon.state))
    for _ in range(2):
        await daemon.start()
        await until(lambda: not old_files(daemon.state / "history"), "the import")
        assert daemon.stop() == 0
    listed = in_order(run("history --json").json()["events"])
    assert [event for event in listed if event in in_order(LISTED)] == in_order(LISTED)
    with History(daemon.state / "history/history.db") as history:
        assert msgspec.to_builtins(history.stored_corrections()) == LABELS
    assert_only_cycles_move(replayed(daemon.state / "history", UPGRADED)["difference"])


async def test_the_page_draws_every_region_with_its_pictures_and_labels(houses, folder):
    house = houses(SETTINGS, days_ago=0)
    await until(lambda: not old_files(folder), "the import")
    marks = []
    for region, count in REPLAYED["alerts_by_region"].items():
        drawn = await house.past.timeline(region, 1798879652, 1798896000)
        assert len(drawn["alerts"]) == count
        assert drawn["states"] and all(input["t"] for input in drawn["inputs"])
        marks += drawn["marks"]
        for alert in drawn["alerts"] if region == "room" else ():
            assert (await house.past.picture(region, alert["id"]))["shape"] == [8, 8]
    assert {mark["id"] for mark in marks} == {label["id"] for label in LABELS}
