import os
import subprocess
import sys

import pytest

from unflapd.app import backups
from unflapd.app.settings import AppSettings

# Writes the number of the round into one file after another, for ever.
WRITER = """
import itertools, os, sys
from unflapd.app import backups
from unflapd.app.settings import AppSettings

settings = AppSettings("", "", "", sys.argv[1], "")
with backups.working_state(settings):
    names = (settings.state_folder / f"{number:02}" for number in range(50))
    files = [os.open(name, os.O_CREAT | os.O_WRONLY) for name in names]
    for round_number in itertools.count():
        for file in files:
            os.pwrite(file, b"%12d" % round_number, 0)
        if round_number == 0:
            print(flush=True)
"""


@pytest.fixture
def settings(tmp_path, monkeypatch):
    """Of an app that is busy writing."""
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    command = [sys.executable, "-c", WRITER, tmp_path]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        yield AppSettings("", "", "", str(tmp_path), "")
        writer.kill()


def rounds(folder):
    return [int(path.read_text()) for path in sorted(folder.iterdir())]


def test_the_copy_is_of_one_moment(settings, tmp_path):
    for _ in range(20):
        backups.save_while_running(settings)
        copied = rounds(tmp_path / "saved-state")
        assert copied == sorted(copied, reverse=True)
        assert copied[0] - copied[-1] <= 1


def test_a_copy_that_fails_leaves_the_last_one_and_the_app_running(settings, tmp_path):
    backups.save_while_running(settings)
    before = rounds(tmp_path / "saved-state")
    (settings.state_folder / "unreadable").symlink_to("nowhere")
    with pytest.raises(OSError, match="unreadable"):
        backups.save_while_running(settings)
    assert rounds(tmp_path / "saved-state") == before
    assert not list(tmp_path.glob("*.copy"))
    first = settings.state_folder / "00"
    paused_at = first.read_text()
    while first.read_text() == paused_at:
        pass
