"""Keeps the daemon going. The owner has no terminal, so nothing here waits for a command.

Whatever keeps the daemon from starting is shown in place of the page, and tried again.
"""

import asyncio
import contextlib
import functools
import gc
import signal
from collections.abc import Callable

from unflap import InputError
from unflapd.app.devices import add_devices
from unflapd.app.renames import follow_renames
from unflapd.app.settings import NO_BROKER, AppSettings, Login
from unflapd.app.supervisor import OwnerNote, Supervisor
from unflapd.app.waiting_page import WaitingPage
from unflapd.config import Config
from unflapd.runtime.loop import cancel, race, stop_signal
from unflapd.runtime.reloading import Reloader
from unflapd.service import check, serve_until
from unflapd.text.logs import log

_WAITING = "Waiting for Home Assistant to finish starting."
_INSPECTING = "Looking for your sensors. This takes about a minute."
_FAILED = "unflap cannot start, and sends no alerts. It keeps trying."
_BAD_CONFIG = "unflap.toml cannot be used, so unflap runs on the last config that could."
_NO_BROKER = (
    "unflap's regions will appear in Home Assistant once there is an MQTT broker. Install and "
    "start the Mosquitto broker app, and add the MQTT integration that is then discovered. "
    "If you have a broker elsewhere, name it under Configuration in unflap's app."
)
_ADDED = "unflap has found new sensors, for these regions:"


async def run(settings: AppSettings) -> None:
    """Until SIGTERM or SIGINT."""
    await _App(settings).run()


class _App:
    def __init__(self, settings: AppSettings) -> None:
        self._settings = settings
        self._options = settings.read_options()
        self._supervisor = Supervisor(settings)
        self._waiting_page = WaitingPage(settings.listen)
        self._stopped = stop_signal()
        self._inspected: set[Login] = set()  # the brokers that have been listened to
        self._remarks: list[str] = []  # inspect's, as last logged

    async def run(self) -> None:
        while not self._stopped.is_set():
            try:
                if self._settings.config_file.exists():
                    await self._serve()
                else:
                    await race(self._write_first_config(), self._stopped.wait())
            except (InputError, OSError) as error:
                await race(self._report(OwnerNote(_FAILED, str(error))), self._stopped.wait())
        await self._waiting_page.close()

    async def _broker(self) -> Login:
        return self._options.login or await self._supervisor.broker()

    async def _report(self, failure: OwnerNote) -> None:
        await self._waiting_page.show(failure)
        await self._supervisor.notify("trouble", failure)
        await asyncio.sleep(self._settings.poll_seconds)

    async def _write_first_config(self) -> None:
        await self._supervisor.turn_on_switches_once()
        while not await self._supervisor.hass_is_running():
            await self._waiting_page.show(OwnerNote(_WAITING))
            await asyncio.sleep(self._settings.poll_seconds)
        await self._waiting_page.show(OwnerNote(_INSPECTING))
        regions = await self._inspect(await self._broker())
        log.info("wrote the first config", regions=regions)

    async def _inspect(self, login: Login) -> list[str]:
        """It listens to a broker once. Later it takes only what is retained, or hour by hour it
        would collect every neighbour's sensor that a radio receiver passes on."""
        seconds = 0.0 if login in self._inspected else self._settings.listen_seconds
        findings = await add_devices(self._settings, login, seconds)
        self._inspected.add(login)
        if findings.remarks != self._remarks:
            self._remarks = findings.remarks
            for line in findings.remarks:
                log.info("inspect", says=line)
        return findings.regions

    async def _serve(self) -> None:
        """Run the daemon until the app is stopped, or the broker changes."""
        login = await self._broker()
        reloader = _open_config(self._settings, login)
        await self._waiting_page.close()
        side_tasks = asyncio.create_task(self._run_beside_daemon(login, reloader))
        ended = asyncio.Event()
        side_tasks.add_done_callback(lambda _: ended.set())
        try:
            await serve_until(ended, reloader)
        finally:
            await cancel(side_tasks)
            gc.unfreeze()  # or this daemon would never be collected
        side_tasks.result()

    async def _run_beside_daemon(self, login: Login, reloader: Reloader) -> None:
        await race(
            self._stopped.wait(),
            self._watch_broker_and_config(login, reloader),
            self._keep_adding(login),
            follow_renames(self._settings, reloader.lock),
        )

    async def _watch_broker_and_config(self, login: Login, reloader: Reloader) -> None:
        """Returns when the broker has changed."""
        while True:
            _keep_good_config(self._settings, reloader)
            await self._supervisor.turn_on_switches_once()
            await asyncio.sleep(self._settings.poll_seconds)
            if await self._broker() != login:
                log.info("starting again, since the broker or its login has changed")
                return
            await self._supervisor.notify("trouble", _trouble(login, reloader))

    async def _keep_adding(self, login: Login) -> None:
        if not self._options.add_new_devices:
            await asyncio.Future()  # for ever, since returning would end the race
        if login not in self._inspected:
            await self._add_new_devices(login)
        while True:
            await asyncio.sleep(self._settings.inspect_seconds)
            await self._add_new_devices(login)

    async def _add_new_devices(self, login: Login) -> None:
        while not await self._supervisor.hass_is_running():
            await asyncio.sleep(self._settings.poll_seconds)
        regions: list[str] = []
        # A broker that is away must not hide the sensors that Home Assistant has.
        for broker in (login, NO_BROKER):
            try:
                regions = await self._inspect(broker)
                break
            except (InputError, OSError) as error:
                log.warning("cannot look for new devices", reason=str(error))
        if regions:
            log.info("added new devices", regions=regions)
            signal.raise_signal(signal.SIGHUP)
            await self._supervisor.notify("devices", OwnerNote(_ADDED, "\n".join(regions)))


def _open_config(settings: AppSettings, login: Login) -> Reloader:
    """A bad file is treated as at a reload: the last good one runs, and the page says why."""
    load = functools.partial(settings.load, settings.config_file, login)
    load_good = functools.partial(settings.load, settings.good_config_file, login)
    failure = _failure_of(load)
    if not failure:
        return Reloader(load, check, settings.config_file)
    if _failure_of(load_good):
        raise InputError(failure)
    log.error("the last good config runs", reason=failure)
    reloader = Reloader(load_good, check, settings.config_file)
    reloader.load = load
    reloader.failure = failure
    return reloader


def _failure_of(load: Callable[[], Config]) -> str:
    try:
        check(load())
    except InputError as error:
        return str(error)
    return ""


def _keep_good_config(settings: AppSettings, reloader: Reloader) -> None:
    """Copy the file, if it says what the daemon runs."""
    copy = settings.good_config_file
    with contextlib.suppress(InputError, OSError):
        content = settings.config_file.read_bytes()
        if copy.exists() and copy.read_bytes() == content:
            return
        if reloader.load() == reloader.current:
            copy.write_bytes(content)


def _trouble(login: Login, reloader: Reloader) -> OwnerNote | None:
    if reloader.failure:
        return OwnerNote(_BAD_CONFIG, reloader.failure)
    if login == NO_BROKER:
        return OwnerNote(_NO_BROKER)
    return None
