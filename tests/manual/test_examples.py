"""Every example in the manual is run, and must give the result that it shows.

A block's language says how. It runs in a folder with the files that its page has shown so far: a
`toml` block is `unflap.toml`, and any block may name itself, as in ```csv hall.csv.

    toml       `unflap check` accepts it
    timeline   its messages go through the engine, which must raise exactly its `=>` lines
    console    each `$ unflap` command prints what follows it
    pycon      doctest
    sh         these need a broker or root, so only their commands and options must exist

In a result, `...` stands for anything.
"""

import doctest
import re
import shlex
from datetime import UTC, datetime

import pytest

from tests.manual.pages import blocks_in, blocks_of, write_files
from tests.unflapd.entry_point import unflap
from unflapd.config import load_config
from unflapd.engine import Alert, Availability, Engine, Rejected
from unflapd.payloads.messages import Message, Time

MONDAY = datetime(2027, 1, 4, tzinfo=UTC).timestamp()
WEEKDAYS = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]
DAY = 24 * 3600
PYTHON_PAGES = sorted({block.page for block in blocks_in("pycon")})


@pytest.fixture
def folder(example, tmp_path, monkeypatch):
    write_files(example, tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def assert_shown(shown, actual):
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    if not doctest.OutputChecker().check_output(shown, actual, flags):
        assert actual == shown  # fails with pytest's comparison of the two


@pytest.mark.parametrize("example", blocks_in("toml"), ids=str)
def test_a_config_is_valid(example, folder, monkeypatch):
    for secret in re.findall(r'token_file = "(.*?)"', example.text):
        (folder / secret).write_text("0123456789abcdef" * 3)
    for variable in re.findall(r'url_env = "(.*?)"', example.text):
        monkeypatch.setenv(variable, "http://127.0.0.1:9093")
    result = unflap("check --config", example.file_name)
    assert (result.status, result.err) == (0, "")


def seconds_since_monday(written):
    """Read `09:30`, `09:30:05` or `Tue 09:30`."""
    weekday, _, time = written.rpartition(" ")
    seconds = WEEKDAYS.index(weekday or "Mon") * DAY
    for number, unit in zip(time.split(":"), (3600, 60, 1), strict=False):
        seconds += int(number) * unit
    return seconds


def describe(events):
    """The `=>` lines that these events call for."""
    outcomes = []
    for event in events:
        assert not isinstance(event, Rejected), event
        if isinstance(event, Alert):
            words = f"{event.region} is {event.state}: {event.reason}"
            outcomes.append(f"{round(event.decided - MONDAY)} s => {words}")
        elif isinstance(event, Availability) and not event.online:
            outcomes.append(f"{round(event.time - MONDAY)} s => {event.region} is offline")
    return outcomes


@pytest.mark.parametrize("example", blocks_in("timeline"), ids=str)
def test_a_timeline_raises_the_alerts_that_it_shows(example, folder):
    """Two spaces separate the columns. After the time comes a message, an alert or nothing."""
    engine = Engine(load_config(folder / "unflap.toml"))
    events = []
    shown = []
    for line in example.text.splitlines():
        without_comment = line.partition("  #")[0].strip()
        time, *columns = re.split(r"  +", without_comment)
        seconds = seconds_since_monday(time)
        if len(columns) == 2:
            topic, payload = columns
            events += engine.process([Message(topic, payload.encode(), MONDAY + seconds, seconds)])
        elif columns:
            shown.append(f"{seconds} s {columns[0]}")
    end = seconds + 0.5
    events += engine.process([Time(MONDAY + end, end)])
    outcomes = describe(events)
    assert len(outcomes) == len(shown), outcomes
    for shown_line, outcome in zip(shown, outcomes, strict=True):
        assert_shown(shown_line, outcome)


@pytest.mark.parametrize("example", blocks_in("console"), ids=str)
def test_a_command_prints_what_is_shown(example, folder):
    for session in example.text.split("$ unflap ")[1:]:
        arguments, _, shown = session.partition("\n")
        result = unflap("", *shlex.split(arguments, comments=True))
        assert result.status == 0, result.err
        assert_shown(shown, result.out)


@pytest.mark.parametrize("example", blocks_in("sh"), ids=str)
def test_a_command_that_cannot_run_here_has_real_options(example):
    for command, arguments in re.findall(r"(?m)^unflap (\S+)(.*)", example.text):
        usage = unflap(f"{command} --help")
        assert usage.status == 0
        for option in re.findall(r" (--[\w-]+)", arguments):
            assert f" {option} " in usage.out


@pytest.mark.parametrize("page", PYTHON_PAGES, ids=lambda page: page.name)
def test_python_examples_print_what_is_shown(page):
    source = "\n".join(block.text for block in blocks_of(page) if block.language == "pycon")
    examples = doctest.DocTestParser().get_doctest(source, {}, page.name, None, 0)
    result = doctest.DocTestRunner().run(examples)
    assert result.attempted
    assert not result.failed
