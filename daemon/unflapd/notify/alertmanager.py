"""Alertmanager targets: an alert for each episode, renewed while it lasts and then resolved.

Alertmanager keeps alerts only in memory, and lets one lapse at its `endsAt`, so all that fire are
posted again and again. It tells nobody about an alert that arrives already resolved. So an episode
that was over before Alertmanager heard of it is posted as firing, to lapse shortly after.
"""

import time
from itertools import islice
from urllib.parse import urlsplit

import msgspec

from unflap.scorers.base import IDLE
from unflapd.engine import Alert, State
from unflapd.notify.backlog import Backlog, Storage
from unflapd.notify.target import DeliveryError, Target
from unflapd.notify.text import describe, describe_outage
from unflapd.phrases import counted
from unflapd.runtime.publications import timestamp

RENEWAL = 30.0
_LIFETIME = 900.0  # without a renewal; long enough that an upgrade of unflap resolves nothing
_BRIEFLY = 60.0  # twice Alertmanager's default `group_wait`
_PATIENCE = 10.0
_BATCH = 200
_MOST_UNHEARD = 2000  # episodes that ended unheard; further ones are only counted
_CHANGE, _OFFLINE, _MISSED = "unflap", "unflap_offline", "unflap_missed"


class Episode(msgspec.Struct):
    labels: dict[str, str]
    annotations: dict[str, str]
    start: float
    end: float | None = None
    told: bool = False  # Alertmanager has seen it fire
    count: int = 1

    def document(self, now: float) -> dict[str, object]:
        annotations, end = self.annotations, now + _LIFETIME
        if self.end is not None:
            annotations = annotations | {"ended": timestamp(self.end)}
            end = min(self.end, now) if self.told else now + _BRIEFLY
        return {
            "labels": self.labels,
            "annotations": annotations,
            "startsAt": timestamp(min(self.start, end)),  # Alertmanager insists on this order
            "endsAt": timestamp(end),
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


class AlertmanagerTarget(Target):
    def backlog(self, storage: Storage, prefix: str) -> Backlog:
        return Episodes(self, storage, prefix)

    async def send_test(self) -> None:
        now = time.time()
        test = Episode({"alertname": "unflap_test"}, {"summary": "A test from unflap"}, now, now)
        await self.post([test.document(now)])

    async def post(self, documents: list[dict[str, object]]) -> None:
        import aiohttp

        address = urlsplit(self.url)
        path = address.path.rstrip("/").removesuffix("/api/v2/alerts") + "/api/v2/alerts"
        url, timeout = address._replace(path=path).geturl(), aiohttp.ClientTimeout(_PATIENCE)
        # The errors of aiohttp quote the url, so only their kind is passed on.
        try:
            async with aiohttp.request(
                "POST", url, json=documents, timeout=timeout, allow_redirects=False
            ) as response:
                status = response.status
        except TimeoutError:
            raise DeliveryError("it did not answer") from None
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise DeliveryError(f"the connection failed ({type(error).__name__})") from None
        if not 200 <= status < 300:
            raise DeliveryError(f"it answered with HTTP status {status}")

    async def rest(self, idle: float) -> None:
        """Nothing is kept between posts."""


class Episodes(Backlog):
    _target: AlertmanagerTarget

    def __init__(self, target: AlertmanagerTarget, storage: Storage, prefix: str) -> None:
        super().__init__(target, storage, prefix)
        self._firing = self._stored_dict("firing", Episode)  # by alertname and region
        self._ended = self._stored_dict("ended", Episode)  # by alertname and episode
        self._unsent: set[str] = set()  # of those that fire
        self._renewal = 0.0

    @property
    def waiting(self) -> int:
        untold = sum(not each.told for each in self._firing.items.values())
        return untold + sum(each.count for each in self._ended.items.values())

    def _follow_state(self, event: Alert | State) -> None:
        settings, key = self._target.settings, f"{_CHANGE} {event.region}"
        when = event.time if isinstance(event, Alert) else event.since
        fires = event.state != IDLE if settings.states is None else event.state in settings.states
        if fires and event.episode is None:  # a state that no alert has led to
            return
        labels = {"alertname": _CHANGE, "region": event.region, "episode": event.episode or ""}
        episode = self._firing.items.get(key)
        if episode and not (fires and episode.labels == labels):
            self._end(key, when)
            episode = None
        # A mute holds back a new alert. One that already fires is true, and is left to fire.
        muted = event.muted if isinstance(event, Alert) else event.muted_until is not None
        if not fires or (episode is None and muted):
            return
        if episode is None or episode.annotations["state"] != event.state:
            title, body = describe(settings, event, self._name(event.region))
            episode = episode or Episode(labels, {}, when)
            episode.annotations = {"summary": title, "description": body, "state": event.state}
            self._fire(key, episode)

    def _begin_outage(self, subject: str, since: float) -> None:
        title, body = describe_outage(self._name(subject), since)
        region, _, input = subject.partition("/")
        labels = {"alertname": _OFFLINE, "region": region, "episode": timestamp(since)}
        if input:
            labels["input"] = input
        episode = Episode(labels, {"summary": title, "description": body}, since)
        self._fire(f"{_OFFLINE} {subject}", episode)

    def _end_outage(self, subject: str, since: float) -> None:
        self._end(f"{_OFFLINE} {subject}", time.time())

    def _forget(self, region: str) -> None:
        super()._forget(region)
        for alertname in (_CHANGE, _OFFLINE):
            self._end(f"{alertname} {region}", time.time())

    def _fire(self, key: str, episode: Episode) -> None:
        self._firing.put(key, episode)
        self._unsent.add(key)

    def _end(self, key: str, when: float) -> None:
        if (episode := self._firing.pop(key)) is None:
            return
        self._unsent.discard(key)
        episode.end = when
        if episode.told or len(self._ended.items) < _MOST_UNHEARD:
            self._ended.put(f"{key} {episode.labels['episode']}", episode)
            return
        labels = {"alertname": _MISSED, "episode": episode.labels["episode"]}
        earlier = self._ended.items.get(_MISSED, Episode(labels, {}, episode.start, count=0))
        count = earlier.count + 1
        summary = f"{counted(count, 'more episode')} ended while Alertmanager was out of reach"
        missed = Episode(earlier.labels, {"summary": summary}, earlier.start, when, count=count)
        self._ended.put(_MISSED, missed)

    async def deliver(self) -> bool:
        if time.monotonic() >= self._renewal:
            self._renewal = time.monotonic() + RENEWAL
            self._unsent.update(self._firing.items)
        ended = dict(islice(self._ended.items.items(), _BATCH))
        # Those that ended go first, since one of them may be firing again under the same labels.
        keys = islice(self._unsent, _BATCH if len(ended) == len(self._ended.items) else 0)
        firing = {key: self._firing.items[key] for key in keys}
        if not ended and not firing:
            return False
        now = time.time()
        documents = [each.document(now) for each in (*ended.values(), *firing.values())]
        self._unsent -= firing.keys()
        try:
            await self._storage.stored()
            await self._target.post(documents)
        except DeliveryError:
            self._renewal = 0.0  # it may come back empty
            raise
        self._confirm(ended, firing)
        return True

    def _confirm(self, ended: dict[str, Episode], firing: dict[str, Episode]) -> None:
        """Either may have changed while the post was under way."""
        for key, episode in ended.items():
            if self._ended.items.get(key) is episode:
                self._ended.pop(key)
        for key, episode in firing.items():
            was_told, episode.told = episode.told, True
            if not was_told and episode.end is None:
                self._firing.put(key, episode)
