"""The daemon's side of `child.py`: one process for all Apprise targets, while any needs it."""

import asyncio
import contextlib
import itertools
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import msgspec

from unflapd.notify.child import NO_ANSWER, Answer, Request
from unflapd.notify.failures import Failure

_CHILD = (sys.executable, "-P", "-m", "unflapd.notify.child")
_CHILD_FAILED = "the process that runs Apprise failed"
_PATIENCE = 150.0  # the child has shorter limits of its own; this is for a call that escapes them
_LINGER = 60.0  # how long an idle child is kept
_LONGEST_ANSWER = 2**24


@lru_cache(maxsize=1)  # a reload seldom changes them, and this takes a moment
def check_urls(urls: tuple[str, ...]) -> Sequence[str]:
    """What is wrong with each url: empty text for a good one."""
    requests = b"".join(_line(number, Request(url)) for number, url in enumerate(urls))
    output = subprocess.run(_CHILD, input=requests, capture_output=True).stdout
    faults = [_CHILD_FAILED] * len(urls)
    for number, answer in map(_parse, output.splitlines()):
        faults[number] = answer.reason
    return faults


def _line(number: int, request: Request) -> bytes:
    return msgspec.json.encode((number, request)) + b"\n"


def _parse(line: bytes) -> tuple[int, Answer]:
    return msgspec.json.decode(line, type=tuple[int, Answer])


class _Child:
    """Not asyncio's subprocess: on uvloop that forks, and a fork waits while a kernel compiles."""

    def __init__(self, command: Sequence[str]) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                command, stdin=theirs.fileno(), stdout=theirs.fileno(), stderr=subprocess.DEVNULL
            )
        self._numbers = itertools.count()
        self.pending: dict[int, asyncio.Future[Answer]] = {}
        self._writer: asyncio.Future[asyncio.StreamWriter] = asyncio.Future()
        self.is_usable = True
        self.reading = asyncio.create_task(self._read())

    async def ask(self, request: Request) -> Answer:
        number = next(self._numbers)
        answer = self.pending[number] = asyncio.Future()
        try:
            writer = await asyncio.shield(self._writer)
            if self.is_usable:
                writer.write(_line(number, request))
            return await answer
        finally:
            del self.pending[number]

    def kill(self) -> None:
        self.is_usable = False
        self._process.kill()

    async def _read(self) -> None:
        """Hand out the answers, until the process ends."""
        reader, writer = await asyncio.open_connection(sock=self._socket, limit=_LONGEST_ANSWER)
        self._writer.set_result(writer)
        with contextlib.suppress(OSError, msgspec.DecodeError):
            async for line in reader:
                self._settle(*_parse(line))
        self.kill()
        writer.transport.abort()
        for number in self.pending:
            self._settle(number, Answer(Failure.UNCLEAR, _CHILD_FAILED))
        await asyncio.to_thread(self._process.wait)

    def _settle(self, number: int, answer: Answer) -> None:
        if number in self.pending and not self.pending[number].done():
            self.pending[number].set_result(answer)


class Sender:
    def __init__(self, storage: Path | None) -> None:
        """`storage` is the folder in which Apprise keeps logins and chat ids."""
        self._command = _CHILD if storage is None else (*_CHILD, str(storage))
        self._child: _Child | None = None
        self._last_used = 0.0

    async def ask(self, request: Request) -> Answer:
        if self._child is None or not self._child.is_usable:
            try:
                self._child = _Child(self._command)
            except OSError:
                return Answer(Failure.OUTAGE, _CHILD_FAILED)
        child = self._child
        try:
            async with asyncio.timeout(_PATIENCE):
                return await child.ask(request)
        except TimeoutError:
            child.kill()  # its thread cannot be killed alone
            return Answer(Failure.UNCLEAR, NO_ANSWER)
        finally:
            self._last_used = time.monotonic()

    def end_if_idle(self) -> None:
        if self._child and not self._child.pending and time.monotonic() - self._last_used > _LINGER:
            self._child.kill()

    async def close(self) -> None:
        if self._child:
            self._child.kill()
            await self._child.reading
