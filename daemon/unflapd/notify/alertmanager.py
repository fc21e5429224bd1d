"""Alertmanager targets: an alert for each episode, renewed while it lasts and then resolved.

Alertmanager keeps alerts only in memory, and lets one lapse at its `endsAt`, so all that fire are
posted again and again. It looks at a group of alerts only after `group_wait`, and from then on
every `group_interval`, and never tells of one as firing that was resolved in between. So however
short an episode is, its alert is held firing until Alertmanager must have looked.

While Alertmanager is out of reach, the episodes that end are kept, and fire when it is back.
Beyond `_MOST_UNHEARD` of them, one alert counts the rest. "Labels" here are Alertmanager's.
"""

import re
import time
from collections.abc import Callable
from itertools import islice
from urllib.parse import urlsplit

import msgspec

from unflap.scorers.base import IDLE
from unflapd.config.notify import Notify
from unflapd.engine import Alert, State
from unflapd.notify.backlog import TargetBacklog, take_over
from unflapd.notify.failures import GIVE_UP_AFTER, DeliveryError, Failure, http_error
from unflapd.notify.regions import Regions, state_after
from unflapd.notify.storage import StoredDict, TableRecords
from unflapd.notify.target import NotifyTarget
from unflapd.notify.text import describe, describe_outage
from unflapd.text.phrases import counted
from unflapd.text.times import timestamp

RENEWAL = 30.0
_LIFETIME = 900.0  # without a renewal; long enough that an upgrade of unflap resolves nothing
_DEFAULT_WAITS = {"group_wait": 30.0, "group_interval": 300.0}
_LONGEST_WAIT = 3600.0  # a route that waits longer is hardly one for alarms
_SLACK = 5.0
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800, "y": 31536000}
_PATIENCE = 30.0
_BATCH = 200
_BAD_CONTENT = (400, 413, 422)
_MOST_UNHEARD = 2000  # episodes that ended unheard; further ones are only counted

# The values of `alertname`.
_CHANGE = "unflap"
_OFFLINE = "unflap_offline"
_MISSED = "unflap_missed"


class EpisodeAlert(msgspec.Struct):
    labels: dict[str, str]
    annotations: dict[str, str]
    start: float
    end: float | None = None
    has_fired: bool = msgspec.field(name="told", default=False)  # Alertmanager has taken it
    count: int = 1
    held_until: float = 0.0

    def is_over(self, now: float) -> bool:
        return self.end is not None and self.has_fired and now >= self.held_until

    def document(self, now: float) -> dict[str, object]:
        annotations = self.annotations
        ends = now + _LIFETIME
        if self.end is not None:
            annotations = annotations | {"ended": timestamp(self.end)}
            if self.is_over(now):
                ends = min(self.end, now)
        return _document(self.labels, annotations, self.start, ends)


def _document(
    labels: dict[str, str], annotations: dict[str, str], starts: float, ends: float
) -> dict[str, object]:
    return {
        "labels": labels,
        "annotations": annotations,
        "startsAt": timestamp(min(starts, ends)),  # Alertmanager insists on this order
        "endsAt": timestamp(ends),
    }


def check_url(url: str) -> str:
    """What is wrong with it: empty text if nothing is."""
    try:
        address = urlsplit(url)
        if address.scheme in ("http", "https") and address.hostname and address.port != 0:
            return ""
    except ValueError:
        pass
    return "its url must look like http://host:9093"


def longest_wait(config: str) -> float:
    """How long any route may leave a new alert unseen. `config` is as Alertmanager prints it."""
    waits = []
    for key, default in _DEFAULT_WAITS.items():
        if f"\n  {key}: " not in config:  # of the top route, from which the others inherit
            waits.append(default)
        for duration in re.findall(rf"^[ -]+{key}: (\w+)$", config, re.MULTILINE):
            parts = re.findall(r"(\d+)(ms|[smhdwy])", duration)
            waits.append(sum(int(number) * _SECONDS[unit] for number, unit in parts))
    return min(max(waits, default=0), _LONGEST_WAIT)


class _PrintedConfig(msgspec.Struct):
    original: str


class _StatusAnswer(msgspec.Struct):
    config: _PrintedConfig


