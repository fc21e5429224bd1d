"""The targets of a config, and the hooks by which they hear a daemon's or a worker's events."""

import asyncio
import hashlib
import os
import re
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Self

from unflap import InputError
from unflapd.config import Config
from unflapd.config.notify import Notify, matches
from unflapd.config.secrets import read_secret
from unflapd.engine import Event
from unflapd.notify.alertmanager import AlertmanagerTarget, check_url
from unflapd.notify.apprise import AppriseTarget
from unflapd.notify.backlog import TargetBacklog
from unflapd.notify.failures import DeliveryError
from unflapd.notify.logins import LOGINS, keep_only
from unflapd.notify.regions import Regions
from unflapd.notify.sender import check_urls, sender
from unflapd.notify.storage import Shelf, restore_shelves
from unflapd.notify.target import NotifyTarget
from unflapd.runtime.processor import Processor
from unflapd.text import log

_TICK = 0.5
_TABLES = "notify tables"  # a note of their keys
_MOST_PLACES = 100  # of tables with one url, in the first version of the records


def load_targets(config: Config, logins: Path | None) -> dict[str, NotifyTarget]:
    """The targets, by a key made of where a table sends and what it chooses, never of its place."""
    targets: dict[str, NotifyTarget] = {}
    for number, settings in enumerate(config.notify, start=1):
        url = _read_url(settings)
        name = _name(number, settings, url)
        choice = settings.regions, settings.states, settings.between, settings.offline_after
        key = f"{_digest(_origin(settings))}-{_digest(repr(choice))}"
        while key in targets:  # they hear the same, so it does not matter which is which
            key += "+"
        if settings.kind == "apprise":
            targets[key] = AppriseTarget(settings, url, name, logins)
        else:
            targets[key] = AlertmanagerTarget(settings, url, name)
    return targets


def _origin(settings: Notify) -> str:
    """Where it sends. That stays the same when a password changes in a file."""
    return f"{settings.kind} {settings.url_file or settings.url_env or _read_url(settings)}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def _sends_like(settings: Notify, key: str) -> bool:
    """Whether the table that had this key sent to the same place."""
    origin = _origin(settings)
    if key.startswith(f"{_digest(origin)}-"):
        return True
    return any(key == _digest(f"{origin} {place}") for place in range(1, _MOST_PLACES))


def _read_url(settings: Notify) -> str:
    if settings.url:
        return settings.url.reveal().strip()
    if settings.url_file:
        url, origin = read_secret(settings.url_file, "url_file"), f"url_file {settings.url_file}"
    else:
        url, origin = os.environ.get(str(settings.url_env), ""), f"url_env {settings.url_env}"
    if len(lines := url.strip().splitlines()) != 1:
        raise InputError(f"{origin} of [[notify]] must hold one url, found {len(lines)} lines")
    return lines[0]


def _name(number: int, settings: Notify, url: str) -> str:
    """What logs call a target. Of a url, only the scheme is sure to be no secret."""
    scheme = re.match(r"(\w{1,20})://", url) if settings.kind == "apprise" else None
    return f"notify {number} ({scheme[1] if scheme else settings.kind})"


def check_targets(config: Config, labels: set[str]) -> None:
    """Refuse a url that cannot be used, and a choice that can match nothing. Nothing is sent."""
    targets = load_targets(config, None).values()
    urls = tuple(target.url for target in targets if target.settings.kind == "apprise")
    faults = dict(zip(urls, check_urls(urls), strict=True)) if urls else {}
    for target in targets:
        by_apprise = target.settings.kind == "apprise"
        fault = faults[target.url] if by_apprise else check_url(target.url)
        if fault := fault or _useless_choice(target.settings, config, labels):
            raise InputError(f"{target.name}: {fault}")


def _useless_choice(settings: Notify, config: Config, labels: set[str]) -> str:
    for state in settings.states or ():
        if state not in labels:
            return f"no source has the state {state!r}; they have {', '.join(sorted(labels))}"
    if any(source.naming_levels for source in config.sources):
        return ""  # devices name these regions, so any name may come
    regions = {name for source in config.sources for name in source.regions({})}
    for pattern in settings.regions:
        if pattern in regions:
            continue
        if not any(matches(pattern, region) for region in regions):
            return f"no region matches {pattern!r}; there are {', '.join(sorted(regions))}"
    return ""


async def send_tests(config: Config) -> dict[str, str]:
    """Send each target a test message. Returns what went wrong for each: empty if nothing did."""
    if not config.notify:
        raise InputError("the config has no [[notify]] to send a test to")

    async def test(target: NotifyTarget) -> tuple[str, str]:
        try:
            await target.send_test()
        except DeliveryError as error:
            return target.name, str(error)
        return target.name, ""

    # What the test finds out, such as a Telegram chat, is kept for the daemon. But not under sudo:
    # the daemon could not read those files.
    folder = config.state_folder
    is_ours = not os.access(folder, os.F_OK) or folder.stat().st_uid == os.getuid()
    targets = load_targets(config, folder / LOGINS if is_ours else None)
    try:
        return dict(await asyncio.gather(*map(test, targets.values())))
    finally:
        await sender.close()


