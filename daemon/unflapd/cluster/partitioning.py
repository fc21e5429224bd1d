"""Which partition each source's topics go to.

The servers decide, with a subject mapping that can hash levels of a topic but knows nothing else.
A message goes to one partition, and all the inputs of a region must meet in one. So a source is
*spread* by the levels that name its regions, and a source with a fixed region goes where a spread
one would send that name. Sources for which this cannot work are *pinned* to partition 0.
So are those of a house, whose regions must all meet.

There may be thousands of sources, so they are not compared in all pairs. Indexes find those whose
topics or names can meet, and of sources that would behave alike, the first stands for the rest.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product
from typing import TypeAlias

from unflapd.config import Source, topics

Levels: TypeAlias = dict[str, str]

_WILDCARDS = {"+": "*", "#": ">"}
_FNV_OFFSET = 0x811C9DC5
_FNV_PRIME = 0x01000193


def to_subject(topic: str) -> str:
    """The NATS subject of a topic or a filter. An empty level becomes `/`, and a dot `//`."""
    tokens = []
    for level in topic.split("/"):
        if level in _WILDCARDS:
            tokens.append(_WILDCARDS[level])
        elif level:
            tokens.append(level.replace(".", "//"))
        else:
            tokens.append("/")
    return ".".join(tokens)


def to_topic(subject: str, dots: bool) -> str:
    """Without `dots`, which servers before 2.10 refuse, no topic comes out with one."""
    if "/" not in subject:
        return subject.replace(".", "/")
    levels = []
    for token in subject.split("."):
        if token == "/":
            levels.append("")
        elif dots:
            levels.append(token.replace("//", "."))
        else:
            levels.append(token)
    return "/".join(levels)


class _Names:
    """Sources by the names that they may give. A search may find more, but never fewer.

    A name is filed as a topic with a level for each of its first and last letters. A template has
    wildcards for the letters that it leaves open.
    """

    def __init__(self, kinds: Sequence[list[Source]]) -> None:
        """Each kind is a list of sources that give the same names and send them alike."""
        self._start_length = 0
        self._end_length = 0
        for source, *_ in kinds:
            if source.naming_levels:
                for start, end in _ends(source):
                    self._start_length = max(self._start_length, len(start))
                    self._end_length = max(self._end_length, len(end))
        self._fixed = defaultdict[str, list[list[Source]]](list)
        self._templates = topics.Index[list[Source]]()
        for kind in kinds:
            if kind[0].naming_levels:
                for start, end in _ends(kind[0]):
                    self._templates.add(self._pattern(start, end), kind)
            else:
                for name in kind[0].regions({}):
                    self._fixed[name].append(kind)

    def giving(self, name: str) -> list[list[Source]]:
        """The kinds that may give a region this name."""
        return self._fixed.get(name, []) + self._templates.matching(self._pattern(name, name))

    def meeting(self, source: Source) -> Iterator[list[Source]]:
        """The kinds that may give one of its names. For a template, only other templates."""
        if source.naming_levels:
            for start, end in _ends(source):
                yield from self._templates.overlapping(self._pattern(start, end))
        else:
            for name in source.regions({}):
                yield from self.giving(name)

    def _pattern(self, start: str, end: str) -> str:
        first = start[: self._start_length].ljust(self._start_length, "+")
        last = end[::-1][: self._end_length].ljust(self._end_length, "+")
        return "/".join(first + last)


class Partitioning:
    def __init__(self, sources: Sequence[Source], partitions: int) -> None:
        self._sources = sources
        self._partitions = partitions
        self._pinned: set[int] = set()  # the `id` of each, as a source cannot be hashed
        for source in sources:
            if source.house or (source.naming_levels and not _common_levels(source)):
                self._pinned.add(id(source))
        self._place()
        # A source that has been pinned may clash with others, which it had agreed with.
        while clashing := list(self._clashing()):
            for source in clashing:
                self._pinned.add(id(source))
            self._place()

    @property
    def pinned(self) -> list[Source]:
        return [source for source in self._sources if id(source) in self._pinned]

    def hashed(self, source: Source) -> list[str]:
        """The named levels that a source is spread by. Without any, see `home`."""
        if id(source) in self._pinned:
            return []
        return _common_levels(source)

    def home(self, source: Source) -> int:
        """The partition of a source that is not spread."""
        return self._homes.get(id(source), 0)

    def of_region(self, name: str) -> set[int]:
        """The partitions to which some source sends a region of this name."""
        numbers = set()
        for kind in self._names.giving(name):
            numbers |= self._destinations(kind[0], name)
        return numbers

    def strays(self, partition: int) -> Iterator[tuple[str, str]]:
        """Topic patterns that would start a second region of a fixed name here, with that name."""
        for fixed in self._sources:
            if fixed.naming_levels or self.home(fixed) == partition:
                continue
            for name in fixed.regions({}):
                yield from self._strays_of(name, partition)

    def _strays_of(self, name: str, partition: int) -> Iterator[tuple[str, str]]:
        for kind in self._names.giving(name):
            if not self.hashed(kind[0]):
                continue
            for levels in _levels_giving(kind[0], name):
                if self._hash(kind[0], levels) == partition:
                    for spread in kind:
                        yield topics.fill(spread.topic, levels), name

    def _place(self) -> None:
        """Work out what follows from the sources that are pinned so far."""
        self._homes: dict[int, int] = {}  # of the fixed sources that follow a spread one
        spread = self._by_name([source for source in self._sources if self.hashed(source)])
        for fixed in self._sources:
            if fixed.naming_levels or id(fixed) in self._pinned:
                continue
            numbers = set()
            for name in fixed.regions({}):
                for kind in spread.giving(name):
                    if _may_join(fixed, kind[0]):
                        numbers |= self._destinations(kind[0], name)
            if numbers:
                self._homes[id(fixed)] = min(numbers)
        self._names = self._by_name(self._sources)

    def _by_name(self, sources: Sequence[Source]) -> _Names:
        kinds = defaultdict(list)
        for source in sources:
            naming = tuple(source.regions({})), tuple(source.naming_levels), _joins(source)
            sending = tuple(self.hashed(source)), self.home(source)
            kinds[naming, sending].append(source)
        return _Names(list(kinds.values()))

    def _by_topic(self) -> topics.Index[Source]:
        """For each filter, the first source with each rule for it."""
        index = topics.Index[Source]()
        indexed = set()
        for source in self._sources:
            for pattern in source.patterns:
                key = topics.subscription(pattern), self._rule(source, pattern)
                if key not in indexed:
                    indexed.add(key)
                    index.add(pattern, source)
        return index

    def _destinations(self, source: Source, name: str) -> set[int]:
        """The partitions to which this source sends a region of this name."""
        numbers = set()
        for levels in _levels_giving(source, name):
            if self.hashed(source):
                numbers.add(self._hash(source, levels))
            else:
                numbers.add(self.home(source))
        return numbers

    def _hash(self, source: Source, levels: Levels) -> int:
        """What the servers' `partition` function gives: 32-bit FNV-1a of the joined tokens."""
        tokens = [to_subject(levels[name]) for name in self.hashed(source)]
        value = _FNV_OFFSET
        for byte in "".join(tokens).encode():
            value = (value ^ byte) * _FNV_PRIME % 2**32
        return value % self._partitions

    def _clashing(self) -> Iterator[Source]:
        """Sources that would send one topic, or one region, to different partitions."""
        by_topic = self._by_topic()
        for first in self._sources:
            neighbours = []
            for pattern in first.patterns:
                neighbours += by_topic.overlapping(pattern)
            for kind in self._names.meeting(first):
                neighbours += kind[:2]  # two, since one may be the source itself
            for second in neighbours:
                if self._split_a_topic(first, second) or self._split_a_region(first, second):
                    yield first
                    yield second

    def _split_a_topic(self, first: Source, second: Source) -> bool:
        for mine, theirs in product(first.patterns, second.patterns):
            if not topics.overlap(mine, theirs):
                continue
            if self._rule(first, mine) != self._rule(second, theirs):
                return True
        return False

    def _rule(self, source: Source, pattern: str) -> tuple[int, ...] | int:
        """The positions of the levels that are hashed, or else the partition."""
        hashed = self.hashed(source)
        if not hashed:
            return self.home(source)
        levels = pattern.split("/")
        return tuple(levels.index(name) for name in hashed)

    def _split_a_region(self, first: Source, second: Source) -> bool:
        if first is second or not _may_join(first, second):
            return False
        if not first.naming_levels:
            return any(
                self._destinations(second, name) - {self.home(first)} for name in first.regions({})
            )
        if not second.naming_levels or not (self.hashed(first) or self.hashed(second)):
            return False
        for mine, theirs in product(self._templates(first), self._templates(second)):
            if mine != theirs and _may_coincide(mine, theirs):
                return True
        return False

    def _templates(self, source: Source) -> list[str]:
        """Its regions' names, written so that equal ones go to the same partitions."""
        placeholders = dict.fromkeys(source.naming_levels, "{any}")
        for name in self.hashed(source):
            placeholders[name] = "{hashed}"
        return source.regions(placeholders)


