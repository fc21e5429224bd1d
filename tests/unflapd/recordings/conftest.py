import subprocess
import sys
import time

import pytest


@pytest.fixture
def saved(tmp_path):
    """Writes text or bytes to a file, exactly as given."""

    def save(content, name="log.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


@pytest.fixture
def in_amsterdam():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "Europe/Amsterdam")
        time.tzset()
        yield
    time.tzset()


@pytest.fixture
def record(tmp_path):
    """Starts `unflap record`, and waits until it has subscribed or failed."""
    started = []

    def start(url, *options):
        out = tmp_path / "capture.jsonl"
        command = [sys.executable, "-m", "unflapd", "record", "--out", out, "--broker", url]
        process = subprocess.Popen([*command, *options], stderr=subprocess.PIPE, text=True)
        started.append(process)
        process.out, process.said = out, process.stderr.readline()
        return process

    yield start
    for process in started:
        process.kill()
        process.communicate()
