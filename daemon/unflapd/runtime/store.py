"""The state folder: one SQLite database, locked by one daemon.

A commit appends one row to `journal`, however many regions it touched, so it writes one page
rather than one for each region. Now and then the journal is folded into `records`. A record that
fills pages by itself gains nothing from that, and goes straight to `records`.
"""

import contextlib
import os
import sqlite3
import time
from pathlib import Path

import msgspec
import platformdirs
from filelock import FileLock, Timeout
from xxhash import xxh3_64_digest

from unflap import InputError
from unflapd.engine.checkpoints import Records
from unflapd.runtime.processor import Changes

FORMAT_VERSION = 2  # 1 differs only in the records of regions, which the engine converts
FILE_NAME = "state.db"

_APPLICATION_ID = int.from_bytes(b"unfl")
_MARK = f"PRAGMA user_version = {FORMAT_VERSION}"
_SCHEMA = f"""
    BEGIN;
    CREATE TABLE records (key TEXT PRIMARY KEY, value BLOB NOT NULL, digest BLOB NOT NULL);
    CREATE TABLE journal (id INTEGER PRIMARY KEY, changes BLOB NOT NULL, digest BLOB NOT NULL);
    PRAGMA application_id = {_APPLICATION_ID};
    {_MARK};
    COMMIT;
"""
_PRAGMAS = (
    "locking_mode = EXCLUSIVE",
    "journal_mode = WAL",
    "synchronous = NORMAL",
    "cache_size = -16000",
    "secure_delete = OFF",  # some builds would write zeros over the journal at every fold
)
_LOG_BYTES = 32 * 2**20  # between checkpoints, the only syncs that a commit waits for
_LARGE_RECORD = 3000
_FOLD_BYTES, _LARGEST_JOURNAL = 2**20, 16 * 2**20

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Changes).decode
_sync = getattr(os, "fdatasync", os.fsync)


class StoreError(OSError):
    """The store cannot be written just now. Nothing in it has changed."""


def default_folder() -> Path:
    given = os.environ.get("STATE_DIRECTORY", "").split(os.pathsep)[0]
    return Path(given) if given else platformdirs.user_state_path("unflap")


