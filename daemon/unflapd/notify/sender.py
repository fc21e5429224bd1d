"""The daemon's side of `child.py`: one process for all that needs Apprise, while anything does.

It works with threads, not with asyncio's subprocess. A reload checks its urls from a thread, and
on uvloop a subprocess forks, which waits while a kernel compiles.
"""

import asyncio
import contextlib
import itertools
import math
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from functools import lru_cache

import msgspec

from unflapd.notify.child import NO_ANSWER, AppriseAnswer, AppriseRequest
from unflapd.notify.failures import Failure

_COMMAND = (sys.executable, "-P", "-m", "unflapd.notify.child")
_CHILD_FAILED = AppriseAnswer(Failure.UNCLEAR, "the process that runs Apprise failed")
_PATIENCE = 150.0  # the child has shorter limits of its own; this is for a call that escapes them
_LINGER = 60.0  # how long an idle child is kept


class _Child:
    def __init__(self) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                _COMMAND, stdin=theirs.fileno(), stdout=theirs.fileno(), stderr=subprocess.DEVNULL
            )
        self._numbers = itertools.count()
        self._writer = ThreadPoolExecutor(1)  # a write blocks until the child reads
        self.pending: dict[int, Future[AppriseAnswer]] = {}
        self.is_usable = True
        self.reader = threading.Thread(target=self._read, daemon=True)
        self.reader.start()

    def submit(self, request: AppriseRequest) -> Future[AppriseAnswer]:
        number = next(self._numbers)
        answer = Future[AppriseAnswer]()
        self.pending[number] = answer
        answer.add_done_callback(lambda _: self.pending.pop(number, None))  # if it is cancelled
        self._writer.submit(self._socket.sendall, msgspec.json.encode((number, request)) + b"\n")
        if not self.is_usable:  # it has ended just now
            self._settle(number, _CHILD_FAILED)
        return answer

    def kill(self) -> None:
        self.is_usable = False
        self._process.kill()

    def _read(self) -> None:
        """Hand out the answers, until the process ends."""
        with (
            contextlib.suppress(OSError, msgspec.DecodeError),
            self._socket,
            self._socket.makefile("rb") as lines,
        ):
            for line in lines:
                self._settle(*msgspec.json.decode(line, type=tuple[int, AppriseAnswer]))
        self.kill()
        for number in list(self.pending):
            self._settle(number, _CHILD_FAILED)
        self._process.wait()

    def _settle(self, number: int, answer: AppriseAnswer) -> None:
        with contextlib.suppress(KeyError, InvalidStateError):  # nobody waits for it any more
            self.pending.pop(number).set_result(answer)


class AppriseProcess:
    def __init__(self) -> None:
        self._child: _Child | None = None
        self._lock = threading.Lock()
        self._last_used = -math.inf

    def submit(self, request: AppriseRequest) -> Future[AppriseAnswer]:
        with self._lock:
            if self._child is None or not self._child.is_usable:
                self._child = _Child()
            return self._child.submit(request)

    async def ask(self, request: AppriseRequest) -> AppriseAnswer:
        try:
            return await asyncio.wait_for(asyncio.wrap_future(self.submit(request)), _PATIENCE)
        except TimeoutError:
            self._kill()  # its thread cannot be killed alone
            return AppriseAnswer(Failure.UNCLEAR, NO_ANSWER)
        except OSError:
            return AppriseAnswer(Failure.OUTAGE, _CHILD_FAILED.reason)
        finally:
            self._last_used = time.monotonic()

    def end_if_idle(self) -> None:
        with self._lock:
            is_busy = self._child is not None and bool(self._child.pending)
            if not is_busy and time.monotonic() - self._last_used > _LINGER:
                self._kill()

    async def close(self) -> None:
        self._kill()
        if self._child:
            await asyncio.to_thread(self._child.reader.join)

    def _kill(self) -> None:
        if self._child:
            self._child.kill()


sender = AppriseProcess()


@lru_cache(maxsize=1)  # a reload seldom changes them, and this takes a moment
def check_urls(urls: tuple[str, ...]) -> Sequence[str]:
    """What is wrong with each url: empty text for a good one."""
    answers = [sender.submit(AppriseRequest(url)) for url in urls]
    faults = [answer.result(_PATIENCE).reason for answer in answers]
    sender.end_if_idle()
    return faults
