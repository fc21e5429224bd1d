"""What a person does with the viewer, and sees in it."""

import re
from datetime import UTC, datetime

import pytest

from unflapd.history.reading import History

DESKTOP, PHONE = 1280, 360
WIDTHS = pytest.mark.parametrize("width", [DESKTOP, pytest.param(PHONE, marks=pytest.mark.slow)])
SIDEWAYS = "document.documentElement.scrollWidth > innerWidth"
# The share of a lane's width, at half its height, that has this colour.
PAINTED = """(canvas, colour) => {
    const row = canvas.getContext("2d").getImageData(46, 20, canvas.width - 46, 1).data;
    const hex = (at) => "#" + [...row.slice(at, at + 3)].map((part) => part.toString(16).padStart(2, 0)).join("");
    const wanted = getComputedStyle(canvas).getPropertyValue(colour);
    return [...row.keys()].filter((at) => at % 4 === 0 && hex(at) === wanted).length / (row.length / 4);
}"""  # noqa: E501


def shown(time):
    """A moment as the page writes it."""
    moment = datetime.fromtimestamp(time, UTC)
    return re.compile(rf"{moment.day} {moment:%b}\w?, {moment:%H:%M:%S}")


def labels(daemon):
    with History(daemon.state / "history" / "history.db") as history:
        return [(mark.kind, mark.start, mark.end) for mark in history.stored_corrections()]


def fact(page, term):
    return page.locator("#facts div", has=page.get_by_text(term, exact=True)).locator("dd")


def press(page, name):
    return page.get_by_role("button", name=name, exact=True).click()


def lane(page, name):
    return page.locator(".lane", has=page.get_by_text(name, exact=True))


async def tab_to(page, target):
    for _ in range(80):
        await page.keyboard.press("Tab")
        if await target.evaluate("element => element === document.activeElement"):
            return
    pytest.fail(f"Tab never reaches {target}")


async def point(page, share):
    """The place on the timeline, at this share of the span in view."""
    await page.locator("#timeline").scroll_into_view_if_needed()
    box = await page.locator(".overlay").bounding_box()
    return box["x"] + share * box["width"], box["y"] + 40
