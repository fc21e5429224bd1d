"""Writing for a person. Users' text never becomes markup or an escape code."""

import contextlib
from collections.abc import Callable, Iterable, Iterator

from rich import box
from rich.console import Console, RenderableType
from rich.progress import Progress
from rich.table import Column, Table

from unflapd.config.topics import is_plain

_UNWRAPPED = 1000
_MOST_NAMED = 10


def printable(text: str) -> str:
    return "".join(c if is_plain(c) or c == "\n" else ascii(c)[1:-1] for c in text)


def some(names: Iterable[str]) -> str:
    """The first few different ones, for a message."""
    different = list(dict.fromkeys(names))
    return ", ".join(different[:_MOST_NAMED]) + ", …" * (len(different) > _MOST_NAMED)


def console(stderr: bool = False) -> Console:
    made = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not made.is_terminal:
        made.width = _UNWRAPPED
    return made


def show(what: RenderableType, style: str | None = None) -> None:
    console().print(printable(what) if isinstance(what, str) else what, style=style)


def note(text: str) -> None:
    """Something to know that is not the result, so it goes to standard error."""
    console(stderr=True).print(printable(text), style="dim", soft_wrap=True)


def table(*headers: str, left: int = 1) -> Table:
    """The first `left` columns hold text, and the rest figures."""
    columns = (
        Column(header, justify="left" if place < left else "right", overflow="fold")
        for place, header in enumerate(headers)
    )
    return Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, collapse_padding=True)


@contextlib.contextmanager
def progress(task: str) -> Iterator[Callable[[float], None]]:
    """A bar on a terminal's standard error. Yields a function that takes the fraction done."""
    errors = console(stderr=True)
    with Progress(console=errors, transient=True, disable=not errors.is_terminal) as bar:
        identity = bar.add_task(printable(task).replace("[", r"\["), total=1)
        yield lambda done: bar.update(identity, completed=done)
