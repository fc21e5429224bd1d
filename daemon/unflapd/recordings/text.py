"""The lines of a text file."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from unflapd.limits import MAX_PAYLOAD_BYTES
from unflapd.recordings.reading import error_at

MAX_LINE = 4 * MAX_PAYLOAD_BYTES
_REPORT_EVERY = 2**20


def read_lines(path: Path, progress: Callable[[float], None] | None = None) -> Iterator[str]:
    size, read, reported = path.stat().st_size, 0, 0
    # A stray byte, such as an old code page's degree sign in a header, stays visible as \xb0.
    with path.open(encoding="utf-8-sig", errors="backslashreplace") as file:
        for number, line in enumerate(iter(partial(file.readline, MAX_LINE), ""), 1):
            if number == 1 and "\0" in line:
                raise error_at(path, None, "this is not UTF-8 text; save it as CSV UTF-8")
            if len(line) == MAX_LINE:
                raise error_at(path, number, f"longer than {MAX_LINE // 2**20} MB")
            read += len(line)
            if progress and read - reported > _REPORT_EVERY:
                progress(read / max(size, read))
                reported = read
            yield line
