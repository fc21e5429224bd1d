"""The thread that owns the database.

The daemon's loop never touches the history's file, so no trouble with it can stop the daemon. If a
job fails, the writer drops the following ones until it is told to `reopen`. A database that proves
damaged is then set aside, and a new one is begun.
"""

import contextlib
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from pathlib import Path
from queue import SimpleQueue
from typing import Any, TypeVar

from unflapd.history import format1
from unflapd.history.corrections import StoredCorrection
from unflapd.history.database import Database
from unflapd.history.schema import FILE_NAME
from unflapd.text.logs import log

Result = TypeVar("Result")

_ALERT_WAIT = 0.05  # seconds for which an alert may wait for its write

_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_Job = tuple[Callable[[Database], Any], Future[Any]]


class Writer:
    def __init__(
        self, folder: Path | None, retention: float, limit: float, after: "Writer | None" = None
    ) -> None:
        """Without a `folder`, it keeps the history in memory. It begins once `after` is done."""
        self.path = folder / FILE_NAME if folder else None
        self.failed = False
        self._is_slow = False  # its latest job has taken longer than an alert may wait
        self._retention = retention
        self._limit = limit
        self._database: Database | None = None
        self._imports: Iterator[None] | None = None  # is worked on between jobs
        self._is_damaged = False
        self._has_complained = False
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        # Unlike an executor's thread, this one cannot hold up an exit.
        self._thread = threading.Thread(target=self._run, args=[after], name="history", daemon=True)
        self._thread.start()

    def submit(self, job: Callable[[Database], Result]) -> Future[Result]:
        future: Future[Result] = Future()
        self._jobs.put((job, future))
        return future

    def wait_briefly(self, job: Future[None]) -> None:
        """Not at all if the disk is known to be slow."""
        try:
            job.result(0 if self._is_slow else _ALERT_WAIT)
        except OSError:  # or a timeout
            self._is_slow = True

    def reopen(self) -> None:
        self.failed = False

    def fail(self, reason: str) -> None:
        self.failed = True
        if not self._has_complained:
            self._has_complained = True
            log.error("cannot write the history; alerts go on", reason=reason)

    def close(self, patience: float | None) -> None:
        """Wait for the remaining jobs for at most `patience` seconds."""
        self._jobs.put(None)
        self._thread.join(patience)

    def _run(self, after: "Writer | None") -> None:
        if after:
            after.close(patience=None)
        while True:
            while self._imports and self._jobs.empty():
                self._import_some(self._imports)
            job = self._jobs.get()
            if job is None:
                if self._database:  # so that a stopped daemon's history is one plain file
                    self._do(Database.commit_spool, Future())
                self._close_database()
                return
            work, future = job
            if future.set_running_or_notify_cancel():
                self._do(work, future)

    def _do(self, work: Callable[[Database], Any], future: Future[Any]) -> None:
        began = time.monotonic()
        try:
            if self.failed:
                raise OSError("it cannot be written just now")
            database = self._database or self._open()
            future.set_result(work(database))
            if self._has_complained:
                self._has_complained = False
                log.info("the history is written again", file=str(self.path))
        except Exception as error:
            self._give_up(error)
            future.set_exception(OSError(str(error)))
        self._is_slow = time.monotonic() - began > _ALERT_WAIT

    def _import_some(self, imports: Iterator[None]) -> None:
        try:
            next(imports)
        except StopIteration:
            self._imports = None
        except Exception as error:
            self._give_up(error)

    def _give_up(self, error: Exception) -> None:
        primary_code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if primary_code in _DAMAGE:
            self._is_damaged = True
        self._close_database()
        self.fail(str(error))

    def _open(self) -> Database:
        rescued = []
        if self.path:
            for folder in (self.path.parent.parent, self.path.parent):
                folder.mkdir(0o700, parents=True, exist_ok=True)
            if self._is_damaged:
                rescued = _set_aside(self.path)
                self._is_damaged = False
        database = Database(self.path, self._retention, self._limit)
        self._database = database
        if rescued:
            database.add_corrections(rescued)
        if self.path:
            self._imports = format1.move_in(self.path.parent, database)
        return database

    def _close_database(self) -> None:
        self._imports = None
        if self._database:
            with contextlib.suppress(sqlite3.Error):
                self._database.close()
            self._database = None


def _set_aside(path: Path) -> list[StoredCorrection]:
    """Returns its corrections, if they can be read: unlike the rest, they are somebody's work."""
    corrections = []
    with contextlib.suppress(sqlite3.Error), contextlib.closing(sqlite3.connect(path)) as damaged:
        corrections = [StoredCorrection(*row) for row in damaged.execute("SELECT * FROM labels")]
    aside = path.with_name(f"damaged-{path.name}")
    for suffix in ("", "-wal", "-shm", "-spool"):
        with contextlib.suppress(FileNotFoundError):
            Path(f"{path}{suffix}").replace(f"{aside}{suffix}")
    log.error("the history was damaged, and begins anew", kept_as=str(aside))
    return corrections
