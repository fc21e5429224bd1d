"""Where the recorder's journal goes: to a folder, by threads of its own, or into memory.

The daemon's loop never touches the history's files, so no trouble with them can stop it. It waits
for the write of an alert, which must be in the file before it is published, but only for a moment,
and not at all while writes are slow. If a write fails or too much is waiting, the rest of that
journal is dropped, and the recorder later begins a new one.
"""

import contextlib
import math
import os
import shutil
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue

import structlog

from unflapd.history import segments
from unflapd.history.labels import Labels

log = structlog.get_logger()

PATIENCE = 0.05  # seconds for which an alert may wait for its write
_LARGEST_JOURNAL, _LONGEST_JOURNAL = 2**21, 3600.0
_LARGEST_BACKLOG = 2**24
_SPARE_DISK = 2**27  # with less free than this, the history stops growing


class MemoryWriter:
    """Keeps the last two journals, or everything in one."""

    kept = failed = False

    def __init__(self, everything: bool = False) -> None:
        self.labels = Labels(None)
        self.largest_journal = math.inf if everything else _LARGEST_JOURNAL
        self.longest_journal = math.inf if everything else _LONGEST_JOURNAL
        self._journals: deque[bytearray] = deque(maxlen=2)

    def begin(self) -> None:
        self._journals.append(bytearray(segments.HEADER))

    def write(self, block: bytes, wait: bool) -> None:
        self._journals[-1] += block

    def later(self, job: Callable[[], object]) -> None:
        job()

    def location(self) -> list[bytes]:
        return [bytes(journal) for journal in list(self._journals)]

    def close(self) -> None:
        pass


class DiskWriter:
    kept = True

    def __init__(self, folder: Path, keep: float, limit: float) -> None:
        """Keep `keep` seconds in at most `limit` bytes."""
        self.labels = Labels(folder, keep)
        self.failed = False
        self.largest_journal = min(_LARGEST_JOURNAL, int(limit / 8))
        self.longest_journal = min(_LONGEST_JOURNAL, keep / 8)
        self._folder, self._keep, self._limit = folder, keep, limit
        self._file: int | None = None
        self._number = 0  # of the journal that is being written
        self._submitted = self._written = 0  # bytes; each is changed by one thread only
        self._slow = False
        self._complaints: set[str] = set()
        self._writing = _Worker("history")
        self._sealing = _Worker("history sealing", self._expire, self.longest_journal)

    def begin(self) -> None:
        """Close the journal, and start another."""
        self.failed = False
        self._writing.submit(self._begin)

    def write(self, block: bytes, wait: bool) -> None:
        if self._submitted - self._written > _LARGEST_BACKLOG:
            self._fail("the disk is too slow")
        if not self.failed:
            self._submitted += len(block)
            self._writing.submit(partial(self._write, block))
            if wait and not self._slow and not self._writing.wait(PATIENCE):
                self._slow = True

    def later(self, job: Callable[[], object]) -> None:
        self._sealing.submit(job)

    def location(self) -> Path:
        """It waits for the writes so far, so call it in a thread."""
        self._writing.wait(1)
        return self._folder

    def close(self, patience: float | None = 2.0) -> None:
        """The journal stays as it is, to be sealed at the next start."""
        self._writing.submit(self._close)
        self._writing.stop(patience)
        self._sealing.stop(patience)

    def _begin(self) -> None:
        self._close()
        with self._failing():
            for folder in (self._folder.parent, self._folder):
                folder.mkdir(0o700, parents=True, exist_ok=True)
            numbers = [file.number for file in segments.list_files(self._folder)]
            self._number = max(numbers, default=self._number) + 1
            self._sealing.submit(self._seal)
            self._file = segments.create(segments.journal_path(self._folder, self._number))
            self._append(self._file, segments.HEADER)

    def _write(self, block: bytes) -> None:
        began = time.monotonic()
        if self._file is not None:
            with self._failing():
                self._append(self._file, block)
                self._complaints.discard("write")
        self._written += len(block)
        self._slow = time.monotonic() - began > PATIENCE

    @staticmethod
    def _append(file: int, content: bytes) -> None:
        while content:
            content = content[os.write(file, content) :]
        if not os.fstat(file).st_nlink:
            raise OSError("its journal was deleted")

    @contextlib.contextmanager
    def _failing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._close()
            self._fail(str(error))

    def _fail(self, reason: str) -> None:
        self.failed = True
        if "write" not in self._complaints:
            self._complaints.add("write")
            log.error("cannot write the history; alerts go on", reason=reason)

    def _close(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            with contextlib.suppress(OSError):
                os.close(file)

    def _unreadable(self, path: Path, error: Exception) -> None:
        if path.name not in self._complaints:
            self._complaints.add(path.name)
            log.warning("skipping a part of the history", file=str(path), reason=str(error))

    def _seal(self) -> None:
        for file in segments.list_files(self._folder):
            if file.end is None and file.number < self._number:
                try:
                    segments.seal(file.path)
                except (OSError, segments.Unreadable) as error:
                    self._unreadable(file.path, error)
            elif file.end is not None and file.number >= self._number - 2:
                # A crash may have come between writing a segment and deleting its journal.
                segments.journal_path(self._folder, file.number).unlink(missing_ok=True)
        self._expire(grown=True)

    def _expire(self, grown: bool = False) -> None:
        """Delete the oldest files, leaving room for a journal and for its sealing."""
        if not self._folder.is_dir():
            return
        files = [file for file in segments.list_files(self._folder) if file.number < self._number]
        stats = [file.path.stat() for file in files]
        used = sum(stat.st_size for stat in stats)
        room = self._limit - 3 * self.largest_journal
        if grown and stats and shutil.disk_usage(self._folder).free < _SPARE_DISK:
            # The state needs the disk more. Give back what was just added, but keep a little.
            room = min(room, max(used - stats[-1].st_size, self.largest_journal))
        oldest = time.time() - self._keep
        for file, stat in zip(files, stats, strict=True):
            if used > room or (file.end or stat.st_mtime) < oldest:
                file.path.unlink()
                used -= stat.st_size


class _Worker:
    """A thread that does jobs in order. Unlike an executor's, it cannot hold up an exit."""

    def __init__(
        self, name: str, idle: Callable[[], object] = lambda: None, every: float | None = None
    ) -> None:
        """`idle` is done when there has been no job for `every` seconds."""
        self._jobs: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._thread = threading.Thread(None, self._run, name, (idle, every), daemon=True)
        self._thread.start()

    def submit(self, job: Callable[[], object]) -> None:
        self._jobs.put(job)

    def wait(self, seconds: float) -> bool:
        """Whether the jobs so far got done in that time."""
        done = threading.Lock()
        done.acquire()
        self._jobs.put(done.release)
        return done.acquire(timeout=seconds)

    def stop(self, patience: float | None) -> None:
        self._jobs.put(None)
        self._thread.join(patience)

    def _run(self, idle: Callable[[], object], every: float | None) -> None:
        while True:
            try:
                job = self._jobs.get(timeout=every)
            except Empty:
                job = idle
            if job is None:
                return
            try:
                job()
            except Exception as error:
                log.error("trouble with the history; alerts go on", reason=repr(error))
