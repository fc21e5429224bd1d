"""Which partition each source's topics go to.

The servers decide, with a subject mapping that can hash levels of a topic but knows nothing else.
A message goes to one partition, and all the inputs of a region must meet in one. So a source is
*spread* by the levels that name its regions, and a source with a fixed region goes where a spread
one would send that name. Sources for which this cannot work are *pinned* to partition 0.
"""

from collections.abc import Iterator, Sequence
from itertools import permutations, product
from typing import TypeAlias

from unflapd.config import Source, topics

Levels: TypeAlias = dict[str, str]

_WILDCARDS = {"+": "*", "#": ">"}
_FNV_OFFSET, _FNV_PRIME = 0x811C9DC5, 0x01000193


def to_subject(topic: str) -> str:
    """The NATS subject of a topic or a filter. An empty level becomes `/`, and a dot `//`."""
    return ".".join(
        _WILDCARDS.get(level) or level.replace(".", "//") or "/" for level in topic.split("/")
    )


def to_topic(subject: str, dots: bool) -> str:
    """Without `dots`, which servers before 2.10 refuse, no topic comes out with one."""
    if "/" not in subject:
        return subject.replace(".", "/")
    return "/".join(
        "" if token == "/" else token.replace("//", ".") if dots else token
        for token in subject.split(".")
    )


class Partitioning:
    def __init__(self, sources: Sequence[Source], partitions: int) -> None:
        self._sources, self._partitions = sources, partitions
        self.pinned = [each for each in sources if each.naming_levels and not _common_levels(each)]
        while clash := next(self._clashes(), None):
            self.pinned += [source for source in clash if source not in self.pinned]

    def hashed(self, source: Source) -> list[str]:
        """The named levels that a source is spread by. Without any, see `home`."""
        return [] if source in self.pinned else _common_levels(source)

    def home(self, source: Source) -> int:
        """The partition of a source that is not spread."""
        if source in self.pinned:
            return 0
        spread = [each for each in self._sources if self.hashed(each) and _may_join(source, each)]
        names = source.regions({})
        return min(
            (n for each in spread for name in names for n in self._of(each, name)), default=0
        )

    def of_region(self, name: str) -> set[int]:
        """The partitions to which some source sends a region of this name."""
        return {number for source in self._sources for number in self._of(source, name)}

    def strays(self, partition: int) -> Iterator[tuple[str, str]]:
        """Topic patterns that would start a second region of a fixed name here, with that name."""
        for fixed, spread in permutations(self._sources, 2):
            if not fixed.naming_levels and self.hashed(spread) and self.home(fixed) != partition:
                for name in fixed.regions({}):
                    for levels in _readings(spread, name):
                        if self._hash(spread, levels) == partition:
                            yield topics.fill(spread.topic, levels), name

    def _of(self, source: Source, name: str) -> set[int]:
        return {
            self._hash(source, levels) if self.hashed(source) else self.home(source)
            for levels in _readings(source, name)
        }

    def _hash(self, source: Source, levels: Levels) -> int:
        """What the servers' `partition` function gives: 32-bit FNV-1a of the joined tokens."""
        value = _FNV_OFFSET
        for byte in "".join(to_subject(levels[name]) for name in self.hashed(source)).encode():
            value = (value ^ byte) * _FNV_PRIME % 2**32
        return value % self._partitions

    def _clashes(self) -> Iterator[tuple[Source, ...]]:
        for pair in product(self._sources, repeat=2):
            settled = all(source in self.pinned for source in pair)
            if not settled and (self._split_a_topic(*pair) or self._split_a_region(*pair)):
                yield pair

    def _split_a_topic(self, first: Source, second: Source) -> bool:
        return any(
            topics.overlap(mine, theirs) and self._rule(first, mine) != self._rule(second, theirs)
            for mine, theirs in product(first.patterns, second.patterns)
        )

    def _rule(self, source: Source, pattern: str) -> list[int] | int:
        return [pattern.split("/").index(name) for name in self.hashed(source)] or self.home(source)

    def _split_a_region(self, first: Source, second: Source) -> bool:
        if first is second or not _may_join(first, second):
            return False
        if not first.naming_levels:
            return any(self._of(second, name) - {self.home(first)} for name in first.regions({}))
        if not second.naming_levels or not (self.hashed(first) or self.hashed(second)):
            return False
        pairs = product(self._templates(first), self._templates(second))
        return any(mine != theirs and _may_coincide(mine, theirs) for mine, theirs in pairs)

    def _templates(self, source: Source) -> list[str]:
        """Its regions' names, written so that equal ones go to the same partitions."""
        hashed = self.hashed(source)
        return source.regions(
            {name: "{hashed}" if name in hashed else "{any}" for name in source.naming_levels}
        )


def _common_levels(source: Source) -> list[str]:
    """The levels of its regions' names that each of its topics has."""
    names = topics.named_levels(source.template) if source.naming_levels else []
    return [name for name in names if all(name in pattern for pattern in source.patterns)]


def _may_join(first: Source, second: Source) -> bool:
    """Sources that unflap 0.1 could run stay where it put them, since their state is there."""
    return any(
        each.timed or (each.naming_levels and each.template != topics.REGION)
        for each in (first, second)
    )


def _may_coincide(first: str, second: str) -> bool:
    """Whether two templates can give one name."""
    (start, *_, end), (other_start, *_, other_end) = map(topics.NAMED.split, (first, second))
    starts = start.startswith(other_start) or other_start.startswith(start)
    return starts and (end.endswith(other_end) or other_end.endswith(end))


def _readings(source: Source, name: str) -> Iterator[Levels]:
    """Each way in which the source's named levels could give this region."""
    for template in source.regions({}):
        if source.naming_levels:
            yield from _match(template, name)
        elif template == name:
            yield {}


def _match(template: str, name: str) -> Iterator[Levels]:
    level = topics.NAMED.search(template)
    if level is None:
        if template == name:
            yield {}
    elif name.startswith(template[: level.start()]):
        for end in range(level.start() + 1, len(name) + 1):
            for rest in _match(template[level.end() :], name[end:]):
                yield {level[0]: name[level.start() : end], **rest}