def _common_levels(source: Source) -> list[str]:
    """The levels of its regions' names that each of its topics has."""
    if not source.naming_levels:
        return []
    common = []
    for name in topics.named_levels(source.template):
        if all(name in pattern for pattern in source.patterns):
            common.append(name)
    return common


def _may_join(first: Source, second: Source) -> bool:
    return _joins(first) or _joins(second)


def _joins(source: Source) -> bool:
    """Sources that unflap 0.1 could run stay where it put them, since their state is there."""
    if source.has_time_settings:
        return True
    return bool(source.naming_levels) and source.template != topics.REGION


def _ends(source: Source) -> Iterator[tuple[str, str]]:
    """Of each template for its regions, the text before and after the named levels."""
    for template in source.regions({}):
        start, *_, end = topics.NAMED.split(template)
        yield start, end


def _may_coincide(first: str, second: str) -> bool:
    """Whether two templates can give one name."""
    start, *_, end = topics.NAMED.split(first)
    other_start, *_, other_end = topics.NAMED.split(second)
    starts_agree = start.startswith(other_start) or other_start.startswith(start)
    ends_agree = end.endswith(other_end) or other_end.endswith(end)
    return starts_agree and ends_agree


def _levels_giving(source: Source, name: str) -> Iterator[Levels]:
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
