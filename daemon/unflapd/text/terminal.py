"""Writing for a person. Users' text never becomes markup or an escape code."""

import contextlib
from collections.abc import Callable, Iterable, Iterator

from rich import box
from rich.console import Console, RenderableType
from rich.progress import Progress
from rich.table import Column, Table

from unflapd.config.topics import is_plain

_UNWRAPPED = 1000  # columns, so that a pipe or a file gets whole lines
_MOST_NAMED = 10


def printable(text: str) -> str:
    """The text with each control character, except a newline, written as its escape."""
    if is_plain(text):
        return text
    return "".join(map(_escaped, text))


def _escaped(character: str) -> str:
    if is_plain(character) or character == "\n":
        return character
    return ascii(character).strip("'")


def some(names: Iterable[str]) -> str:
    """The first few different ones, for a message."""
    different = list(dict.fromkeys(names))
    if len(different) > _MOST_NAMED:
        different[_MOST_NAMED:] = ["…"]
    return ", ".join(different)


def console(stderr: bool = False) -> Console:
    output = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not output.is_terminal:
        output.width = _UNWRAPPED
    return output


def show(content: RenderableType, style: str | None = None) -> None:
    if isinstance(content, str):
        content = printable(content)
    console().print(content, style=style)


def note(text: str) -> None:
    """Something to know that is not the result, so it goes to standard error."""
    console(stderr=True).print(printable(text), style="dim", soft_wrap=True)


def table(*headers: str, left: int = 1) -> Table:
    """The first `left` columns hold text, and the rest figures."""
    columns = [Column(header, justify="left", overflow="fold") for header in headers[:left]]
    columns += [Column(header, justify="right", overflow="fold") for header in headers[left:]]
    return Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, collapse_padding=True)


@contextlib.contextmanager
def progress(task: str) -> Iterator[Callable[[float], None]]:
    """A bar on a terminal's standard error. Yields a function that takes the fraction done."""
    errors = console(stderr=True)
    with Progress(console=errors, transient=True, disable=not errors.is_terminal) as bar:
        task_id = bar.add_task(printable(task).replace("[", r"\["), total=1)
        yield lambda done: bar.update(task_id, completed=done)
