"""The config and its tables, with their defaults. `docs/config.md` says what each one means."""

import contextlib
import math
import os
import re
from collections.abc import Container
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import SplitResult, urlsplit

import msgspec
import platformdirs

from unflap import InputError
from unflapd.config import topics
from unflapd.config.duration import Duration
from unflapd.config.limits import MAX_PIXELS, MAX_REGIONS
from unflapd.config.notify import Notify
from unflapd.config.regions import check_together
from unflapd.config.source import FRAME_TOPIC, Source
from unflapd.config.table import Positive, Table

DEFAULT_PORTS = {"mqtt": 1883, "mqtts": 8883, "ws": 80, "wss": 443}
EMBEDDED = "embedded"
# Under the prefix, everything that the daemon publishes.
OWN_TOPICS = (
    "+/alert", "+/state", "+/availability", "+/decision", "rejected", "status", "echo", "marker",
)  # fmt: skip
_LEAST_HISTORY = 10_000  # bytes
_TOKEN = re.compile(r"eyJ[\w-]+\.[\w-]+\.[\w-]+")  # as Home Assistant makes them


def _is_url(url: str, schemes: Container[str]) -> bool:
    """Whether it has one of the schemes, and a host and port that one could connect to."""
    try:
        address = urlsplit(url)
        host = (address.hostname or "").encode("idna")
        return address.scheme in schemes and bool(host) and address.port != 0
    except ValueError:
        return False


class Broker(Table, frozen=True, kw_only=True):
    url: str = "mqtt://127.0.0.1:1883"
    protocol: Literal["3.1.1", "5"] | None = None  # the daemon tries 5, and then 3.1.1
    username: str | None = None
    password_file: Path | None = None
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None
    client_id: str | None = None

    def __post_init__(self) -> None:
        # Checked first, and never quoted: the URL appears in logs and in the process list.
        if "@" in self.url:
            raise InputError(
                "the broker's url must not hold a login; set username, "
                "and password_file or UNFLAP_PASSWORD"
            )
        if self.url == EMBEDDED:
            return
        if not _is_url(self.url, DEFAULT_PORTS):
            raise InputError(
                f"the broker's url must look like mqtt://host:1883 (or mqtts, ws, wss), "
                f"found {self.url!r}"
            )
        if not self.tls and (self.ca_file or self.cert_file):
            raise InputError("ca_file and cert_file need a url that starts with mqtts or wss")
        if self.key_file and not self.cert_file:
            raise InputError("key_file needs cert_file")

    @property
    def address(self) -> SplitResult:
        return urlsplit(self.url)

    @property
    def port(self) -> int:
        return self.address.port or DEFAULT_PORTS[self.address.scheme]

    @property
    def tls(self) -> bool:
        return self.address.scheme in ("mqtts", "wss")


class Hass(Table, frozen=True, kw_only=True):
    """The Home Assistant whose entities the sources name."""

    url: str
    token_file: Path | None = None
    token_env: str = "UNFLAP_HASS_TOKEN"  # counts if there is no file
    ca_file: Path | None = None

    def __post_init__(self) -> None:
        # These are quoted in errors, so a token that was put there by mistake must stop here.
        if "@" in self.url or "?" in self.url:
            raise InputError("Home Assistant's url must not hold a login; set token_file")
        if not re.fullmatch(r"\w+", self.token_env):
            raise InputError("token_env must be the name of an environment variable")
        if self.token_file and _TOKEN.fullmatch(self.token_file.name):
            raise InputError("token_file must be the path of a file that holds the token")
        if not _is_url(self.url, ("http", "https", "ws", "wss")):
            raise InputError(
                "Home Assistant's url must look like http://homeassistant.local:8123 (or https)"
            )
        if self.ca_file and urlsplit(self.url).scheme not in ("https", "wss"):
            raise InputError("ca_file needs a url that starts with https or wss")

    @property
    def websocket_url(self) -> str:
        """A url that starts with ws is the whole of it already."""
        if urlsplit(self.url).scheme in ("ws", "wss"):
            return self.url
        return self.url.rstrip("/") + "/api/websocket"


class Http(Table, frozen=True, kw_only=True):
    listen: str | None = None
    token_file: Path | None = None
    region_metrics: Annotated[int, msgspec.Meta(ge=0, le=10_000)] = 0  # how many regions get them

    def __post_init__(self) -> None:
        if self.listen is not None:
            self.address  # noqa: B018

    @property
    def address(self) -> tuple[str, int]:
        """The host and the port. Port 0 is any free one."""
        with contextlib.suppress(ValueError):
            parts = urlsplit(f"//{self.listen}")
            has_nothing_else = parts.netloc == self.listen and parts.username is None
            if has_nothing_else and parts.hostname and parts.port is not None:
                return parts.hostname.encode("idna").decode(), parts.port
        raise InputError('listen must be a host and a port, like "127.0.0.1:8765" or "[::1]:8765"')


