"""The manual's pages, and the fenced blocks in them."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "DOCS.md", *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^( *)```(\w+) ?(\S*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)


class Block(NamedTuple):
    page: Path
    line: int
    language: str
    file_name: str  # the word after the language, as in ```csv hall.csv
    text: str

    def __str__(self):
        return f"{self.page.name}:{self.line}"


def blocks_of(page):
    text = page.read_text("utf-8")
    for fence in FENCE.finditer(text):
        indent, language, file_name, body = fence.groups()
        if language == "toml" and not file_name:
            file_name = "unflap.toml"
        line = text.count("\n", 0, fence.start()) + 1
        unindented = re.sub(f"(?m)^{indent}", "", body)
        yield Block(page, line, language, file_name, unindented)


def blocks_in(language):
    blocks = []
    for page in PAGES:
        blocks += [block for block in blocks_of(page) if block.language == language]
    return blocks


def write_files(example, folder):
    """Write the files that the page has shown up to this example. The latest of a name wins."""
    for block in blocks_of(example.page):
        if block.file_name and block.line <= example.line:
            (folder / block.file_name).write_text(block.text, "utf-8")
