"""A partition's stored state: a log of commits on one subject of a replicated stream.

The server takes an entry only if the writer's previous one is still the last. A claim has no such
condition, so it fences off whoever wrote before. A commit of any size is cut into entries, and
counts once its last has arrived. Now and then a commit holds the whole state, and the entries
before it are purged.

A 2.9 cluster checks the condition before it replicates, so it misses what is still on its way.
An entry can therefore land just behind a claim, or twice. `_fence` and the entries' numbers
allow for both.
"""

import asyncio
import functools
import random
import secrets
import time

import msgspec
from nats.js.api import Header
from nats.js.errors import APIError

from unflap import InputError
from unflapd.cluster.link import NatsLink, StreamMessage
from unflapd.runtime.processor import Changes
from unflapd.text.logs import log

FORMAT_VERSION = 3  # 1 and 2 differ only in their records, which their owners convert
LEASE = 3.0  # an owner publishes for this long after a commit, and its successor waits as long

_SETTLING = (0.1, 0.3)  # seconds between claims; at random, so that one of two claimants gets ahead
_PART_BYTES = 2**19
_ENTRY_COST = 2**12  # reading an entry takes as long as this many more bytes would
_SHORTEST_LOG = 2**20
_GROWTH = 4  # the log may grow to this many times the whole state
_WRONG_LAST_SEQUENCE = (10071, 10164)

_encode = msgspec.msgpack.Encoder().encode


class Replaced(Exception):
    """Another worker has claimed the partition."""


class _Gone(Exception):
    """Someone has purged the subject, or deleted the stream."""


class JournalEntry(msgspec.Struct, array_like=True):
    version: int
    writer: str
    number: int = 0  # counts on from one owner to the next; 0 in a claim
    whole: bool = False  # its commit holds the whole state
    part: int = 0
    parts: int = 1
    data: bytes = b""


class _Versioned(msgspec.Struct, array_like=True):
    version: int