class Notifications:
    """Sends while it is entered. Make it before the processors restore their state.

    It is needed even without targets, to delete what was stored for those that have gone.
    """

    def __init__(self, config: Config, processors: Sequence[Processor]) -> None:
        self._logins = config.state_folder / LOGINS
        self.targets = load_targets(config, self._logins)
        self._followers = [_StoreBacklogs(processor, self.targets) for processor in processors]
        self._tasks: dict[str, asyncio.Task[None]] = {}

    async def __aenter__(self) -> Self:
        self._ticking = asyncio.create_task(self._tick())
        self._start_targets()
        return self

    async def __aexit__(self, *_: object) -> None:
        tasks = [self._ticking, *self._tasks.values()]
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        await sender.close()

    def reload(self, config: Config) -> None:
        """Follow a reload. A target that stays keeps its backlog, and what it is sending."""
        wanted = load_targets(config, self._logins)
        for key in self.targets.keys() - wanted.keys():
            del self.targets[key]
            self._tasks.pop(key).cancel()
        for key, new in wanted.items():
            self.targets.setdefault(key, new).configure(new.settings, new.url, new.name)
        for follower in self._followers:
            follower.follow_targets()
        self._start_targets()

    def _start_targets(self) -> None:
        keep_only(self._logins, (target.url for target in self.targets.values()))
        for key in self.targets.keys() - self._tasks.keys():
            self._tasks[key] = asyncio.create_task(self.targets[key].run())

    async def _tick(self) -> None:
        while True:
            await asyncio.sleep(_TICK)
            sender.end_if_idle()
            for target in self.targets.values():
                for backlog in target.backlogs:
                    backlog.tick()
                target.wake.set()


class _StoreBacklogs:
    """Keeps one processor's backlogs: one for each target."""

    def __init__(self, processor: Processor, targets: Mapping[str, NotifyTarget]) -> None:
        self._processor = processor
        self._targets = targets
        self._regions = Regions(processor)
        self._backlogs: dict[str, TargetBacklog] = {}
        self._restored = False
        self._behind = False
        self._newcomers: list[TargetBacklog] = []  # of tables that are new, or choose anew
        processor.on_restore.append(self._restore)
        processor.listeners.append(self._hear)
        processor.on_commit.append(self._catch_up)

    def _restore(self, records: Mapping[str, bytes]) -> None:
        self._restored = True
        self._arrange(restore_shelves(self._processor, records))

    def follow_targets(self) -> None:
        if not self._restored:
            return
        shelves = {}
        for key in self._backlogs.keys() - self._targets.keys():
            gone = self._backlogs.pop(key)
            gone.stop()
            shelves[key] = gone.shelf
        self._arrange(shelves)

    def _arrange(self, shelves: dict[str, Shelf]) -> None:
        """Give each target a backlog. `shelves` are those that have none."""
        for key, target in self._targets.items():
            if key not in self._backlogs:
                shelf = shelves.pop(key, None) or Shelf.empty(self._processor, key)
                self._backlogs[key] = target.backlog(shelf, self._regions)
                target.backlogs.append(self._backlogs[key])
        earlier_keys = self._processor.recall(_TABLES, list[str]())
        new_keys = [key for key in self._targets if key not in earlier_keys]
        self._newcomers += [self._backlogs[key] for key in new_keys]
        for key, shelf in shelves.items():
            heirs = [new for new in new_keys if _sends_like(self._targets[new].settings, key)]
            self._bequeath(shelf, heirs)
        if self._targets or earlier_keys:
            self._processor.note(_TABLES, list(self._targets))
        self._behind = bool(self._backlogs)
        if not self._backlogs:
            self._regions.clear()

    def _bequeath(self, shelf: Shelf, heirs: list[str]) -> None:
        """A table has gone. If new ones have its url, it was edited or split, and they go on."""
        for key in heirs:
            self._backlogs[key].inherit(shelf, self._targets[key].covers)
        if heirs:
            self._backlogs[heirs[0]].inherit(shelf, lambda _: True)
        elif count := len(shelf.contents["notice"]) + len(shelf.contents["ended"]):
            log.warning("dropped what waited for a table that has left the config", messages=count)
        shelf.clear()

    def _catch_up(self) -> None:
        """Learn the names and episodes that no event will repeat."""
        if not self._behind:
            return
        self._behind = False
        self._hear(list(chain.from_iterable(self._processor.current())))
        for backlog in self._backlogs.values():
            if backlog in self._newcomers:
                backlog.introduce()
        self._newcomers = []

    def _hear(self, events: list[Event]) -> None:
        if not self._backlogs:
            return
        self._regions.learn(events)
        for key, backlog in self._backlogs.items():
            backlog.hear(events)
            self._targets[key].wake.set()
        self._regions.forget(events)
