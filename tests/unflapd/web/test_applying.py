"""Apply, Undo and Reload, with a real daemon and its config file."""

import json
import signal
import time

from playwright.async_api import expect

from tests.live import HTTP
from tests.unflapd.history.house import WASHER
from tests.unflapd.web.looking import SIDEWAYS, WIDTHS, press
from tests.unflapd.web.served import fetch, serving
from unflap import InputError
from unflapd.config import load_config
from unflapd.runtime.reloading import Reloader
from unflapd.runtime.running import open_daemon
from unflapd.service import check, open_services
from unflapd.tools.demo.devices import Sent
from unflapd.web.applying import COPY_NAME

ROOMS = """\
# Every room.
[[source]]
topic = "motion/{region}"
model = "score"
off_after = "1m"  # people sit still

# Where the page is."""


class Owner:
    """Does through the API what the page does."""

    def __init__(self, url, region="washer"):
        self.url = url
        self.region = region

    async def post(self, path, **body):
        return await fetch(f"{self.url}api/{path}", body)

    async def try_out(self, **settings):
        self.changes = {0: settings}
        span = {"region": self.region, "start": time.time() - 60, "end": time.time()}
        status, text = await self.post("what-if", **span, changes=self.changes)
        assert status == 200, text
        self.trial = json.loads(text)
        return self.trial

    async def apply(self):
        return await self.post("apply", changes=self.changes, version=self.trial["version"])

    async def status(self):
        return json.loads((await fetch(f"{self.url}api/overview"))[1])["config"]

    async def undo(self):
        return await self.post("undo", applied=(await self.status())["applied"]["id"])


@WIDTHS
async def test_apply_keeps_the_comments_takes_effect_and_can_be_undone(
    site, browse, broker, peers, width
):
    began = time.time() - 600
    past = [Sent(began, f"motion/{room}", False) for room in ("hall", "kitchen", "study")]
    daemon, url = await site(ROOMS, [*past, Sent(began + 500, "motion/hall", True)])
    before = daemon.config.read_text()
    page = await browse(f"{url}#region=hall", width)
    await page.get_by_label("Off after").fill("3 min 20 s")
    await press(page, "Try it")
    await expect(page.locator("#shared")).to_contain_text("also covers kitchen, study")
    assert not await page.evaluate(SIDEWAYS)

    apply = page.get_by_role("button", name="Apply")
    await page.get_by_label("Off after").fill("9m")
    await expect(apply).to_be_hidden()  # that has not been tried
    await page.get_by_label("Off after").fill("3 min 20 s")
    await apply.dblclick()
    await expect(page.locator("#applied")).to_contain_text("off_after from 1m to 200s")
    assert daemon.config.read_text() == before.replace('"1m"', '"200s"')
    await expect(page.get_by_label("Off after")).to_have_value("200s")
    (await peers(broker.port)).publish("motion/hall", False)
    await expect(page.locator("#facts")).to_contain_text("3 min")

    await press(page, "Undo")
    await expect(page.get_by_label("Off after")).to_have_value("1m")
    await expect(page.locator("#applied")).to_be_hidden()
    assert daemon.config.read_text() == before
    assert len(daemon.logged('"reloaded"')) == 2


async def test_a_read_only_config_is_changed_by_hand_and_a_failed_reload_shows(washer, browse):
    daemon, url, _ = washer
    before = daemon.config.read_text()
    daemon.config.chmod(0o444)
    page = await browse(url)
    await page.get_by_label("Off after").fill("2 min")
    await page.get_by_label("Threshold").fill("12 W")
    await press(page, "Try it")
    await expect(page.locator("#obstacle")).to_contain_text("may not write")
    await expect(page.get_by_role("button", name="Apply")).to_be_hidden()
    offered = await page.locator("#paste").inner_text()

    daemon.config.chmod(0o644)
    daemon.config.write_text(before.replace(WASHER, f'{WASHER}off_after = "2m"\n'))
    daemon.process.send_signal(signal.SIGHUP)
    await expect(page.get_by_role("alert")).to_contain_text("the old one runs on")
    await expect(page.get_by_role("alert")).to_contain_text("line 11")
    await expect(page.get_by_role("status")).to_have_text("Not reloaded")

    daemon.config.write_text(before.replace(WASHER, offered))
    await page.get_by_role("alert").get_by_role("button", name="Reload the config").click()
    await expect(page.get_by_role("status")).to_have_text("Live")
    await expect(page.get_by_label("Off after")).to_have_value("2m")
    await expect(page.get_by_label("Threshold")).to_have_value("12")


async def test_an_apply_that_is_refused_offers_the_way_on(washer, browse):
    daemon, url, _ = washer
    page = await browse(url)
    await page.get_by_label("Off after").fill("12")
    await press(page, "Try it")
    await expect(page.locator("#trial-problem")).to_contain_text("off_after must be a time")
    await page.get_by_label("Off after").fill("2 min")
    await press(page, "Try it")
    await expect(page.locator("#trial-summary")).to_have_text(
        "2 would come, 1 would move. That makes 4 alerts in 6 h."
    )
    daemon.config.write_text(daemon.config.read_text().replace('"3m"', '"4m"'))
    await press(page, "Apply")
    await expect(page.locator("#obstacle")).to_contain_text("has been edited")
    await press(page, "Reload the config")
    await expect(page.get_by_label("On after")).to_have_value("4m")