class Journal:
    def __init__(self, link: NatsLink, stream: str, subject: str) -> None:
        self._link = link
        self._stream = stream
        self._subject = subject
        self._writer = secrets.token_hex(8)
        self._last = 0  # the position of our latest entry in the stream
        self._number = 0
        self.last_written = time.time()  # by an earlier owner
        self._state = Changes()
        self._room = 0  # how much the log may grow before the whole state is written again
        self._predecessor_gone = 0.0
        self.confirmed = -LEASE  # a moment at which the partition was certainly ours

    def leased(self, now: float) -> bool:
        """Whether no other worker can be publishing for this partition."""
        return self._predecessor_gone <= now < self.confirmed + LEASE

    async def claim(self) -> Changes:
        """Take the partition over. Returns its records and its outbox."""
        link = self._link
        if first := await link.retry(lambda: self._next(0)):
            self._decode(first)  # before the claim, so that an older unflap stops no newer one
        await self._fence()
        claimed = time.monotonic()
        await link.retry(self._load)
        if self._number:
            self._predecessor_gone = claimed + LEASE
        return self._whole()

    async def commit(self, changes: Changes) -> None:
        """Returns once most replicas have it, however long that takes, or raises Replaced."""
        self._state.merge(changes)
        while True:
            try:
                return await self._write(changes)
            except _Gone:
                log.error("the state was deleted; writing it again", journal=self._subject)
                self._last = 0
                self._room = 0

    async def _write(self, changes: Changes) -> None:
        began = time.monotonic()
        start = self._last
        whole = self._room <= 0
        if whole:
            changes = self._whole()
            self._state = changes
        data = _encode(changes)
        parts = range(0, len(data), _PART_BYTES)
        for part, offset in enumerate(parts):
            piece = data[offset : offset + _PART_BYTES]
            self._number += 1
            entry = JournalEntry(
                FORMAT_VERSION, self._writer, self._number, whole, part, len(parts), piece
            )
            await self._append(entry)
        self.confirmed = began
        self._room -= len(data) + _ENTRY_COST
        if whole:
            self._room = max(_SHORTEST_LOG, _GROWTH * len(data))
        if whole and start:  # the servers take "up to 1" for "everything"
            await self._link.retry(
                lambda: self._link.js.purge_stream(self._stream, start + 1, self._subject)
            )

    async def _fence(self) -> None:
        """Claim until nothing has come between two claims. Then nothing else is on its way."""
        link = self._link
        claim = _encode(JournalEntry(FORMAT_VERSION, self._writer))

        async def write_claim() -> int:
            answer = await link.retry(lambda: link.js.publish(self._subject, claim))
            return answer.seq

        self._last = await write_claim()
        while True:
            await asyncio.sleep(random.uniform(*_SETTLING))
            earlier = self._last
            self._last = await write_claim()
            stored = await link.retry(functools.partial(self._next, earlier))
            if stored and stored.seq == self._last:
                return

    def _whole(self) -> Changes:
        whole = self._state.remainder()
        whole.records = {key: value for key, value in self._state.records.items() if value}
        return whole

    async def _append(self, entry: JournalEntry) -> None:
        while not await self._link.retry(lambda: self._offer(entry)):
            pass

    async def _offer(self, entry: JournalEntry) -> bool:
        """Whether the entry is stored. It may be offered any number of times."""
        payload = _encode(entry)
        condition = {Header.EXPECTED_LAST_SUBJECT_SEQUENCE.value: str(self._last)}
        try:
            answer = await self._link.js.publish(self._subject, payload, headers=condition)
        except APIError as error:
            if error.err_code not in _WRONG_LAST_SEQUENCE:
                raise
            # An attempt of our own that timed out may have arrived after all.
            stored = await self._next(self._last)
            if stored is None:
                if self._last and await self._next(0) is None:
                    raise _Gone from None
                raise
            other = self._decode(stored)
            is_predecessors = 0 < other.number < entry.number  # it landed just behind our claim
            if other.writer != self._writer and not is_predecessors:
                raise Replaced(self._subject) from None
            self._last = stored.seq
            return other.number == entry.number
        self._last = answer.seq
        return True

    async def _load(self) -> None:
        """Read up to our claim."""
        state: Changes | None = Changes()  # None from a hole to the next whole commit
        position = 0
        number = 0
        pieces: list[bytes] = []  # of the commit that is being read
        while position < self._last:
            stored = await self._next(position)
            if stored is None:
                raise TimeoutError("the stream's leader is behind")
            if stored.seq > self._last:
                raise Replaced(self._subject)
            position = stored.seq
            entry = self._decode(stored)
            if entry.number <= number:
                continue  # a claim, or an entry that landed twice
            self.last_written = stored.time.timestamp()
            if entry.number > number + 1:
                state = None
                pieces = []
            number = entry.number
            if entry.part == 0:
                pieces = []
            pieces.append(entry.data)
            if len(pieces) == entry.part + 1 == entry.parts:
                if entry.whole:
                    state = Changes()
                if state is not None:
                    state.merge(msgspec.msgpack.decode(b"".join(pieces), type=Changes))
        if state is None:
            raise self._damaged("an entry is missing")
        self._state = state
        self._number = number

    async def _next(self, after: int) -> StreamMessage | None:
        return await self._link.next_stored(self._stream, self._subject, after)

    def _decode(self, stored: StreamMessage) -> JournalEntry:
        try:
            version = msgspec.msgpack.decode(stored.data, type=_Versioned).version
            if version <= FORMAT_VERSION:
                return msgspec.msgpack.decode(stored.data, type=JournalEntry)
        except msgspec.DecodeError as error:
            raise self._damaged(error) from None
        raise InputError(f"{self._subject} has format {version}; upgrade unflap to open it")

    def _damaged(self, cause: object) -> InputError:
        return InputError(
            f"{self._subject} in the stream {self._stream} is damaged ({cause}). Restore the "
            "stream, or purge that subject to start afresh: active regions will then alert again"
        )
