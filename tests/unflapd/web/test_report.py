"""`replay --html` in a real browser, with no network."""

import csv
import gzip
import json
import random
import re
import subprocess
import sys

import numpy as np
import pytest
from playwright.async_api import expect

from tests.unflapd.entry_point import unflap
from tests.unflapd.history.house import DAY, WASHER, House
from tests.unflapd.history.test_playback import SOURCES, act
from tests.unflapd.web.looking import DESKTOP, PHONE, SIDEWAYS, WIDTHS, lane, point, tab_to
from unflap import coverage


@pytest.fixture
def report(browse, tmp_path):
    async def open_report(*arguments, width=DESKTOP):
        command = [sys.executable, "-m", "unflapd", "replay", *arguments, "--html", "out.html"]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode in (0, 1), result.stderr
        return await browse((tmp_path / "out.html").as_uri(), width, offline=True)

    return open_report


def write(path, rows):
    keys = ("region", "score", "label")
    path.write_text("\n".join(json.dumps(dict(zip(keys, row, strict=True))) for row in rows))


def tab(page, name):
    return page.locator("#lists").get_by_role("button", name=name)


async def pick_first(page, name):
    await tab(page, name).click()
    await page.locator("#recent a", has_text=name.lower()).first.click()


def value(page, name):
    """Of a lane, at the event that is picked."""
    return lane(page, name).locator(".value")


async def replayed_at(page, share):
    await page.mouse.move(*await point(page, share))
    return await lane(page, "Replayed").locator(".value").text_content()


@WIDTHS
async def test_a_report_lists_what_went_wrong_and_draws_only_what_was_decided(
    report, tmp_path, width
):
    name = "<!--<script>$data"
    runs = [(0, 0, 20), (1, 0, 10), (0, 0, 10), (None, 0, 20), (0, 0, 10), (0.1, 1, 10)]
    runs += [(0, 0, 18), (1, 1, 2)]
    write(tmp_path / "in.jsonl", [(name, *run[:2]) for run in runs for _ in range(run[2])])
    page = await report("in.jsonl", "--model", "score", "--penalty", "1.5", width=width)
    await expect(page.locator("#title")).to_contain_text("in.jsonl")
    await expect(page.locator("#lists button")).to_have_text(
        ["Missed 1", "False 1", "Alerts 3", "Undecided 1"]
    )
    await page.locator("#regions").get_by_role("link", name=name).click()
    states = [await replayed_at(page, share) for share in (0.1, 0.25, 0.5, 0.99)]
    assert states == ["idle", "active", "missing", "not yet decided"]
    assert not await page.evaluate(SIDEWAYS)

    if width == PHONE:
        await page.get_by_role("link", name="All regions").click()
    for target in (page.get_by_role("button", name="False"), page.locator("#recent a")):
        await tab_to(page, target)
        await page.keyboard.press("Enter")
        await expect(page.locator("#recent a")).to_have_count(1)
    await expect(page.locator("#why-title")).to_have_text("falseframe 20, for 10 frames")


@pytest.mark.slow
async def test_a_mismatch_has_its_frame_and_cause_and_an_alert_its_picture(report, tmp_path):
    [event] = coverage.sequences(coverage.TEST[2:3])
    np.savez(tmp_path / "visit.npz", frames=event.frames, labels=event.labels)
    page = await report("visit.npz")
    await tab(page, "Alerts").click()
    await page.locator("#recent a").first.click()
    await expect(page.locator("#why-picture .grid")).to_be_visible()

    write(tmp_path / "in.jsonl", [("a", score, 0) for score in [0] * 5 + [0.6] * 30 + [0] * 9])
    page = await report("in.jsonl", "--model", "score", "--lag", "2")
    await expect(page.locator("#totals")).to_contain_text("the lag is too short")
    await page.get_by_role("button", name="Mismatches").click()
    await page.locator("#recent a", has_text="mismatch").first.click()
    await expect(page.locator("#why-title")).to_contain_text("frame 5")
    await expect(page.locator("#why-reason")).to_contain_text("lag")


