"""Finding the observation in a payload, by a source's settings.

A payload is read in three steps: parse it, pick the value that `field` or `select` names, and turn
that value into frames. Devices are left as they ship, so each step takes whatever can be read in
only one way, and refuses the rest with the setting that would help.
"""

import math
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unflap import InputError
from unflap.arrays import Shape, describe_shape
from unflapd.config import Source
from unflapd.config.limits import MAX_IMAGE_PIXELS, MAX_PAYLOAD_BYTES
from unflapd.payloads import batches, binary, documents, quick, text, units
from unflapd.payloads.documents import ABSENT
from unflapd.payloads.layout import Layout, Values
from unflapd.payloads.messages import Frames, Refusal
from unflapd.payloads.refusals import check_limit, quote
from unflapd.payloads.words import MISSING, NO_STATE, SWITCHES, word_of

OBSERVATION_KEYS = ("pixels", "score", "values", "data")
_FIELDS_NAMED = 6


class Reader:
    """Reads one source's payloads. `shape` and `columns` are its model's."""

    def __init__(
        self, source: Source, shape: Shape | None = None, columns: tuple[str, ...] | None = None
    ) -> None:
        self._field = source.field
        if source.entity and not (source.field or source.select):
            self._field = "state"
        self._select = None
        if source.select is not None:
            from unflapd.payloads.selection import selector

            self._select = selector(source.select)
        self._time_field = source.time_field
        self._picks = bool(self._field or source.select)
        self._where = f"select {source.select!r}" if source.select else f"field {self._field!r}"
        self._on = frozenset(map(word_of, source.on))
        self.labels: tuple[str, ...] = ()
        if source.labels:
            self.labels = () if source.by_label else source.labels
            shape, columns = (len(self.labels),) if self.labels else (), None
        self._label_words = [word_of(label) for label in self.labels]
        self.reads_words = bool(self._on or self.labels)
        self._base64 = source.encoding == "base64"
        self._dtype = None if source.dtype is None else binary.parse_dtype(source.dtype)
        self._unit = units.unit_of(source)
        self._columns = columns
        self._has_boxes = bool(source.zones or source.mask)
        self._layout = Layout(source, (len(columns),) if columns and shape is None else shape)
        if source.dtype is not None and source.shape is None:
            raise InputError("dtype needs shape: [rows, columns], or [] for single numbers")
        if source.dtype is not None and self._picks and not self._base64:
            raise InputError('dtype with field needs encoding = "base64": JSON holds no raw bytes')
        self._raw = self._dtype is not None and not self._base64
        if self._raw and self._time_field:
            raise InputError("time_field is a path into JSON, but dtype reads raw bytes")
        self._short_cut: quick.ShortCut | None = None
        if self._time_field:
            return  # the short cuts know only the key `ts`
        if self._field and not self._base64:
            self._short_cut = quick.field_reader(self._field, self._from_value)
        elif not (self._picks or self._raw or self._base64 or self.reads_words or columns):
            self._short_cut = quick.plain_reader(self._layout)

    def read(self, payload: bytes) -> Frames:
        """The frames in a payload. Whatever the bytes, this raises nothing but Refusal."""
        if self._short_cut and (frames := self._short_cut(payload)) is not None:
            return frames
        check_limit(len(payload), MAX_PAYLOAD_BYTES, "bytes in a payload")
        if self._raw or payload.startswith(binary.SIGNATURES):
            return self._from_bytes(payload, MAX_IMAGE_PIXELS)
        document = parse(payload)
        if self._select and isinstance(document, str) and not _is_quoted(payload):
            document = documents.bare_value(document)
        return self.from_document(document)

    def from_document(self, document: Any) -> Frames:
        """The frames in a parsed JSON value."""
        if not isinstance(document, dict):
            return self._marked(self._from_item(document, MAX_IMAGE_PIXELS), document)
        items = document.get("frames")
        if isinstance(items, list) and not self._select and self._pick(document) is ABSENT:
            frames = self._from_items(items)
        else:
            frames = self._from_item(document, MAX_IMAGE_PIXELS)
        return self._marked(frames, document)

    def shaped(self, values: NDArray[Any], vector: bool = False) -> Values:
        """Frames (N, ...) that are numbers already, with `shape`, `valid_range` and `mask`.

        A `vector` is only made a grid if the model or `shape` says so.
        """
        return self._layout.arrange(values, vector)

    def _from_items(self, items: list[Any]) -> Frames:
        if not items:
            raise Refusal("empty", "frames is an empty list")
        batches.check_amount(len(items), 0)
        parts = []
        count = size = 0
        for item in items:
            part = self._marked(self._from_item(item, MAX_IMAGE_PIXELS // len(items)), item)
            parts.append(part)
            count += len(part.values)
            size = max(size, part.values[0].size)
            batches.check_amount(count, count * size)
        return batches.join(parts)

    def _from_item(self, item: Any, max_pixels: int) -> Frames:
        value = self._pick(item)
        if value is ABSENT:
            self._check_says_no_reading(item)
            value = None
        vector = isinstance(item, dict) and value is item.get("values")
        return self._from_value(value, max_pixels, vector)

    def _from_value(
        self, value: Any, max_pixels: int = MAX_IMAGE_PIXELS, vector: bool = False
    ) -> Frames:
        if self.reads_words and (frames := self._from_word(value)):
            return frames
        if type(value) is bool or (type(value) is float and math.isfinite(value)):
            return quick.from_scalar(value, self._layout)
        if isinstance(value, str):
            return self._from_text(value.strip(), max_pixels)
        if value is None:
            return Frames(self._layout.missing())
        return Frames(self._from_array(_array(value), vector))

    def _from_word(self, value: Any) -> Frames | None:
        """A state by its name, for `on` and for classes. None if the value holds numbers."""
        if isinstance(value, list):
            if not self._on:
                return None
            if any(isinstance(each, list | dict) for each in value):
                raise Refusal("field", "the list holds no words for `on`; pick them with select")
            return quick.from_scalar(not self._on.isdisjoint(map(word_of, value)), self._layout)
        word = word_of(value)
        if word in self._label_words:
            # The exact spelling comes first, since a and A may be two classes.
            exact = value in self.labels
            at = self.labels.index(value) if exact else self._label_words.index(word)
            return Frames(np.eye(1, len(self.labels), at), on_off=True)
        if word in (NO_STATE if self._on else MISSING) and word not in self._on:
            return Frames(self._layout.missing())
        if self._on:
            return quick.from_scalar(word in self._on, self._layout)
        if self._base64 or text.is_list(word):
            return None
        labels = ", ".join(self.labels[:_FIELDS_NAMED]) + ", …" * (len(self.labels) > _FIELDS_NAMED)
        raise Refusal("text", f"{quote(value)} is not one of labels ({labels}); add it there")

    def _pick(self, item: Any) -> Any:
        """The part of a JSON value that is the observation, or ABSENT."""
        if self._field:
            item = documents.find(item, self._field)
        elif self._select:
            # A word such as "unavailable" is not the document that the expression was made for.
            if isinstance(item, str) and _is_missing(item):
                return ABSENT
            item = self._select(item)
        if not isinstance(item, dict):
            return item
        if self.labels:
            # A classifier may list only its best classes.
            row = [documents.find(item, label) for label in self.labels]
            if any(value is not ABSENT for value in row):
                return [None if value is ABSENT else value for value in row]
        if self._columns:
            row = [documents.find(item, column) for column in self._columns]
            if ABSENT not in row:
                return row
        for key in OBSERVATION_KEYS:
            if (value := documents.find(item, key)) is not ABSENT and not isinstance(value, dict):
                return value
        return ABSENT

    def _check_says_no_reading(self, item: Any) -> None:
        """Refuse, unless the message says "no reading" wherever one might look."""
        found = list(islice(documents.leaves(item), _FIELDS_NAMED + 1))
        if len(found) == 1 and _is_missing(found[0][1]) and not (self._picks and found[0][0]):
            return
        fields = ", ".join(quote(path) for path, _ in found[:_FIELDS_NAMED] if path)
        arrived = f"the JSON has {fields}" if fields else f"the payload is {quote(item)}"
        arrived += ", …" * (len(found) > _FIELDS_NAMED)
        inner = documents.find(item, self._field) if self._field else item
        if self._select and self._select(item) is ABSENT:
            reason = f"{self._where} gives null: {arrived}; end it with || `0` if that means off"
        elif inner is ABSENT:
            reason = f"{self._where} is not there: {arrived}"
        elif self.labels:
            reason = f"found none of labels: {arrived}; set field to the one to read"
        elif self._columns:
            column = next(name for name in self._columns if documents.find(inner, name) is ABSENT)
            reason = f"the model's column {quote(column)} is not there: {arrived}"
        else:
            reason = f"found no pixels, score or values: {arrived}; set field to the one to read"
        raise Refusal("field", reason)

    def _from_text(self, written: str, max_pixels: int) -> Frames:
        word = written[:16].lower()
        if word in MISSING:
            return Frames(self._layout.missing())
        if self._base64 or written.startswith(binary.BASE64_SIGNATURES):
            return self._from_bytes(binary.from_base64(written), max_pixels)
        if word in SWITCHES:
            return quick.from_scalar(SWITCHES[word], self._layout)
        try:
            numbers = text.read_numbers(written)
        except Refusal:
            # Units come second, so that plain numbers and lists pay nothing for them.
            number = units.read_quantity(written, self._unit)
            if number is None:
                raise
            numbers = np.array(number)
        return Frames(self._from_array(numbers))

    def _from_bytes(self, data: bytes, max_pixels: int) -> Frames:
        shape = self._layout.shape
        if self._dtype is not None and shape is not None:
            values = binary.read_raw(data, self._dtype, shape)
            batches.check_amount(len(values), values.size)
            return Frames(self._layout.clean(values))
        if data.startswith(binary.NPY):
            return Frames(self._from_array(binary.read_npy(data)))
        if not data.startswith(binary.SIGNATURES):
            raise _unknown_bytes(data)
        if shape is not None and len(shape) != 2:
            raise Refusal(
                "shape", f"an image arrived, not {describe_shape(shape)}; check model and shape"
            )
        image = binary.read_image(data, shape, max_pixels, shrink=not self._has_boxes)
        return Frames(self._layout.clean(image[np.newaxis]), jpeg=data.startswith(binary.JPEG))

    def _from_array(self, values: NDArray[Any], vector: bool = False) -> Values:
        if not values.size or (not values.ndim and not math.isfinite(values)):
            return self._layout.missing()
        # Three axes are a stack of grids, unless the last is short enough to be a pixel's colours.
        if values.ndim == 3 and values.shape[1:] != self._layout.shape:
            if values.shape[2] == 1:
                values = values[..., 0]
            elif values.shape[2] == 3:
                raise Refusal("shape", f"{values.shape} looks like a colour image; send it grey")
        frames = values if values.ndim == 3 else values[np.newaxis]
        batches.check_amount(len(frames), frames.size)
        return self._layout.arrange(frames, vector)

    def _marked(self, frames: Frames, item: Any) -> Frames:
        strict = not (self._picks or self._columns or self.labels)
        if self._time_field:
            mark = documents.read_timed_mark(item, self._time_field, strict)
        elif isinstance(item, dict):
            mark = documents.read_mark(item, strict)
        else:
            return frames
        if mark is not None:
            frames.marks = batches.spread(mark, frames)
        return frames


def parse(payload: bytes) -> Any:
    """A payload's JSON value, or else its text."""
    try:
        # C firmware often sends the zero that ends its string.
        written = payload.decode("utf-8-sig").rstrip("\0").strip()
    except UnicodeDecodeError:
        raise _unknown_bytes(payload) from None
    if not written:
        raise Refusal("empty", "the payload is empty or blank; for raw bytes, set dtype and shape")
    if written[0] not in '{["':
        return written
    try:
        return documents.parse(written)
    except Refusal as refusal:
        if refusal.kind == "json" and written[0] == "[" and "{" not in written:
            return written  # as numpy prints an array
        raise


def _is_quoted(payload: bytes) -> bool:
    """Whether a payload that parsed to text was a JSON string."""
    return payload.decode("utf-8-sig").lstrip().startswith('"')


def _array(value: Any) -> NDArray[np.float64]:
    with suppress(ValueError, TypeError, OverflowError):
        return np.array(value, np.float64)
    numbers = _numbers(value)
    try:
        return np.array(numbers, np.float64)
    except ValueError:
        raise Refusal("shape", "the rows of the grid differ in length") from None


def _numbers(value: Any) -> Any:
    """Nested lists with their words read, or a refusal that names what is no number."""
    if isinstance(value, list):
        return [_numbers(cell) for cell in value]
    if isinstance(value, dict):
        raise Refusal(
            "field", "the list holds objects, not numbers; set field or select to a path into one"
        )
    return value if isinstance(value, float) else text.read_number(str(value))


def _is_missing(value: Any) -> bool:
    if isinstance(value, str):
        return value.strip().lower() in MISSING
    return value is None


def _unknown_bytes(data: bytes) -> Refusal:
    return Refusal(
        "bytes",
        f"{len(data):,} raw bytes arrived; set dtype and shape, which `unflap inspect` can suggest",
    )