class AlertmanagerTarget(NotifyTarget):
    def __init__(self, settings: Notify, url: str, name: str) -> None:
        super().__init__(settings, url, name)
        self._hold = 0.0
        self._hold_expires = 0.0

    def backlog(self, table_records: TableRecords, regions: Regions) -> TargetBacklog:
        return AlertmanagerBacklog(self, table_records, regions)

    async def send_test(self) -> None:
        now = time.time()
        labels = {"alertname": "unflap_test"}
        ends = now + await self.hold()
        await self.post([_document(labels, {"summary": "A test from unflap"}, now, ends)])

    async def hold(self) -> float:
        """How long an alert must fire to be noticed. A proxy may hide the config that says so."""
        if time.monotonic() >= self._hold_expires:
            try:
                status = await self._request("GET", "status")
                config = msgspec.json.decode(status, type=_StatusAnswer).config.original
            except (DeliveryError, msgspec.DecodeError):
                config = ""
            self._hold = longest_wait(config) + _SLACK
            self._hold_expires = time.monotonic() + RENEWAL
        return self._hold

    async def post(self, documents: list[dict[str, object]]) -> None:
        await self._request("POST", "alerts", documents)

    async def _request(self, method: str, resource: str, body: object = None) -> bytes:
        import aiohttp

        address = urlsplit(self.url)
        root = address.path.rstrip("/").removesuffix("/api/v2/alerts")
        url = address._replace(path=f"{root}/api/v2/{resource}").geturl()
        timeout = aiohttp.ClientTimeout(_PATIENCE)
        # The errors of aiohttp quote the url, so only their kind is passed on.
        try:
            async with aiohttp.request(
                method, url, json=body, timeout=timeout, allow_redirects=False
            ) as response:
                content = await response.read()
        except TimeoutError:
            raise DeliveryError("it did not answer", Failure.OUTAGE) from None
        except (aiohttp.ClientError, OSError, ValueError) as error:
            reason = f"the connection failed ({type(error).__name__})"
            raise DeliveryError(reason, Failure.OUTAGE) from None
        if not 200 <= response.status < 300:
            raise http_error(response.status)
        return content


