"""The targets of a config, and the hooks by which they hear a daemon's or a worker's events."""

import asyncio
import hashlib
import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Self

import structlog

from unflap import InputError
from unflapd.config import Config
from unflapd.config.notify import Notify, matches
from unflapd.engine import Event
from unflapd.notify import alertmanager, apprise
from unflapd.notify.backlog import Backlog, Storage
from unflapd.notify.target import DeliveryError, Target
from unflapd.runtime.processor import Processor
from unflapd.secrets import read_secret

log = structlog.get_logger()

_RECORDS = "#notify 1 "  # with the version of their format
_TICK = 0.5
_KINDS = {"apprise": apprise.AppriseTarget, "alertmanager": alertmanager.AlertmanagerTarget}


def load_targets(config: Config) -> dict[str, Target]:
    """The targets, by a key that stays the same when others are added or removed."""
    targets, seen = {}, Counter[str]()
    for number, settings in enumerate(config.notify, start=1):
        url = _read_url(settings)
        origin = f"{settings.kind} {settings.url_file or settings.url_env or url}"
        seen[origin] += 1
        key = hashlib.sha256(f"{origin} {seen[origin]}".encode()).hexdigest()[:12]
        targets[key] = _KINDS[settings.kind](settings, url, _name(number, settings, url))
    return targets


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
    targets = load_targets(config).values()
    urls = tuple(each.url for each in targets if each.settings.kind == "apprise")
    faults = dict(zip(urls, apprise.check_urls(urls), strict=True)) if urls else {}
    for target in targets:
        by_apprise = target.settings.kind == "apprise"
        fault = faults[target.url] if by_apprise else alertmanager.check_url(target.url)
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

    async def test(target: Target) -> tuple[str, str]:
        try:
            await target.send_test()
        except DeliveryError as error:
            return target.name, str(error)
        finally:
            await target.rest(float("inf"))
        return target.name, ""

    return dict(await asyncio.gather(*map(test, load_targets(config).values())))


class Notifications:
    """Sends while it is entered. Make it before the processors restore their state.

    It is needed even without targets, to delete what was stored for those that have gone.
    """

    def __init__(self, config: Config, processors: Sequence[Processor]) -> None:
        self.targets = load_targets(config)
        self._followers = [_Follower(processor, self.targets) for processor in processors]
        self._tasks: dict[str, asyncio.Task[None]] = {}

    async def __aenter__(self) -> Self:
        self._ticking = asyncio.create_task(self._tick())
        self._start_tasks()
        return self

    async def __aexit__(self, *_: object) -> None:
        tasks = [self._ticking, *self._tasks.values()]
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)

    def reload(self, config: Config) -> None:
        """Follow a reload. A target that stays keeps its backlog, and what it is sending."""
        wanted = load_targets(config)
        for key in self.targets.keys() - wanted.keys():
            del self.targets[key]
            self._tasks.pop(key).cancel()
        for key, new in wanted.items():
            self.targets.setdefault(key, new).configure(new.settings, new.url, new.name)
        for follower in self._followers:
            follower.follow_targets()
        self._start_tasks()

    def _start_tasks(self) -> None:
        for key in self.targets.keys() - self._tasks.keys():
            self._tasks[key] = asyncio.create_task(self.targets[key].run())

    async def _tick(self) -> None:
        while True:
            await asyncio.sleep(_TICK)
            for target in self.targets.values():
                for backlog in target.backlogs:
                    backlog.tick()
                target.wake.set()


class _Follower:
    """Keeps one processor's backlogs: one for each target."""

    def __init__(self, processor: Processor, targets: Mapping[str, Target]) -> None:
        self._processor, self._targets = processor, targets
        self._storage = Storage(processor)
        self._backlogs: dict[str, Backlog] = {}
        self._restored = self._behind = False
        processor.on_restore.append(self._restore)
        processor.listeners.append(self._hear)
        processor.on_commit.append(self._catch_up)

    def _restore(self, records: Mapping[str, bytes]) -> None:
        unclaimed = self._storage.unclaimed
        unclaimed.update((key, value) for key, value in records.items() if key.startswith(_RECORDS))
        self._restored = True
        self.follow_targets()
        if unclaimed:
            log.warning("dropped what was kept for a target that has left the config")
        while unclaimed:
            self._storage.keep(unclaimed.popitem()[0], None)

    def follow_targets(self) -> None:
        if not self._restored:
            return
        for key in self._backlogs.keys() - self._targets.keys():
            gone = self._backlogs.pop(key)
            if gone.waiting:
                log.warning("dropped the alerts of a removed target", count=gone.waiting)
            gone.discard()
        for key in self._targets.keys() - self._backlogs.keys():
            target = self._targets[key]
            self._backlogs[key] = target.backlog(self._storage, f"{_RECORDS}{key} ")
            target.backlogs.append(self._backlogs[key])
        self._behind = bool(self._backlogs)

    def _catch_up(self) -> None:
        """Learn the names and episodes that no event will repeat."""
        if self._behind:
            self._behind = False
            self._hear(list(chain.from_iterable(self._processor.engine.current())))

    def _hear(self, events: list[Event]) -> None:
        for key, backlog in self._backlogs.items():
            backlog.hear(events)
            self._targets[key].wake.set()
