"""How a table is decoded when no config says."""

from pathlib import Path

import numpy as np
import pytest

from tests.unflapd.entry_point import unflap

START = 1_800_000_000


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def visits(on, off, header="time,state,label"):
    """Each is one row, which lasts a minute, and is followed by a blip of a second."""
    changes = [(0, off, 0), (100, on, 1), (160, off, 0), (200, on, 0), (201, off, 0)]
    rows = [(START + 300 * n + at, *rest) for n in range(10) for at, *rest in changes]
    lines = [",".join(map(str, row[-header.count(",") - 1 :])) for row in rows]
    Path("a.csv").write_text("\n".join([header, *lines]))


@pytest.mark.parametrize(("on", "off"), [("on", "off"), (1, 0)])
def test_switches_with_times_count_seconds_and_a_note_says_so(on, off):
    visits(on, off)
    replayed = unflap("replay a.csv --json")
    tuned = unflap("tune a.csv --json")
    assert replayed.json()["online"]["event_f1"] == tuned.json()["untuned"]["event_f1"] == 1
    for ran in replayed, tuned:
        assert "took on_after and off_after of 2s" in ran.err


@pytest.mark.parametrize(
    ("table", "options"),
    [
        ((0.9, 0.1), ""),
        (("on", "off", "state,label"), ""),
        (("on", "off"), "--penalty 0.9"),
    ],
)
def test_numbers_and_all_else_count_frames(table, options):
    visits(*table)
    ran = unflap(f"replay a.csv --sweep --json {options}")  # only frames can be swept
    assert ran.json()["online"]["episodes"] == 0  # one frame is too few
    assert "on_after" not in ran.err


def test_a_delay_on_the_command_line_makes_numbers_count_seconds():
    visits(0.9, 0.1)
    assert unflap("replay a.csv --set on_after=5s --json").json()["online"]["event_f1"] == 1


def test_the_rows_of_a_timed_table_count_in_the_order_of_their_times():
    visits("on", "off")
    in_order = unflap("replay a.csv --json").json()
    header, *rows = Path("a.csv").read_text().splitlines()
    Path("a.csv").write_text("\n".join([header, *reversed(rows)]))
    assert unflap("replay a.csv --json").json() == in_order


@pytest.mark.parametrize("command", ["replay", "tune"])
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--model coverage", "takes a 12x12 grid"),
        ("--model presence --set zones={left=[0,0,9,9]}", "does not fit"),
        ("--model score --set on_after=1s", "takes a number"),
    ],
)
def test_a_table_that_the_engine_refuses_is_an_error_with_the_cause(command, options, cause):
    np.savez("a.npz", frames=np.zeros((20, 4, 4)), labels=np.arange(20) // 10)
    ran = unflap(f"{command} a.npz {options}")
    assert (ran.status, ran.out) == (2, "")
    (line,) = ran.err.splitlines()
    assert "a.npz" in line
    assert cause in line


@pytest.mark.parametrize("settings", ["", "--set off_after=3s"])
def test_the_newest_row_may_come_first(settings):
    scores = np.repeat(np.tile([0.1, 0.9, 0.2], 500), 7)
    rows = [f"{START + at},{score},{int(score > 0.5)}" for at, score in enumerate(scores)]
    published = []
    for order in (1, -1):
        Path("a.csv").write_text("\n".join(["time,score,label", *rows[::order]]))
        figures = unflap(f"replay a.csv --json --published p.jsonl {settings}").json()
        published.append((figures, Path("p.jsonl").read_text()))
    assert published[0] == published[1]
    assert figures["online"]["event_f1"] == 1