class Cluster(Table, frozen=True, kw_only=True):
    """The NATS servers. They are the MQTT broker too, so the login and TLS are `[broker]`'s."""

    servers: Annotated[tuple[str, ...], msgspec.Meta(min_length=1)]
    gateways: tuple[str, ...] = ()
    partitions: Annotated[int, msgspec.Meta(ge=1, le=256)] = 16
    replicas: Literal[1, 3, 5] = 3

    def __post_init__(self) -> None:
        for url in self.servers:
            if "@" in url:
                raise InputError("servers must not hold a login; set it in [broker]")
            if not _is_nats_url(url):
                raise InputError(f"servers must look like nats://host:4222, found {url!r}")

    def brokers(self, broker: Broker) -> list[Broker]:
        """The servers' MQTT sides: `gateways`, or else the broker's url with each server's host."""
        urls = list(self.gateways)
        if not urls:
            for server in self.servers:
                host, _, _ = urlsplit(server).netloc.rpartition(":")
                urls.append(broker.address._replace(netloc=f"{host}:{broker.port}").geturl())
        return [msgspec.structs.replace(broker, url=url) for url in dict.fromkeys(urls)]


def _is_nats_url(url: str) -> bool:
    try:
        address = urlsplit(url)
        return bool(url == f"nats://{address.netloc}" and address.hostname and address.port)
    except ValueError:
        return False


class Config(Table, frozen=True, kw_only=True):
    prefix: str = "unflap"
    state_dir: Path | None = None
    home_assistant: bool = False  # announce the regions; `hass` is for reading entities
    forget_after: Duration = Duration.parse("30d")
    max_regions: Positive = MAX_REGIONS
    max_pixels: Positive = MAX_PIXELS
    history: Duration = Duration.parse("30d")
    history_limit: Positive = 500_000_000  # bytes
    broker: Broker = Broker()
    hass: Hass | None = None
    http: Http = Http()
    cluster: Cluster | None = None
    sources: tuple[Source, ...] = msgspec.field(name="source", default=())
    notify: tuple[Notify, ...] = ()

    def __post_init__(self) -> None:
        if self.history_limit < _LEAST_HISTORY:
            raise InputError(f"history_limit counts bytes, and {self.history_limit} hold nothing")
        for level in self.prefix.split("/"):
            try:
                topics.check_name(level)
            except InputError as error:
                raise InputError(f"{error} (in prefix)") from None
        if not self.sources:
            default = Source(topic=self.frame_topic)
            msgspec.structs.force_setattr(self, "sources", (default,))
        for source in self.sources:
            for pattern in source.patterns:
                self._check_not_ours(pattern, pattern in source.availability_topics)
        check_together(self.sources)
        self._check_entities()

    @property
    def entities(self) -> list[str]:
        """Those that the sources name, each once."""
        return list(dict.fromkeys(source.entity for source in self.sources if source.entity))

    @property
    def keeps_history(self) -> bool:
        return self.history < math.inf  # "off" reads as infinite

    @property
    def state_folder(self) -> Path:
        if self.state_dir:
            return self.state_dir
        from_systemd = os.environ.get("STATE_DIRECTORY", "").split(os.pathsep)[0]
        if from_systemd:
            return Path(from_systemd)
        return platformdirs.user_state_path("unflap")

    @property
    def frame_topic(self) -> str:
        return f"{self.prefix}/{topics.REGION}/frame"

    def counts_frames(self, source: Source) -> bool:
        """Whether a region that has only this source counts frames, and not seconds."""
        if source.has_time_settings or source.gathers_inputs:
            return False
        if source.has_frame_settings or source.model != "score":
            return True
        return source.topic in (self.frame_topic, FRAME_TOPIC)

    @property
    def command_topic(self) -> str:
        return f"{self.prefix}/{topics.REGION}/command"

    @property
    def subscriptions(self) -> list[str]:
        # Availability first: a retained "offline" must arrive before the retained value, also
        # where several sources read one topic.
        availability_topics: list[str] = []
        reading_topics: list[str] = []
        for source in self.sources:
            if not source.entity:
                availability_topics += source.availability_topics
                reading_topics += source.reading_topics
        return topics.disjoint_filters([*availability_topics, *reading_topics, self.command_topic])

    def _check_entities(self) -> None:
        entities = self.entities
        if not entities:
            return
        if self.cluster:
            raise InputError(
                f"a cluster cannot read the entity {entities[0]!r}; use a single daemon, or "
                "let Home Assistant's mqtt_statestream publish it"
            )
        filters = topics.Index[str]()
        for topic_filter in self.subscriptions:
            filters.add(topic_filter, topic_filter)
        for entity in entities:
            for topic_filter in filters.matching(entity):
                raise InputError(
                    f"topic {topic_filter!r} would also match the entity {entity!r}; narrow it"
                )

    def _check_not_ours(self, pattern: str, is_availability: bool) -> None:
        """Refuse a pattern that would read the daemon's own topics."""
        if not topics.overlap(pattern, f"{self.prefix}/#"):
            return
        if topics.covers(self.command_topic, pattern):
            raise InputError(f"topic {pattern!r} is where unflap takes its commands; use another")
        endings = list(OWN_TOPICS)
        if self.cluster:
            endings += [f"status/{worker}" for worker in range(self.cluster.partitions)]
        if is_availability and topics.named_levels(pattern):
            endings.remove("status")  # ESPHome's {region}/status only takes unflap for a device
        for ending in endings:
            output = f"{self.prefix}/{ending}"
            if topics.overlap(pattern, output):
                raise InputError(
                    f"topic {pattern!r} would match unflap's own output on {output}; "
                    "narrow it, or change prefix"
                )
