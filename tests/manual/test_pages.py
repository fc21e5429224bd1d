"""The manual is complete, its links lead somewhere, and its lines are short."""

import re
import typing

import msgspec
import pytest

from tests.manual.pages import FENCE, PAGES, ROOT
from tests.unflapd.entry_point import unflap
from unflapd.config import Config

ALL_PAGES = sorted({*PAGES, *ROOT.glob("*.md")})
MANUAL = "\n".join(page.read_text("utf-8") for page in PAGES)
LONGEST_LINE = 100


def anchors_of(page):
    prose = FENCE.sub("", page.read_text("utf-8"))
    headings = re.findall(r"^#+ (.*)", prose.lower(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


def leads_somewhere(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    if not target.exists():
        return False
    return not anchor or anchor in anchors_of(target)


@pytest.mark.parametrize("page", ALL_PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text("utf-8"))
    assert [link for link in links if not leads_somewhere(link, page)] == []


def test_pages_that_the_source_names_exist():
    links = set()
    for folder in ("benchmarks", "config", "container", "daemon", "decoder", "systemd"):
        for path in (ROOT / folder).rglob("*.*"):
            if path.is_file() and "__pycache__" not in path.parts:
                text = path.read_text("utf-8", errors="replace")
                links.update(re.findall(r"docs/[\w-]+\.md(?:#[\w-]+)?", text))
    assert links
    assert [link for link in links if not leads_somewhere(link, ROOT / "README.md")] == []


def test_the_readme_leads_to_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"{page.name})" not in readme] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_lines_are_wrapped(page):
    """Markdown cannot wrap a table's row."""
    lines = [line for line in page.read_text("utf-8").splitlines() if not line.startswith("|")]
    assert [line for line in lines if len(line) > LONGEST_LINE] == []


def settings_of(table):
    """The keys of a table of the config, and of the tables inside it."""
    for field in msgspec.structs.fields(table):
        yield field.encode_name
        for inner in (field.type, *typing.get_args(field.type)):
            if isinstance(inner, type) and issubclass(inner, msgspec.Struct):
                yield from settings_of(inner)


def test_every_setting_is_documented():
    settings = set(settings_of(Config))
    assert {"off_after", "offline_after", "token_env", "partitions"} <= settings
    assert settings - set(re.findall(r"[`\[](\w+)[`\]]", MANUAL)) == set()


def test_every_command_and_option_is_documented():
    commands = re.findall(r"^  ([a-z-]+)  ", unflap("--help").out.split("Commands:")[1], re.M)
    assert "replay" in commands
    for command in commands:
        assert f"unflap {command}" in MANUAL
        options = set(re.findall(r"^  (--[\w-]+)", unflap(f"{command} --help").out, re.M))
        assert options - set(re.findall(r"--[\w-]+", MANUAL)) == {"--help"}
