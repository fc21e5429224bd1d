import contextlib
import errno
import random
import shutil
import sqlite3

import pytest

from unflap import InputError
from unflapd.runtime import store as stores
from unflapd.runtime.processor import KEPT_RECEIPTS, Changes
from unflapd.runtime.publications import Publication
from unflapd.runtime.store import Store, StoreError


@pytest.fixture(autouse=True)
def eager(monkeypatch):
    monkeypatch.setattr(stores, "_SHORTEST_LOG", 2**18)
    monkeypatch.setattr(stores, "_LONGEST_LOG", 2**20)
    monkeypatch.setattr(stores, "_LOOK_SPACING", 0)


def reopened(folder):
    with opened(folder) as store:
        return store.load()[0]


def opened(folder):
    return contextlib.closing(Store(folder))


def fill(folder):
    with opened(folder) as store:
        for number in range(3000):
            store.commit(Changes({f"r{number % 500}": random.randbytes(1000)}))
    return folder / "state.db"


def test_what_was_committed_comes_back_across_checkpoints(tmp_path):
    chance = random.Random(0)
    records, outbox, receipts = {}, [], []
    for _ in range(6):
        with opened(tmp_path) as store:
            stored, remainder = store.load()
            assert (stored, remainder.outgoing) == (records, outbox)
            assert remainder.receipts == receipts[-KEPT_RECEIPTS:]
            for _ in range(chance.randrange(1500)):
                key = f"r{chance.randrange(50)}"
                value = (
                    chance.randbytes(chance.choice([500, 2000, 5000]))
                    if chance.random() < 0.9
                    else None
                )
                added = [Publication("t", chance.randbytes(4)) for _ in range(chance.randrange(3))]
                new = [chance.getrandbits(64) for _ in range(20)]
                delivered, fresh = (
                    chance.randrange(min(len(outbox), 2) + 1),
                    chance.random() < 0.001,
                )
                store.commit(Changes({key: value}, added, delivered, new, fresh))
                records = {k: v for k, v in (records | {key: value}).items() if v}
                outbox = (outbox + added)[delivered:]
                receipts = ([] if fresh else receipts[-KEPT_RECEIPTS:]) + new
    assert (tmp_path / "state.db").stat().st_size < 3 * 2**20


def test_one_daemon_locks_the_folder(tmp_path):
    with opened(tmp_path), pytest.raises(InputError, match="another unflap is using"):
        Store(tmp_path)


def flip_a_stored_bit(data):
    spoilt = bytearray(data)
    for at in range(2 * 4096 + 4000, len(data), 4096):
        spoilt[at] ^= 1
    return bytes(spoilt)


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"not a database" * 100,
        lambda data: data[: len(data) // 2],
        lambda data: data[:4096] + bytes(len(data) - 4096),
        flip_a_stored_bit,
    ],
)
def test_a_damaged_store_is_left_as_it_is(tmp_path, damage):
    file = fill(tmp_path)
    file.write_bytes(spoilt := damage(file.read_bytes()))
    with pytest.raises(InputError, match=r"is damaged .* Restore the folder .* or move"):
        Store(tmp_path)
    assert file.read_bytes() == spoilt


@pytest.mark.parametrize(
    ("pragma", "complaint"),
    [("user_version = 4", "format 4; upgrade"), ("application_id = 0", "another program's")],
)
def test_a_newer_or_foreign_database_is_refused(tmp_path, pragma, complaint):
    with contextlib.closing(sqlite3.connect(fill(tmp_path))) as database:
        database.execute(f"PRAGMA {pragma}")
    with pytest.raises(InputError, match=complaint):
        Store(tmp_path)


@pytest.mark.parametrize("damaged", ["state.log", "state.db-wal", "state.db"])
def test_a_store_that_has_lost_commits_is_not_taken_for_an_older_one(tmp_path, damaged):
    with opened(tmp_path / "live") as store:
        for number in range(20):
            store.commit(Changes({"a": bytes([number])}))
        store.sync()
        crashed = shutil.copytree(tmp_path / "live", tmp_path / "crashed")
    file = crashed / damaged
    data = file.read_bytes()
    file.write_bytes(spoilt := b"" if damaged == "state.db" else data[:-100] + b"?" * 100)
    with pytest.raises(InputError, match="is damaged"):
        Store(crashed)
    assert file.read_bytes() == spoilt


def test_a_commit_that_a_power_cut_tore_does_not_count(tmp_path):
    with opened(tmp_path) as store:
        store.commit(Changes({"a": b"synced"}))
        store.sync()
        length = store.commit(Changes({"a": b"torn", "b": b"torn"}))
    whole = (tmp_path / "state.log").read_bytes()
    for lost in range(1, length + 1):
        (tmp_path / "state.log").write_bytes(whole[:-lost])
        assert reopened(tmp_path) == {"a": b"synced"}


def test_what_a_failed_sync_may_have_dropped_is_written_again(tmp_path, monkeypatch):
    def drop_the_pages(file):
        file.truncate(0)
        raise OSError(errno.EIO, "Input/output error")

    with opened(tmp_path) as store:
        store.commit(Changes({"a": b"1"}))
        with monkeypatch.context() as patch, pytest.raises(StoreError):
            patch.setattr(stores, "_sync", drop_the_pages)
            store.sync()
        with pytest.raises(StoreError):
            store.sync()  # the system call would now succeed
        store.commit(Changes({"b": b"2"}))
        store.sync()
    assert reopened(tmp_path) == {"a": b"1", "b": b"2"}


@pytest.mark.parametrize(
    "lose",
    [
        shutil.rmtree,
        lambda folder: folder.rename(folder.with_name("elsewhere")),
        lambda folder: (folder / "state.db").unlink(),
        lambda folder: (folder / "state.log").unlink(),
    ],
    ids=["folder", "moved", "database", "log"],
)
def test_state_that_is_deleted_is_noticed_and_written_again(tmp_path, lose):
    folder, alert = tmp_path / "state", Publication("alert", b"unsent")
    with opened(folder) as store:
        store.commit(Changes({"older": b"1"}, [alert]))
    with opened(folder) as store:
        store.commit(Changes({"logged": b"2"}))
        lose(folder)
        with pytest.raises(StoreError, match="deleted or moved"):
            store.commit(Changes())
        store.commit(Changes({"later": b"3"}))
    with opened(folder) as store:
        records, remainder = store.load()
    assert records == {"older": b"1", "logged": b"2", "later": b"3"}
    assert remainder.outgoing == [alert]


def test_a_backup_that_is_put_back_under_a_running_daemon_is_left_alone(tmp_path):
    with opened(tmp_path / "backup") as store:
        store.commit(Changes({"of": b"the backup"}))
    with opened(tmp_path / "state") as store:
        store.commit(Changes({"of": b"the daemon"}))
        shutil.rmtree(store.folder)
        shutil.copytree(tmp_path / "backup", store.folder)
        for cause in ("deleted or moved", "restart unflap", "restart unflap"):
            with pytest.raises(StoreError, match=cause):
                store.commit(Changes({"of": b"the daemon, later"}))
    assert reopened(tmp_path / "state") == {"of": b"the backup"}