async def test_the_file_keeps_its_mode_and_its_links_and_a_copy_is_private(washer, tmp_path):
    daemon, url, _ = washer
    owner = Owner(url.partition("#")[0])
    target = daemon.config.rename(tmp_path / "kept-elsewhere.toml")
    daemon.config.symlink_to(target)
    (other_name := tmp_path / "other-name.toml").hardlink_to(target)
    target.chmod(0o640)
    before = target.read_text()

    await owner.try_out(on_after="", hysteresis="2")
    assert await owner.apply() == (200, "null")
    assert daemon.config.is_symlink()
    assert target.stat().st_mode & 0o777 == 0o640
    assert '# on_after = "3m"' in other_name.read_text()
    copy = daemon.state / COPY_NAME
    assert (copy.read_text(), copy.stat().st_mode & 0o777) == (before, 0o600)

    await owner.try_out(off_after="1 h 20 min")
    await owner.apply()
    assert 'off_after = "80m"' in target.read_text()
    assert [await owner.undo(), await owner.undo()] == [(200, "null")] * 2
    assert target.read_text() == before


async def test_an_edit_by_hand_is_neither_overwritten_nor_put_into_effect(washer):
    daemon, url, _ = washer
    owner = Owner(url.partition("#")[0])
    config = daemon.config
    await owner.try_out(off_after="2m")

    async def is_refused(action, cause):
        text = config.read_text()
        status, answer = await action
        assert (status, cause in answer, config.read_text()) == (400, True, text), answer

    config.write_text(edited := config.read_text().replace('"3m"', '"4m"'))
    await is_refused(owner.apply(), "has been edited since it was loaded")
    config.write_text(f"{edited}[half")
    await is_refused(owner.apply(), "unflap.toml")
    config.write_text(edited)
    assert await owner.post("reload") == (200, "null")
    await is_refused(owner.apply(), "changed since you tried")

    await owner.try_out(off_after="2m")
    config.write_text(f"# a new comment\n{edited}")
    config.chmod(0o444)
    await is_refused(owner.apply(), "may not write")
    config.chmod(0o644)
    assert await owner.apply() == (200, "null")
    assert config.read_text() == f"# a new comment\n{edited}".replace('"5m"', '"2m"')

    await is_refused(owner.post("undo", applied="another"), "no longer the last change")
    config.write_text(f"# another comment\n{config.read_text()}")
    await is_refused(owner.undo(), "edited meanwhile")


async def test_only_a_whole_valid_config_is_ever_left_in_the_file(site):
    daemon, url = await site(WASHER, [Sent(time.time() - 30, "plug", 1)])
    owner = Owner(url)
    before = daemon.config.read_text()
    await owner.try_out(off_after="2m")
    for changes, cause in [
        ({"on_after": "never"}, "no source can start"),
        ({"threshold": '1\nmodel = "x"'}, "must be a number"),
        ({"threshold": "nan"}, "threshold"),
        ({"topic": "#"}, "is none of"),
        ({"off_after": "5 min"}, "the settings already"),
    ]:
        owner.changes = {0: changes}
        status, answer = await owner.apply()
        assert (status, cause in answer) == (400, True), answer
    assert daemon.config.read_text() == before
    assert not daemon.logged("reloaded")


async def test_a_config_that_fails_only_in_the_reload_is_put_back(tmp_path):
    path = tmp_path / "unflap.toml"
    path.write_text(before := f'state_dir = "state"\n{WASHER}{HTTP}')
    reloader = Reloader(lambda: load_config(path), check, path)

    def refuse(config):
        raise InputError("the broker would not have it")

    async with (
        open_daemon(reloader.first, check(reloader.first), False) as daemon,
        open_services(daemon, reloader=reloader) as url,
    ):
        daemon.commits.restore()
        daemon.reconfigure = refuse
        owner = Owner(url)
        await owner.try_out(off_after="2m")
        status, answer = await owner.apply()
        assert (status, "would not have it" in answer) == (400, True)
        assert await owner.status() == {
            "failure": "",
            "reloads": 0,
            "can_reload": True,
            "applied": None,
        }
    assert path.read_text() == before


async def test_the_default_source_is_written_out(site):
    frame = [[0.0] * 12] * 12
    daemon, url = await site("", [Sent(time.time() - 30, "unflap/hall/frame", frame)])
    owner = Owner(url, "hall")
    await owner.try_out(lag="7")
    assert await owner.apply() == (200, "null")
    assert daemon.config.read_text().endswith(owner.trial["paste"])
    assert owner.trial["paste"] == '[[source]]\ntopic = "unflap/{region}/frame"\nlag = 7\n'


async def test_without_a_file_there_is_only_text_to_paste(tmp_path):
    async with serving(tmp_path, topic="unflap/{region}/frame", reports="changes") as served:
        served.send("hall", 1)
        owner = Owner(served.url, "hall")
        trial = await owner.try_out(off_after="90 s")
        assert 'off_after = "90s"' in trial["paste"]
        assert await owner.apply() == (400, f"{trial['obstacle']}\n")
        assert not (await owner.status())["can_reload"]
