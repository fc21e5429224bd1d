"""The lines of a file, packed or not, and errors that say where in it they lie."""

import gzip
import io
import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO, cast

from unflap import InputError
from unflapd.config.limits import MAX_PAYLOAD_BYTES

MAX_LINE = 4 * MAX_PAYLOAD_BYTES
SAMPLE_LINES = 1000
_SAMPLE_CHARACTERS = 2**17
_FEWEST_SAMPLE_LINES = 20
_PROGRESS_CHARACTERS = 2**20


class LocatedError(InputError):
    """An error that already says where."""


def error_at(path: Path, line: int | None, cause: object) -> LocatedError:
    if line:
        return LocatedError(f"{path}, line {line}: {cause}")
    return LocatedError(f"{path}: {cause}")


@contextmanager
def blaming(path: Path, line: int | None = None) -> Iterator[None]:
    """Add the place to any InputError that names none yet."""
    try:
        yield
    except LocatedError:
        raise
    except InputError as error:
        raise error_at(path, line, error) from None


def unpacked(path: Path) -> Path:
    """The name that the file has without its compression."""
    if path.suffix.lower() == ".gz":
        return path.with_suffix("")
    return path


@contextmanager
def open_bytes(path: Path) -> Iterator[BinaryIO]:
    opener = open if unpacked(path) == path else gzip.open
    try:
        with opener(path, "rb") as file:
            yield cast(BinaryIO, file)
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise error_at(path, None, f"it cannot be unpacked ({error})") from None


def read_lines(
    path: Path,
    encoding: str | None,
    note: Callable[[str], None],
    progress: Callable[[float], None] | None = None,
) -> Iterator[str]:
    size = path.stat().st_size
    unreported = 0
    try:
        with open_bytes(path) as data, io.TextIOWrapper(data, encoding or "utf-8") as file:
            lines = iter(partial(file.readline, MAX_LINE), "")
            for number, line in enumerate(lines, 1):
                if number == 1 and "\0" in line:
                    raise _not_text(path, encoding, "it holds zero bytes")
                if len(line) == MAX_LINE:
                    raise error_at(path, number, f"longer than {MAX_LINE // 2**20} MB")
                unreported += len(line)
                if progress and unreported > _PROGRESS_CHARACTERS:
                    position = os.lseek(data.fileno(), 0, os.SEEK_CUR)  # in the packed bytes
                    progress(position / max(size, position))
                    unreported = 0
                # Files that were joined each bring their byte-order mark.
                yield line.removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        if error.reason != "unexpected end of data":
            near = error.object[max(error.start - 12, 0) : error.end + 12]
            raise _not_text(path, encoding, f"near {near!r}") from None
        note("skipped the last line, which is cut off inside a character")
    except UnicodeError as error:
        raise _not_text(path, encoding, str(error)) from None
    except LookupError:
        raise InputError(f"--encoding {encoding!r} is not a text encoding; try cp1252") from None


def sample(lines: Iterable[str]) -> list[str]:
    """The first lines, from which the format is learnt. They do not end inside a quoted cell."""
    taken: list[str] = []
    characters = 0
    quotes = 0
    for line in lines:
        taken.append(line)
        characters += len(line)
        quotes += line.count('"')
        if len(taken) >= 2 * SAMPLE_LINES:
            break  # the quote is never closed
        is_long = characters > _SAMPLE_CHARACTERS and len(taken) >= _FEWEST_SAMPLE_LINES
        if (is_long or len(taken) >= SAMPLE_LINES) and quotes % 2 == 0:
            break
    return taken


def _not_text(path: Path, encoding: str | None, sign: str) -> LocatedError:
    cause = (
        f"this is not {encoding or 'UTF-8'} text ({sign}); "
        "save it as UTF-8, or name its encoding with --encoding, such as cp1252 or utf-16"
    )
    return error_at(path, None, cause)