class AlertmanagerBacklog(TargetBacklog):
    _target: AlertmanagerTarget

    def __init__(
        self, target: AlertmanagerTarget, table_records: TableRecords, regions: Regions
    ) -> None:
        super().__init__(target, table_records, regions)
        self._firing = StoredDict(table_records, "firing", EpisodeAlert)  # by alertname and subject
        self._ended = StoredDict(table_records, "ended", EpisodeAlert)  # by those and the episode
        self._unsent: set[str] = set()  # keys of either
        self._unheard: set[str] = set()  # keys of those that ended before they could fire
        for key, episode in self._ended.items.items():
            if not episode.has_fired:
                self._unheard.add(key)
        self._renewal = 0.0
        self._was_in_hours = self._in_hours()

    @property
    def waiting(self) -> int:
        now = time.time()
        count = 0
        for episode in self._episodes().values():
            if not episode.has_fired or episode.is_over(now):
                count += episode.count
        return count

    def inherit(self, table_records: TableRecords, wants: Callable[[str], bool]) -> None:
        super().inherit(table_records, wants)
        for episodes in (self._firing, self._ended):
            take_over(
                table_records, episodes, lambda _, episode: wants(episode.labels.get("region", ""))
            )

    def tick(self) -> None:
        super().tick()
        in_hours = self._in_hours()
        if in_hours and not self._was_in_hours:
            self.hear(self._regions.states.values())
        self._was_in_hours = in_hours
        now = time.time()
        for key, episode in self._ended.items.items():
            if episode.is_over(now):
                self._unsent.add(key)

    def _episodes(self) -> dict[str, EpisodeAlert]:
        return self._firing.items | self._ended.items

    def _holder_of(self, key: str) -> StoredDict[EpisodeAlert]:
        if key in self._firing.items:
            return self._firing
        return self._ended

    def _follow_state(self, event: Alert | State) -> None:
        settings = self._target.settings
        state = state_after(event)
        key = f"{_CHANGE} {state.region}"
        fires = state.state != IDLE
        if settings.states is not None:
            fires = state.state in settings.states
        if fires and state.episode is None:  # a state that no alert has led to
            return
        labels = {"alertname": _CHANGE, "region": state.region, "episode": state.episode or ""}
        episode = self._firing.items.get(key)
        if episode and not (fires and episode.labels == labels):
            self._end(key, state.since)
            episode = None
        if not fires:
            return
        # A mute or the hours hold back a new alert. One that already fires is true, and stays.
        if episode is None and (state.muted_until is not None or not self._in_hours()):
            return
        if episode is None or episode.annotations["state"] != state.state:
            title, body = describe(settings, event, self._regions)
            episode = episode or EpisodeAlert(labels, {}, state.since)
            episode.annotations = {"summary": title, "description": body, "state": state.state}
            self._fire(key, episode)

    def _begin_outage(self, subject: str, since: float) -> None:
        title, body = describe_outage(self._regions.name(subject), since)
        region, _, input = subject.partition("/")
        labels = {"alertname": _OFFLINE, "region": region, "episode": timestamp(since)}
        if input:
            labels["input"] = input
        episode = EpisodeAlert(labels, {"summary": title, "description": body}, since)
        self._fire(f"{_OFFLINE} {subject}", episode)

    def _end_outage(self, subject: str, since: float) -> None:
        self._end(f"{_OFFLINE} {subject}", time.time())

    def _forget(self, region: str) -> None:
        super()._forget(region)
        for alertname in (_CHANGE, _OFFLINE):
            self._end(f"{alertname} {region}", time.time())

    def _step_time(self, seconds: float) -> None:
        super()._step_time(seconds)
        for key, episode in self._episodes().items():
            episode.held_until += seconds
            self._holder_of(key).put(key, episode)

    def _fire(self, key: str, episode: EpisodeAlert) -> None:
        self._remove(f"{key} {episode.labels['episode']}")  # it would resolve the same labels
        self._firing.put(key, episode)
        self._unsent.add(key)

    def _end(self, key: str, when: float) -> None:
        episode = self._firing.pop(key)
        if episode is None:
            return
        self._unsent.discard(key)
        episode.end = when
        key = f"{key} {episode.labels['episode']}"
        if not episode.has_fired and len(self._unheard) >= _MOST_UNHEARD:
            key = _MISSED
            episode = self._count_as_missed(episode)
        if not episode.has_fired:
            self._unheard.add(key)
        self._ended.put(key, episode)
        self._unsent.add(key)

    def _count_as_missed(self, episode: EpisodeAlert) -> EpisodeAlert:
        labels = {"alertname": _MISSED, "episode": episode.labels["episode"]}
        earlier = self._ended.items.get(_MISSED, EpisodeAlert(labels, {}, episode.start, count=0))
        count = earlier.count + 1
        summary = f"{counted(count, 'more episode')} ended while Alertmanager was out of reach"
        return EpisodeAlert(
            earlier.labels, {"summary": summary}, earlier.start, episode.end, count=count
        )

    def _remove(self, key: str) -> None:
        self._ended.pop(key)
        self._unsent.discard(key)
        self._unheard.discard(key)

    async def deliver(self) -> bool:
        if time.monotonic() >= self._renewal:
            self._renewal = time.monotonic() + RENEWAL
            self._unsent.update(self._episodes())
        if not self._unsent:
            return False
        batch = [(key, self._holder_of(key).items[key]) for key in islice(self._unsent, _BATCH)]
        self._unsent.difference_update(key for key, _ in batch)
        try:
            refusal = await self._post(batch)
        except DeliveryError:
            self._start_over()
            raise
        if refusal:
            self._target.note_failure(refusal)
        else:
            self._target.note_success()
        return True

    async def _post(self, batch: list[tuple[str, EpisodeAlert]]) -> DeliveryError | None:
        """A refused batch is halved, until only what is refused by itself is left out."""
        now = time.time()
        documents = [episode.document(now) for _, episode in batch]
        resolved = {key for key, episode in batch if episode.is_over(now)}
        await self.table_records.wait_until_durable()
        try:
            await self._target.post(documents)
        except DeliveryError as error:
            if error.status not in _BAD_CONTENT:
                raise
            if len(batch) == 1:
                self._set_aside(*batch[0], now)
                return error
            first = await self._post(batch[: len(batch) // 2])
            second = await self._post(batch[len(batch) // 2 :])
            return first or second
        self._confirm(batch, resolved, await self._target.hold())
        return None

    def _confirm(
        self, batch: list[tuple[str, EpisodeAlert]], resolved: set[str], hold: float
    ) -> None:
        for key, episode in batch:
            if self._holder_of(key).items.get(key) is not episode:
                continue  # it changed while the post was under way, and goes again
            if key in resolved:
                self._remove(key)
            elif not episode.has_fired:
                episode.has_fired = True
                episode.held_until = time.time() + hold
                self._holder_of(key).put(key, episode)
                self._unheard.discard(key)

    def _set_aside(self, key: str, episode: EpisodeAlert, now: float) -> None:
        """It is tried again with each renewal, unless there is no point."""
        if episode.is_over(now):
            self._remove(key)  # it lapses by itself
        elif key in self._ended.items and now - (episode.end or now) > GIVE_UP_AFTER:
            self._target.note_dropped(episode.labels["episode"], episode.count)
            self._remove(key)

    def _start_over(self) -> None:
        """Alertmanager may come back empty, without having looked at what it was holding."""
        self._renewal = 0.0
        now = time.time()
        for key, episode in self._episodes().items():
            if episode.has_fired and now < episode.held_until:
                episode.has_fired = False
                self._holder_of(key).put(key, episode)
