"""From a config's `[[notify]]` tables to targets, with their checks and their test messages.

A backlog is stored under its table's key. So the key must survive a reordering of the tables and a
new password in a file, and must change with the url: a backlog may never go to somebody else.
"""

import asyncio
import hashlib
import os
import re
from pathlib import Path

from unflap import InputError
from unflapd.config import Config
from unflapd.config.notify import Notify, matches
from unflapd.config.secrets import read_secret
from unflapd.notify.alertmanager import AlertmanagerTarget, check_url
from unflapd.notify.apprise import AppriseTarget
from unflapd.notify.failures import DeliveryError
from unflapd.notify.logins import LOGINS
from unflapd.notify.sender import check_urls, sender
from unflapd.notify.target import NotifyTarget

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


def sends_like(settings: Notify, key: str) -> bool:
    """Whether the table that had this key sent to the same place."""
    origin = _origin(settings)
    if key.startswith(f"{_digest(origin)}-"):
        return True
    return any(key == _digest(f"{origin} {place}") for place in range(1, _MOST_PLACES))


def _read_url(settings: Notify) -> str:
    if settings.url:
        return settings.url.reveal().strip()
    if settings.url_file:
        text = read_secret(settings.url_file, "url_file")
        origin = f"url_file {settings.url_file}"
    else:
        text = os.environ.get(str(settings.url_env), "")
        origin = f"url_env {settings.url_env}"
    lines = text.strip().splitlines()
    if len(lines) != 1:
        raise InputError(f"{origin} of [[notify]] must hold one url, found {len(lines)} lines")
    return lines[0]


def _name(number: int, settings: Notify, url: str) -> str:
    """What logs call a target. Of a url, only the scheme is sure to be no secret."""
    scheme = re.match(r"(\w{1,20})://", url)
    if scheme and settings.kind == "apprise":
        return f"notify {number} ({scheme[1]})"
    return f"notify {number} ({settings.kind})"


def check_targets(config: Config, labels: set[str]) -> None:
    """Refuse a url that cannot be used, and a choice that can match nothing. Nothing is sent."""
    targets = load_targets(config, None).values()
    urls = tuple(target.url for target in targets if target.settings.kind == "apprise")
    apprise_faults = {}
    if urls:
        apprise_faults = dict(zip(urls, check_urls(urls), strict=True))
    for target in targets:
        if target.settings.kind == "apprise":
            url_fault = apprise_faults[target.url]
        else:
            url_fault = check_url(target.url)
        fault = url_fault or _useless_choice(target.settings, config, labels)
        if fault:
            raise InputError(f"{target.name}: {fault}")


def _useless_choice(settings: Notify, config: Config, labels: set[str]) -> str:
    for state in settings.states or ():
        if state not in labels:
            return f"no source has the state {state!r}; they have {', '.join(sorted(labels))}"
    if any(source.naming_levels for source in config.sources):
        return ""  # devices name these regions, so any name may come
    regions: set[str] = set()
    for source in config.sources:
        regions.update(source.regions({}))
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
