"""What a config asks of the servers: the names of things, and the subject mappings."""

import json
import re

from xxhash import xxh3_64_hexdigest

from unflap import InputError
from unflapd.cluster.partitioning import Partitioning, to_subject
from unflapd.config import Config, Source, topics
from unflapd.config.limits import MAX_PAYLOAD_BYTES
from unflapd.engine import fingerprint

MAX_MESSAGE_BYTES = MAX_PAYLOAD_BYTES + 2**16  # with its subject and headers
_MAX_PENDING = 2**28  # every consumer of a worker may have a full batch on its way
_UNUSABLE = re.compile(r"[\s*>]|\{\{|(^|/)\$")


class Plan:
    def __init__(self, config: Config) -> None:
        if config.cluster is None:
            raise InputError('the config needs [cluster], with servers = ["nats://host:4222"]')
        self.config = config
        self.cluster = config.cluster
        self.brokers = self.cluster.brokers(config.broker)
        if config.broker.protocol == "5":
            raise InputError('the gateway of NATS speaks MQTT 3.1.1 only; remove protocol = "5"')
        if any(broker.tls != config.broker.tls for broker in self.brokers):
            raise InputError("gateways must use TLS if the broker's url does, and not otherwise")
        for text in self._texts():
            if _UNUSABLE.search(text):
                raise InputError(
                    f"NATS cannot carry {text!r}: avoid spaces, *, >, {{{{ and a leading $"
                )
        readable = re.sub(r"[^a-zA-Z0-9]", "_", config.prefix)[:16]
        self.name = f"{readable}_{xxh3_64_hexdigest(config.prefix.encode())[:6]}"
        self.probe = f"$UNFLAP.{self.name}.probe"
        self.partitioning = Partitioning(config.sources, self.cluster.partitions)
        self._mappings: dict[str, str] = {}
        for source in config.sources:
            for pattern in source.patterns:
                self._add_mapping(source, pattern)
                if pattern.endswith("/#"):  # in MQTT, `a/#` matches `a` too
                    self._add_mapping(source, pattern.removesuffix("/#"))
        # Where the servers send the probe tells a worker which mappings they have.
        self.probe_target = f"{self.probe}.{fingerprint(sorted(self._mappings.items()))}"

    def share(self, index: int, workers: int) -> range:
        """The partitions of one worker."""
        if workers > self.cluster.partitions:
            raise InputError(f"{self.cluster.partitions} partitions cannot busy {workers} workers")
        if not 0 <= index < workers:
            raise InputError(f"--index counts from 0 and must be below --of, found {index}")
        return range(index, self.cluster.partitions, workers)

    def inbound(self, partition: int | str) -> str:
        """What the servers put in front of the topics of a partition."""
        return f"{self.config.prefix}/in/{partition}/"

    def journal(self, partition: int) -> str:
        return f"$UNFLAP.{self.name}.state.{partition}"

    def refuse_dots(self) -> None:
        for text in self._texts():
            if "." in text:
                raise InputError(f"the dot in {text!r} needs nats-server 2.10 or later")

    def server_config(self) -> str:
        lines = ["# From `unflap cluster-config`. Include it in the config of every server."]
        for source in self.partitioning.pinned:
            lines.append(f"# {_quoted(source.topic)} is not spread: it stays in partition 0.")
        lines.append(f"max_payload: {MAX_MESSAGE_BYTES}")
        lines.append(f"max_pending: {_MAX_PENDING}")
        lines.append("mappings {")
        mappings = {self.probe: self.probe_target, **self._mappings}
        for subject, target in mappings.items():
            lines.append(f"  {_quoted(subject)}: {_quoted(target)}")
        lines.append("}")
        return "\n".join(lines)

    def _texts(self) -> list[str]:
        texts = [self.config.prefix]
        for source in self.config.sources:
            texts += [*source.patterns, *source.zones, source.region or ""]
        return texts

    def _add_mapping(self, source: Source, pattern: str) -> None:
        levels = pattern.split("/")
        if topics.is_wild(levels[0]) and topics.is_wild(levels[-1]):
            raise InputError(
                f"topic {pattern!r} would also catch the traffic of NATS itself; "
                "it must start or end with a fixed level"
            )
        wildcard_numbers = {}
        number = 0
        for position, level in enumerate(levels):
            if topics.is_wild(level) and level != "#":
                number += 1
                wildcard_numbers[level] = number
                levels[position] = _function("wildcard", number)
        hashed = [wildcard_numbers[name] for name in self.partitioning.hashed(source)]
        if hashed:
            partition = _function("partition", self.cluster.partitions, *hashed)
        else:
            partition = str(self.partitioning.home(source))
        subject = to_subject(topics.subscription(pattern))
        self._mappings[subject] = to_subject(self.inbound(partition) + "/".join(levels))


def _function(name: str, *arguments: int) -> str:
    """A call in the servers' mapping language, such as `{{partition(16,1)}}`."""
    return "{{" + name + "(" + ",".join(map(str, arguments)) + ")}}"


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