@pytest.mark.slow
@pytest.mark.parametrize(("sequences", "frames"), [(1, 500_000), (2000, 40)])
async def test_one_short_episode_among_many_frames_is_a_click_away(
    report, tmp_path, sequences, frames
):
    scores = np.random.default_rng(0).uniform(0, 0.3, (sequences, frames)).round(2)
    sequence, frame = sequences * 2 // 3, frames * 2 // 3
    scores[sequence, frame : frame + 5] = 1
    rows = (f"s{number},{score}" for number, own in enumerate(scores.tolist()) for score in own)
    (tmp_path / "in.csv").write_text("region,score\n" + "\n".join(rows))
    page = await report("in.csv", "--model", "score")
    await page.locator("#recent a").first.click()
    await expect(page.locator("#name")).to_have_text(f"s{sequence}")
    await expect(page.locator("#why-title")).to_have_text(f"activeframe {frame:,}")
    drawn = [await replayed_at(page, share) for share in np.arange(0.01, 1, 0.02)]
    assert 3 <= drawn.count("active") <= 7  # five frames fill about a tenth of the width


def from_a_table(folder):
    """It ends in the middle of a change."""
    scores = [0] * 20 + [1] * 10 + [0] * 20 + [1] * 2
    write(folder / "in.jsonl", [(region, score, 0) for region in "ab" for score in scores])
    return folder / "in.jsonl", "--model", "score", "--penalty", "1.5"


def from_a_part_of_the_history(folder):
    house = House(folder, SOURCES)
    chance = random.Random(0)
    for _ in range(600):
        act(house, chance)
    house.stop()
    return "--history", f"{2 * DAY - 5000}s", "--config", house.file


@pytest.mark.parametrize("recording", [from_a_table, from_a_part_of_the_history])
async def test_the_page_has_exactly_the_alerts_that_the_json_counts(browse, tmp_path, recording):
    file = tmp_path / "out.html"
    summary = json.loads(unflap("replay --json --html", file, *recording(tmp_path)).out)
    page = await browse(file.as_uri(), offline=True)
    assert summary["alerts"] > 0
    await expect(tab(page, "Alerts")).to_have_text(f"Alerts {summary['alerts']}")
    for name, figures in summary["regions"].items():
        await page.goto(f"{file.as_uri()}#region={name}")
        await expect(page.locator("#name")).to_have_text(name)
        counted = page.locator("#kinds").get_by_role("button", name="Alerts")
        await expect(counted).to_have_text(f"Alerts {figures['alerts']}")


async def test_a_long_miss_in_a_dated_table_is_listed_with_its_date(report, tmp_path):
    rows = ["10:00:00,0,0", "10:01:00,0,1", "10:03:00,0,0", "10:04:00,0,0"]
    dated = "".join(f"2021-03-04T{row[:8]}Z{row[8:]}\n" for row in rows)
    (tmp_path / "in.csv").write_text("time,value,label\n" + dated)
    page = await report("in.csv", "--model", "score")
    await expect(page.locator("#verdict")).to_contain_text("1 of 1 labelled episode missed")
    await pick_first(page, "Missed")
    await expect(page.locator("#why-title")).to_have_text("missed4 Mar 2021, 10:01:00, for 2 min")


async def test_a_report_names_the_zone_of_its_times(browse, tmp_path):
    (tmp_path / "in.csv").write_text("time,value\n2021-03-04T10:00:00Z,0\n2021-03-04T10:05:00Z,0")
    unflap("replay --model score", tmp_path / "in.csv", "--html", tmp_path / "out.html")
    page = await browse((tmp_path / "out.html").as_uri(), timezone_id="Europe/Berlin")
    await expect(page.locator("#viewed")).to_have_text(re.compile(r"11:00:00 to .* CET$"))


@pytest.mark.slow
@pytest.mark.parametrize("settings", [[], ["--set", "off_after=2m"]], ids=["frames", "seconds"])
async def test_an_office_s_table_has_a_lane_for_each_column(report, reference, tmp_path, settings):
    training, test = (reference(f"data/office/data{name}.txt") for name in ("training", "test"))
    model = tmp_path / "office.json"
    assert unflap("train --label Occupancy --scorer linear --out", model, training).status == 0
    page = await report(test, "--label", "Occupancy", "--model", model, *settings)
    await pick_first(page, "Missed")
    clock = re.search(r"\d+ Feb 2015, (\S+),", await page.locator("#why-title").text_content())
    with test.open() as file:
        _, *rows = csv.reader(file)
    day = int(clock[0].split()[0])
    [row] = [row for row in rows if row[1] == f"2015-02-{day:02} {clock[1]}"]
    for name, reading in (("Temperature", row[2]), ("Light", row[4]), ("CO2", row[5])):
        assert float(await value(page, name).text_content()) == pytest.approx(float(reading), 1e-3)


