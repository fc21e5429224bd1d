"""The state folder: an SQLite database, and a log of the commits since it was last written.

A commit is a few hundred bytes, and SQLite would write several pages for it: enough to wear out an
SD card. So a commit is appended to the log, with a checksum, and kept in memory. Now and then a
checkpoint moves the log into the database in one transaction, and the log is written again from its
start. A commit's number seeds its checksum, so reading ends at a torn entry or at one of an earlier
round.

A damaged log therefore looks like a short one. To tell them apart, a file beside it holds the sync
watermark: the number of a recent commit that is known to have reached the disk.

A checkpoint is also the cure for whatever makes the log untrustworthy. After a failed sync Linux
may have dropped the pages, and a second sync would report success all the same. The files may have
been deleted. An earlier process may have met either. In each case the next commit checkpoints what
is in memory, and begins a new log.
"""

import contextlib
import math
import os
import sqlite3
import struct
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock, Timeout
from xxhash import xxh3_64_digest

from unflap import InputError
from unflapd.runtime.processor import Changes
from unflapd.sqlite import connect_read_only

# Format 1 had no log: its commits are rows of `journal`. Formats 1 and 2 have other records
# for the regions, which the engine converts.
FORMAT_VERSION = 3

_APPLICATION_ID = int.from_bytes(b"unfl")
_PRAGMAS = ("locking_mode = EXCLUSIVE", "journal_mode = WAL", "synchronous = FULL")
_SCHEMA = (
    "CREATE TABLE IF NOT EXISTS records "
    "(key TEXT PRIMARY KEY, value BLOB NOT NULL, digest BLOB NOT NULL)",
    # One row: the number of the last checkpoint, with the outbox and the receipts as they stood.
    "CREATE TABLE IF NOT EXISTS journal "
    "(id INTEGER PRIMARY KEY, changes BLOB NOT NULL, digest BLOB NOT NULL)",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)
_PUT_RECORD = (
    "INSERT INTO records VALUES (?, ?, ?) "
    "ON CONFLICT (key) DO UPDATE SET value = excluded.value, digest = excluded.digest"
)
_HEADER = struct.Struct("<Q8s")  # of an entry in the log: its length and its checksum
_SHORTEST_LOG = 8 * 2**20
_LONGEST_LOG = 32 * 2**20
_LOOK_SPACING = 0.1  # seconds between looks at whether the files are still there
_WATERMARK_SPACING = 300.0  # seconds; each write costs a page of its own
_NOTHING = Changes()

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Changes).decode
_sync = getattr(os, "fdatasync", os.fsync)


