"""A consistent copy of the state, for the Supervisor's backups.

Files that are read one by one while the daemon writes them do not fit together. The Supervisor
could stop the app for a backup, but then no alert would go out for the minutes that it takes to
pack the image. So backups leave the working state out, and take a copy that is made just before.
For that the daemon is paused: its files are then as after a `kill -9`, which they are made to bear.

The Supervisor asks for no copy while the app is stopped, so the app also makes one as it ends.
"""

import contextlib
import os
import shutil
import signal
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from unflapd.app.settings import AppSettings


@contextlib.contextmanager
def working_state(settings: AppSettings) -> Iterator[None]:
    """For as long as the app runs."""
    is_restored = _saved_folder(settings).exists() and not settings.state_folder.exists()
    if is_restored:
        _saved_folder(settings).rename(settings.state_folder)
        _save(settings)
    settings.state_folder.mkdir(mode=0o700, exist_ok=True)
    _pid_file().write_text(str(os.getpid()))
    try:
        yield
    finally:
        _pid_file().unlink()
        _save(settings)


def save_while_running(settings: AppSettings) -> None:
    """From another process."""
    try:
        pid = int(_pid_file().read_text())
    except FileNotFoundError:
        return  # it has only just been started, so the last copy still holds
    with _paused(pid):
        _save(settings)


def _save(settings: AppSettings) -> None:
    draft = settings.state_folder.with_suffix(".copy")
    shutil.rmtree(draft, ignore_errors=True)
    try:
        shutil.copytree(settings.state_folder, draft)
        shutil.rmtree(_saved_folder(settings), ignore_errors=True)
        draft.rename(_saved_folder(settings))
    finally:
        shutil.rmtree(draft, ignore_errors=True)


@contextlib.contextmanager
def _paused(pid: int) -> Iterator[None]:
    os.kill(pid, signal.SIGSTOP)
    try:
        while not all(map(_is_paused, Path(f"/proc/{pid}/task").iterdir())):
            time.sleep(0.005)  # a thread finishes its write first
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def _is_paused(thread: Path) -> bool:
    try:
        return "\nState:\tT" in (thread / "status").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return True  # it has ended


def _saved_folder(settings: AppSettings) -> Path:
    return Path(settings.data, "saved-state")


def _pid_file() -> Path:
    """Each start has a new container, so none is left over from an earlier one."""
    return Path(tempfile.gettempdir(), "unflap-app.pid")
