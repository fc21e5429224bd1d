import json
import logging
import os
import sys
from datetime import datetime
from pathlib import Path

from unflapd.text import log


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
    monkeypatch.setenv("NO_COLOR", "1")
    screen, terminal = os.openpty()
    with os.fdopen(terminal, "w") as stderr, monkeypatch.context() as patched:
        patched.setattr(sys, "stderr", stderr)
        log.info("alert", region="\x1b[2J")
        line = os.read(screen, 1000).decode()
    os.close(screen)
    assert line.split()[1:] == ["[info", "]", "alert", r"region='\x1b[2J'"]


def test_less_severe_lines_can_be_left_out(capfd):
    log.show_only(logging.WARNING)
    log.info("ready")
    log.warning("reconnecting")
    assert json.loads(capfd.readouterr().err)["event"] == "reconnecting"