class StoreError(OSError):
    """The store cannot be written just now. Nothing in it has changed."""


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.path = folder / "state.db"
        self._log_path = folder / "state.log"
        self._watermark_path = folder / "state.synced"
        self._watermark_written = -math.inf
        self.last_written = time.time()  # by an earlier process
        self._lock = FileLock(folder / "lock", timeout=1)
        self._files = contextlib.ExitStack()
        self._database: sqlite3.Connection | None = None
        self._opened: dict[Path, os.stat_result] = {}
        self._looked_at = 0.0
        self._trusted = False  # the log holds every commit since the last checkpoint
        self._logged = Changes()  # all commits in the log, merged
        self._number = 0  # of the last commit or checkpoint
        self._log_bytes = 0
        self._log_records = 0
        try:
            self._take_lock()
            self._stored = self._read()
        except BaseException as error:
            self.close()
            if isinstance(error, Timeout):
                advice = "give each daemon its own state_dir"
                raise InputError(f"another unflap is using {folder}; {advice}") from None
            if isinstance(error, OSError | sqlite3.OperationalError):
                raise StoreError(f"cannot open the state in {folder}: {error}") from None
            if isinstance(error, sqlite3.DatabaseError):
                raise self._damaged(error) from None
            raise

    def load(self) -> tuple[dict[str, bytes], Changes]:
        """Hand over the stored records, and the outbox and receipts. Call it once."""
        records = self._stored
        self._stored = {}
        return records, self._logged.remainder()

    def commit(self, changes: Changes) -> int:
        """Returns the bytes written. A crash cannot undo it, but until `sync` a power cut can."""
        try:
            if not self._trusted:
                self._start_afresh()
            elif self._has_lost_files():
                self._trusted = False
                raise OSError("its files were deleted or moved")
            elif self._log_bytes > self._longest_log:
                self._checkpoint()
            if changes == _NOTHING:
                return 0
            return self._append(changes)
        except (OSError, sqlite3.Error) as error:
            raise StoreError(f"cannot write the state in {self.folder}: {error}") from None

    def sync(self) -> None:
        """Put every commit so far on the disk. It may run in another thread."""
        try:
            if not self._trusted:
                raise OSError("it must be written again first")
            covered = self._number
            _sync(self._log)
            if time.monotonic() - self._watermark_written >= _WATERMARK_SPACING:
                self._watermark_written = time.monotonic()
                self._watermark.seek(0)
                self._watermark.write(covered.to_bytes(8))
        except (OSError, ValueError) as error:  # the second, if the files were closed meanwhile
            self._trusted = False
            raise StoreError(f"cannot sync the state in {self.folder}: {error}") from None

    def abandon_log(self) -> None:
        """Make the next commit begin with a checkpoint."""
        self._trusted = False

    def close(self) -> None:
        self._files.close()
        if self._database:
            self._database.close()
        self._lock.release()

    def _take_lock(self) -> None:
        self._lock.release()
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._lock.acquire()

    def _read(self) -> dict[str, bytes]:
        """All records, checked."""
        records: dict[str, bytes] = {}
        if not self.path.exists():
            for path in (self._log_path, self._watermark_path):
                path.unlink(missing_ok=True)
            return records
        self._opened[self.path] = self.path.stat()
        self.last_written = max(path.stat().st_mtime for path in self.folder.glob("state.*"))
        if self.path.stat().st_size:
            # Read-only, because closing a connection that may write changes the files.
            with contextlib.closing(connect_read_only(self.path)) as database:
                records = self._read_database(database)
        for changes in self._read_log():
            self._logged.merge(changes)
        if int.from_bytes(_content(self._watermark_path)) > self._number:
            raise self._damaged("commits that had reached the disk are missing")
        for key, value in self._logged.records.items():
            if value is None:
                records.pop(key, None)
            else:
                records[key] = value
        return records

    def _read_database(self, database: sqlite3.Connection) -> dict[str, bytes]:
        def ask(question: str) -> Any:
            return database.execute(question).fetchone()[0]

        if not ask("SELECT count(*) FROM sqlite_master"):
            return {}  # the daemon stopped before it had made the tables
        if ask("PRAGMA application_id") != _APPLICATION_ID:
            raise self._damaged("it is another program's database")
        version = ask("PRAGMA user_version")
        if version > FORMAT_VERSION:
            raise InputError(f"{self.path} has format {version}; upgrade unflap to open it")
        verdict = ask("PRAGMA quick_check(1)")
        if verdict != "ok":
            raise self._damaged(verdict.splitlines()[-1])
        for number, entry, digest in database.execute("SELECT * FROM journal ORDER BY id"):
            self._number = number
            self._logged.merge(_decode(self._checked(entry, digest)))
        rows = database.execute("SELECT key, value, digest FROM records")
        return {key: self._checked(value, digest) for key, value, digest in rows}

    def _read_log(self) -> Iterator[Changes]:
        content = memoryview(_content(self._log_path))
        position = 0
        while position + _HEADER.size <= len(content):
            length, digest = _HEADER.unpack_from(content, position)
            position += _HEADER.size
            entry = content[position : position + length]
            if xxh3_64_digest(entry, self._number + 1) != digest:
                return
            self._number += 1
            position += length
            yield _decode(entry)

    def _checked(self, value: object, digest: object) -> bytes:
        if not isinstance(value, bytes) or xxh3_64_digest(value) != digest:
            raise self._damaged("a checksum does not match")
        return value

    def _damaged(self, cause: object) -> InputError:
        return InputError(
            f"{self.path} is damaged ({cause}) and was left as it is. Restore the folder from a "
            f"backup, or move {self.folder} away to start afresh: regions that are active "
            "will then alert again"
        )

    def _has_lost_files(self) -> bool:
        """Looking costs more than a commit does, so it is only done now and then."""
        now = time.monotonic()
        if now - self._looked_at < _LOOK_SPACING:
            return False
        self._looked_at = now
        return not all(map(self._is_ours, self._opened))

    def _is_ours(self, path: Path) -> bool:
        try:
            return path in self._opened and os.path.samestat(path.stat(), self._opened[path])
        except FileNotFoundError:
            return False

    def _start_afresh(self) -> None:
        """Checkpoint, into a new database if ours is gone, and begin a new log."""
        if not self._is_ours(self.path):
            self._rescue()
            self._take_lock()
            if self.path.exists():
                raise OSError("another database has taken its place; restart unflap to use that")
        self._files.close()
        self._checkpoint()
        self._log_path.unlink(missing_ok=True)
        self._log = self._files.enter_context(self._log_path.open("xb", buffering=0))
        self._watermark = self._files.enter_context(self._watermark_path.open("wb", buffering=0))
        self._opened[self._log_path] = self._log_path.stat()
        _sync_folder(self.folder)
        self._trusted = True

    def _rescue(self) -> None:
        """Read the records of a deleted database, which is still open."""
        if self._database:
            records = dict(self._database.execute("SELECT key, value FROM records"))
            self._logged.records = records | self._logged.records
            self._database.close()
            self._database = None

    def _append(self, changes: Changes) -> int:
        entry = _encode(changes)
        data = _HEADER.pack(len(entry), xxh3_64_digest(entry, self._number + 1)) + entry
        self._log.seek(self._log_bytes)
        written = 0
        while written < len(data):  # on a full disk, the write after a short one raises
            written += self._log.write(data[written:])
        self._number += 1
        self._logged.merge(changes)
        self._log_bytes += written
        self._log_records += len(changes.records)
        return written

    @property
    def _longest_log(self) -> int:
        """A checkpoint pays once most of the log has been superseded."""
        superseded = self._log_records >= 4 * len(self._logged.records)
        return _SHORTEST_LOG if superseded else _LONGEST_LOG

    def _checkpoint(self) -> None:
        rows = []
        deleted_keys = []
        for key, value in self._logged.records.items():
            if value:
                rows.append((key, value, xxh3_64_digest(value)))
            else:
                deleted_keys.append((key,))
        remainder = self._logged.remainder()
        entry = _encode(remainder)
        journal_row = self._number + 1, entry, xxh3_64_digest(entry)

        database = self._database or self._connect()
        with database:
            database.execute("BEGIN")
            for statement in _SCHEMA:
                database.execute(statement)
            database.executemany(_PUT_RECORD, rows)
            database.executemany("DELETE FROM records WHERE key = ?", deleted_keys)
            database.execute("DELETE FROM journal")
            database.execute("INSERT INTO journal VALUES (?, ?, ?)", journal_row)
        self._number += 1
        self._logged = remainder
        self._log_bytes = 0
        self._log_records = 0

    def _connect(self) -> sqlite3.Connection:
        with contextlib.ExitStack() as failing:
            database = sqlite3.connect(self.path, isolation_level=None)
            failing.callback(database.close)
            self._opened[self.path] = self.path.stat()
            for pragma in _PRAGMAS:
                database.execute(f"PRAGMA {pragma}").fetchall()
            failing.pop_all()
        self._database = database
        return database


def _content(path: Path) -> bytes:
    if not path.exists():
        return b""
    return path.read_bytes()


def _sync_folder(folder: Path) -> None:
    """Or a power cut could take a new file away, with all that was synced into it."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
