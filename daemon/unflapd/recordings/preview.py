"""Which settings suit a recording, for commands that were given no config.

The default model takes only 12x12 grids, and what people export is mostly numbers or switches.
"""

from contextlib import suppress
from itertools import islice
from pathlib import Path

import msgspec

from unflap import InputError, load_model
from unflap.arrays import Shape
from unflapd.config import Config, Source, topics
from unflapd.messages import Message, Refusal
from unflapd.payloads import Reader
from unflapd.recordings.items import Chunk, Selection
from unflapd.recordings.recording import Recording

_TOPICS_AS_REGIONS = 200
_ITEMS = 200  # a log may begin with other traffic


def fitting_model(source: Source, path: Path, selection: Selection) -> str:
    """The source's own model, unless only another can read the file."""
    takes = load_model(source.model).scorer.shape
    shapes = _first_shapes(source, path, selection, None)
    if takes in shapes or (source.shape is None and _first_shapes(source, path, selection, takes)):
        return source.model
    by_axes = {0: "score", 2: "presence"}
    return next((by_axes[len(shape)] for shape in shapes if len(shape) in by_axes), source.model)


def is_a_switch(source: Source, path: Path, selection: Selection) -> bool:
    """Whether it is a table of words such as on and off, with their times."""
    with suppress(InputError):
        for item in islice(Recording(path, Reader(source, ()), selection), _ITEMS):
            if isinstance(item, Chunk) and not item.frames.missing:
                return item.frames.on_off and item.times is not None
    return False


def topics_in(recording: Recording) -> list[str]:
    return list(dict.fromkeys(item.topic for item in recording if type(item) is Message))


def a_source_for_each(config: Config, heard: list[str]) -> Config | None:
    """Each topic becomes a region, read with the settings of the command line."""
    foreign = [topic for topic in heard if not topics.overlap(f"{config.prefix}/#", topic)]
    if not 0 < len(foreign) <= _TOPICS_AS_REGIONS:
        return None
    regions: dict[str, str] = {}
    for topic in foreign:
        name = topic.replace("/", "_")
        while name in regions:
            name += "_"
        regions[name] = topic
    sources = tuple(
        msgspec.structs.replace(config.sources[0], topic=topic, region=name)
        for name, topic in regions.items()
    )
    return msgspec.structs.replace(config, sources=sources)


def _first_shapes(
    source: Source, path: Path, selection: Selection, shape: Shape | None
) -> list[Shape]:
    """Of the first readings. What is wrong with the file is left for the command to report."""
    shapes = []
    with suppress(InputError):
        reader = Reader(source, shape)
        for item in islice(Recording(path, reader, selection), _ITEMS):
            if isinstance(item, Chunk) and not item.frames.missing:
                return [item.frames.values.shape[1:]]
            with suppress(Refusal):
                if isinstance(item, Message) and not (frames := reader.read(item.payload)).missing:
                    shapes.append(frames.values.shape[1:])
    return shapes
