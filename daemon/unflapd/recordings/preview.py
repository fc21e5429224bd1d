"""A look at a recording, to see which settings suit it.

The default model takes only 12x12 grids, and what people export is mostly numbers or switches.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import msgspec
import numpy as np

from unflap import InputError, load_model
from unflap.arrays import Shape
from unflapd.config import Config, Source, topics
from unflapd.payloads import Reader
from unflapd.payloads.messages import Frames, Message, Refusal
from unflapd.recordings.items import Chunk, Selection
from unflapd.recordings.recording import Recording

_TOPICS_AS_REGIONS = 200
_ITEMS = 1000  # a log may begin with other traffic
_READINGS = 20


def fitting_model(source: Source, path: Path, selection: Selection) -> str:
    """The source's own model if it can read the file. Else one for grids, or for numbers."""
    model_shape = load_model(source.model).scorer.shape
    shapes = _first_shapes(source, path, selection, None)
    if model_shape in shapes:
        return source.model
    with suppress(InputError):  # it shrinks images, and reshapes lists of the right length
        if source.shape is None and _first_shapes(source, path, selection, model_shape):
            return source.model
    for shape in shapes:
        if len(shape) == 0:
            break
        if len(shape) == 2:
            return "presence"
    return "score"


def is_a_switch(source: Source, path: Path, selection: Selection) -> bool:
    """Whether it is a table with times of on and off, of only 0 and 1, or of entities' states."""
    has_readings = False
    try:
        recording = _opened(path, source, (), selection)
        for item in islice(recording, _ITEMS):
            if not isinstance(item, Chunk) or item.frames.missing:
                continue
            if item.times is None:
                return False
            if item.frames.on_off or recording.holds_entities:
                return True
            values = item.frames.values
            if not np.isin(values[~np.isnan(values)], (0, 1)).all():
                return False
            has_readings = True
    except InputError:
        return False  # it is reported when the file is read in earnest
    return has_readings


def fills_levels(path: Path, source: Source, selection: Selection) -> bool:
    """Whether it has a column for each named level in the source's topic."""
    if selection.for_source(source).topic and topics.named_levels(source.topic):
        with suppress(InputError):
            first = next(iter(_opened(path, source, None, selection)))
            return isinstance(first, Chunk) and first.is_topic
    return False


def lacks_word(path: Path, source: Source, selection: Selection, word: str) -> bool:
    """Whether the source has readings in it, and none is this word of `on`."""
    source = msgspec.structs.replace(source, on=(word,))
    has_readings = False
    for frames in _readings(_opened(path, source, (), selection), source.topic):
        if (frames.values == 1).any():
            return False
        has_readings = True
    return has_readings


def topics_in(recording: Recording) -> list[str]:
    """The busiest first."""
    counts = Counter(item.topic for item in recording if type(item) is Message)
    return [topic for topic, _ in counts.most_common()]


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
    recording = _opened(path, source, shape, selection)
    shapes = []
    for frames in _readings(recording, "#", _ITEMS):
        if not frames.missing:
            shapes.append(frames.values.shape[1:])
            if len(frames.values) > 1 or len(shapes) == _READINGS:
                break
    return shapes


def _opened(path: Path, source: Source, shape: Shape | None, selection: Selection) -> Recording:
    return Recording(path, Reader(source, shape), selection.for_source(source))


def _readings(recording: Recording, pattern: str, most: int | None = None) -> Iterator[Frames]:
    """A table's rows, or the readable messages on these topics. `most` limits the items read."""
    for item in islice(recording, most):
        if isinstance(item, Chunk):
            yield item.frames
        elif isinstance(item, Message) and topics.capture(pattern, item.topic) is not None:
            with suppress(Refusal):
                yield recording.reader.read(item.payload)
