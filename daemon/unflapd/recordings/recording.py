"""One way in to every form of recording."""

from collections.abc import Iterator

from unflapd.recordings.arrays import read_arrays
from unflapd.recordings.items import Item
from unflapd.recordings.lines import read_json_lines
from unflapd.recordings.reading import Reading, blaming


class Recording(Reading):
    """Iterates over `Chunk`s, or over a capture's `Message`s and `Elapsed`s."""

    def __iter__(self) -> Iterator[Item]:
        with blaming(self.path):
            yield from (read_arrays if self.path.suffix == ".npz" else read_json_lines)(self)
        self.progress(1.0)
