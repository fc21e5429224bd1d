"""`replay --html` in a real browser, with no network."""

import json
import random
import subprocess
import sys

import numpy as np
import pytest
from playwright.async_api import expect

from tests.unflapd.entry_point import unflap
from tests.unflapd.history.house import DAY, House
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


async def published_at(page, share):
    await page.mouse.move(*await point(page, share))
    return await lane(page, "Published").locator(".value").text_content()


@WIDTHS
async def test_a_report_lists_what_went_wrong_and_draws_only_what_was_published(
    report, tmp_path, width
):
    name = "<!--<script>$data"
    runs = [(0, 0, 20), (1, 0, 10), (0, 0, 10), (None, 0, 20), (0, 0, 10), (0.1, 1, 10)]
    runs += [(0, 0, 18), (1, 1, 2)]
    write(tmp_path / "in.jsonl", [(name, *run[:2]) for run in runs for _ in range(run[2])])
    page = await report("in.jsonl", "--model", "score", "--penalty", "1.5", width=width)
    await expect(page.locator("#title")).to_contain_text("in.jsonl")
    await expect(page.locator("#lists button")).to_have_text(
        ["Alerts 3", "Missed 1", "False 1", "Undecided 1"]
    )
    await page.locator("#regions").get_by_role("link", name=name).click()
    states = [await published_at(page, share) for share in (0.1, 0.25, 0.5, 0.99)]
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
    await page.locator("#recent a").first.click()
    await expect(page.locator("#why-picture .grid")).to_be_visible()

    write(tmp_path / "in.jsonl", [("a", score, 0) for score in [0] * 5 + [0.6] * 30 + [0] * 9])
    page = await report("in.jsonl", "--model", "score", "--lag", "2")
    await expect(page.locator("#verdict")).to_contain_text("differs from offline")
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
    drawn = [await published_at(page, share) for share in np.arange(0.01, 1, 0.02)]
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
    await expect(page.locator("#lists button").first).to_have_text(f"Alerts {summary['alerts']}")
    for name, figures in summary["regions"].items():
        await page.goto(f"{file.as_uri()}#region={name}")
        await expect(page.locator("#name")).to_have_text(name)
        counted = page.locator("#kinds").get_by_role("button", name="Alerts")
        await expect(counted).to_have_text(f"Alerts {figures['alerts']}")