@pytest.mark.slow
async def test_a_flat_s_weeks_show_what_another_config_did(report, reference, tmp_path):
    with gzip.open(reference("data/home/kasterenA.csv.gz"), "rt") as file:
        _, *rows = csv.reader(file)
    heard = (
        {"time": 1.6e9 + float(at), "clock": float(at), "topic": f"flat/{sensor}", "text": text}
        for at, sensor, text in rows
    )
    (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, heard)))
    source = (
        '[[source]]\ntopic = "flat/+"\nregion = "home"\nmodel = "score"\nreports = "triggers"\n'
    )
    (tmp_path / "new.toml").write_text(source + 'off_after = "10m"')
    (tmp_path / "old.toml").write_text(source + 'off_after = "2m"')
    configs = "--config", tmp_path / "new.toml", "--against", tmp_path / "old.toml"
    gone = unflap("replay --json", tmp_path / "in.jsonl", *configs).json()["difference"]["go"]
    page = await report("in.jsonl", *configs)
    await expect(tab(page, "Would go")).to_have_text(f"Would go {len(gone):,}")
    await pick_first(page, "Would go")
    await expect(value(page, "With old.toml")).to_have_text("idle")
    await expect(value(page, "Replayed")).to_have_text("active")


async def test_the_history_under_other_settings_keeps_what_was_published_apart(report, tmp_path):
    house = House(tmp_path, WASHER).hold("plug", 1, 600)
    house.hold("plug", 900, 900).hold("plug", 1, 400).hold("plug", 900, 900).hold("plug", 1, 2000)
    house.send("plug", "banana").wait(60)
    await house.past.mark_wrong("washer", house.alerts[1].id)
    house.stop()
    page = await report("--history", "7d", "--config", house.file, "--set", "off_after=10m")
    await expect(page.locator("#title")).to_contain_text("off_after=10m")
    await expect(page.locator("#lists button")).to_have_text(
        ["Would go 2", "Would move 1", "Alerts 2", "Mended 1", "Refused 1"]
    )
    await pick_first(page, "Mended")
    await expect(page.locator("#why-title .tag:not(.bad)")).to_have_text("mended")
    await pick_first(page, "Would go")
    await expect(value(page, "Published")).to_have_text("idle")
    await expect(value(page, "Replayed")).to_have_text("active")
    await pick_first(page, "Refused")
    await expect(page.locator("#why-reason")).to_contain_text("banana")


@pytest.mark.parametrize("setting", ["off_after=2m", "lag=4"])
async def test_every_refused_message_is_listed_whether_or_not_it_has_a_timeline(
    report, tmp_path, setting
):
    messages = ["hall banana", "hall 0", "hall 1", "shed <b>pear</b>", "hall 1", "hall plum"]
    (tmp_path / "in.log").write_text("".join(f"home/{line}\n" for line in messages))
    (tmp_path / "c.toml").write_text('[[source]]\ntopic = "home/{region}"\nmodel = "score"')
    page = await report("in.log", "--config", "c.toml", "--set", setting)
    await tab(page, "Refused 3").click()
    await expect(page.locator("#recent a")).to_contain_text(["banana", "plum", "<b>pear</b>"])
    for fruit in ("banana", "plum"):
        await page.locator("#recent a", has_text=fruit).click()
        await expect(page.locator("#why-reason")).to_contain_text(fruit)


async def test_a_list_that_is_cut_has_its_true_count(browse, tmp_path, monkeypatch):
    monkeypatch.setattr("unflapd.web.report._LISTED", 30)
    rows = (f"{1_203_340 + 60 * row},{row % 4 // 3},{row % 4 == 1:d}\n" for row in range(201))
    (tmp_path / "in.csv").write_text("time_s,value,label\n" + "".join(rows))
    file = tmp_path / "out.html"
    unflap("replay --model score --set off_after=0s --html", file, tmp_path / "in.csv")
    page = await browse(file.as_uri(), offline=True)
    tabs = ["Missed 50", "False 50", "Alerts 100"]
    await expect(page.locator("#lists button")).to_have_text(tabs)
    await expect(page.locator("#quiet")).to_have_text("This file has room for 30 of the 50.")
    await expect(page.locator("#recent a").first).to_contain_text("13 d 22:16:40")
