import json
import logging
import os
import sys
from datetime import datetime
from pathlib import Path

from unflapd.text.logs import configure_logs, log


def test_a_line_is_json_unless_it_goes_to_a_terminal(capfd):
    log.warning("rejected", topic="a\nb", file=Path("x"))
    entry = json.loads(capfd.readouterr().err)
    assert datetime.fromisoformat(entry.pop("timestamp")).utcoffset().total_seconds() == 0
    assert entry == {
        "topic": "a\nb",
        "file": repr(Path("x")),
        "event": "rejected",
        "level": "warning",
    }


def test_users_text_cannot_send_escape_codes_to_a_terminal(monkeypatch):
    screen, terminal = os.openpty()
    with os.fdopen(terminal, "w") as stderr, monkeypatch.context() as patched:
        patched.setattr(sys, "stderr", stderr)
        configure_logs()
        log.info("alert", region="\x1b[2J")
        line = os.read(screen, 1000).decode()
    os.close(screen)
    assert r"'\x1b[2J'" in line
    assert "\x1b[2J" not in line


def test_less_severe_lines_can_be_left_out(capfd):
    configure_logs(logging.WARNING)
    log.info("ready")
    log.warning("reconnecting")
    assert json.loads(capfd.readouterr().err)["event"] == "reconnecting"