class Store:
    def __init__(self, folder: Path, large_records: bool = False) -> None:
        """A commit writes whole pages, so a new store gets small ones unless records are large."""
        self.path = folder / FILE_NAME
        self._page_size = 4096 if large_records else 1024
        self._unfolded = Changes()  # the journal's rows, merged
        self._journal_bytes = self._journal_records = 0
        self.last_written = time.time()  # by an earlier process
        self._committed = 0  # the id of the journal's last row
        with contextlib.ExitStack() as self._opened:
            try:
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                self._opened.enter_context(FileLock(folder / "lock", timeout=1))
                self._open()
            except Timeout:
                raise InputError(
                    f"another unflap is using {folder}; give each daemon its own state_dir"
                ) from None
            except (OSError, sqlite3.OperationalError) as error:
                raise StoreError(f"cannot open the state in {folder}: {error}") from None
            except sqlite3.DatabaseError as error:
                raise self.damaged(error) from None
            self._opened = self._opened.pop_all()

    def _open(self) -> None:
        stored = None
        if self.path.exists() and self.path.stat().st_size:
            self.last_written = self.path.stat().st_mtime
            # Read-only, because closing a connection that may write makes a checkpoint.
            address = f"{self.path.absolute().as_uri()}?mode=ro"
            with contextlib.closing(sqlite3.connect(address, uri=True)) as self._database:
                stored = self._read()
        # SQLite takes a damaged log for a short one, and goes back in time without a word.
        # So the number of the last commit that reached the disk is kept beside it.
        self._witness = os.open(self.path.with_suffix(".synced"), os.O_RDWR | os.O_CREAT, 0o600)
        self._opened.callback(os.close, self._witness)
        if not self.path.exists():
            os.ftruncate(self._witness, 0)
        if int.from_bytes(os.read(self._witness, 8)) > self._committed:
            raise self.damaged("commits that had reached the disk are missing")
        self._database = sqlite3.connect(self.path, isolation_level=None)
        self._opened.callback(self._database.close)
        query = self._database.execute
        for pragma in (f"page_size = {self._page_size}", *_PRAGMAS):
            query(f"PRAGMA {pragma}").fetchall()
        (page_size,) = query("PRAGMA page_size").fetchone()
        query(f"PRAGMA wal_autocheckpoint = {_LOG_BYTES // page_size}").fetchall()
        self._database.executescript(_SCHEMA if stored is None else _MARK)
        self._stored = stored or {}
        self._log = os.open(f"{self.path}-wal", os.O_RDWR)
        self._opened.callback(os.close, self._log)

    def _read(self) -> dict[str, bytes] | None:
        """All records, checked. None if the daemon stopped before it had made the tables."""
        query = self._database.execute
        if not query("SELECT count(*) FROM sqlite_master").fetchone()[0]:
            return None
        if query("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
            raise self.damaged("it is another program's database")
        if (version := query("PRAGMA user_version").fetchone()[0]) > FORMAT_VERSION:
            raise InputError(f"{self.path} has format {version}; upgrade unflap to open it")
        if (verdict := query("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
            raise self.damaged(verdict.splitlines()[-1])
        records = {
            key: self._checked(value, digest)
            for key, value, digest in query("SELECT key, value, digest FROM records")
        }
        for number, entry, digest in query("SELECT * FROM journal ORDER BY id"):
            self._committed = number
            self._note(_decode(self._checked(entry, digest)), len(entry))
        latest = records | self._unfolded.records
        return {key: value for key, value in latest.items() if value is not None}

    def _checked(self, value: object, digest: object) -> bytes:
        if not isinstance(value, bytes) or xxh3_64_digest(value) != digest:
            raise self.damaged("a checksum does not match")
        return value

    def damaged(self, cause: object) -> InputError:
        return InputError(
            f"{self.path} is damaged ({cause}) and was left as it is. Restore the folder from a "
            f"backup, or move {self.path.parent} away to start afresh: regions that are active "
            "will then alert again"
        )

    def load(self) -> tuple[dict[str, bytes], Changes]:
        """Hand over the stored records, and the outbox and receipts. Call it once."""
        records, self._stored = self._stored, {}
        return records, self._unfolded.remainder()

    def commit(self, changes: Changes) -> None:
        """Once this returns, a crash of the process cannot undo it. A power cut can: see `sync`."""
        try:
            # Fold once most of the journal has been superseded.
            outdated = self._journal_records >= 4 * len(self._unfolded.records)
            if self._journal_bytes > (_FOLD_BYTES if outdated else _LARGEST_JOURNAL):
                self._fold()
            if large := self._large(changes.records):
                small = {key: value for key, value in changes.records.items() if key not in large}
                changes = msgspec.structs.replace(changes, records=small)
                with self._transaction():
                    self._put(large)
                    size = self._append(self._committed + 1, changes)
            else:
                size = self._append(self._committed + 1, changes)
        except sqlite3.Error as error:
            # On a full disk, a checkpoint lets the log's space be used again.
            with contextlib.suppress(sqlite3.Error):
                self._database.execute("PRAGMA wal_checkpoint(RESTART)").fetchall()
            raise StoreError(f"cannot write {self.path}: {error}") from None
        self._committed += 1
        self._note(changes, size)

    def sync(self) -> None:
        """Put every commit so far on the disk. It may run in another thread."""
        try:
            covered = self._committed
            _sync(self._log)
            os.lseek(self._witness, 0, os.SEEK_SET)
            os.write(self._witness, covered.to_bytes(8))
        except OSError as error:
            raise StoreError(f"cannot sync {self.path}: {error.strerror}") from None

    def close(self) -> None:
        self._opened.close()

    def _append(self, number: int, changes: Changes) -> int:
        entry = _encode(changes)
        self._database.execute(
            "INSERT INTO journal VALUES (?, ?, ?)", (number, entry, xxh3_64_digest(entry))
        )
        return len(entry)

    def _note(self, changes: Changes, size: int) -> None:
        self._unfolded.merge(changes)
        self._journal_bytes += size
        self._journal_records += len(changes.records)

    def _large(self, records: Records) -> Records:
        journaled = self._unfolded.records  # there, an older version would win
        return {
            key: value
            for key, value in records.items()
            if value and len(value) > _LARGE_RECORD and key not in journaled
        }

    def _transaction(self) -> sqlite3.Connection:
        self._database.execute("BEGIN")
        return self._database

    def _put(self, records: Records) -> None:
        self._database.executemany(
            "INSERT INTO records VALUES (?, ?, ?) "
            "ON CONFLICT (key) DO UPDATE SET value = excluded.value, digest = excluded.digest",
            [(key, value, xxh3_64_digest(value)) for key, value in records.items() if value],
        )

    def _fold(self) -> None:
        records, remainder = self._unfolded.records, self._unfolded.remainder()
        with self._transaction() as database:
            self._put(records)
            gone = [(key,) for key, value in records.items() if not value]
            database.executemany("DELETE FROM records WHERE key = ?", gone)
            database.execute("DELETE FROM journal")
            size = self._append(self._committed, remainder)
        # A long outbox puts the next fold off, or copying it would be most of the work.
        self._unfolded, self._journal_bytes, self._journal_records = remainder, -size, 0
