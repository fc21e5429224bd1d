"""Reading a payload by a source's settings.

A payload is read in three steps: parse it, pick the observation, and turn that into frames.
Devices are left as they ship, so each step takes whatever can be read in only one way, and refuses
the rest with the setting that would help.

Every message of the daemon comes through here. Each step therefore tries the commonest form first.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from unflap import InputError
from unflap.arrays import Shape, describe_shape
from unflapd.config import Source
from unflapd.config.limits import MAX_IMAGE_PIXELS, MAX_PAYLOAD_BYTES
from unflapd.payloads import batches, binary, documents, lists, marks, text, units
from unflapd.payloads.documents import ABSENT
from unflapd.payloads.layout import Layout, Values
from unflapd.payloads.messages import Frames, Refusal
from unflapd.payloads.picking import Picker
from unflapd.payloads.refusals import first_few, over_limit, quote
from unflapd.payloads.words import MISSING, NO_STATE, SWITCHES, word_of

_LONGEST_WORD = 16  # longer than any in MISSING or SWITCHES


class Reader:
    """Reads one source's payloads. `shape` and `columns` are its model's."""

    def __init__(
        self, source: Source, shape: Shape | None = None, columns: tuple[str, ...] | None = None
    ) -> None:
        #: The classes that one message holds a number for. With a topic for each, there are none.
        self.labels: tuple[str, ...] = ()
        if source.labels and source.by_label:
            shape = ()
            columns = None
        elif source.labels:
            self.labels = source.labels
            shape = (len(self.labels),)
            columns = None
        elif columns and shape is None:
            shape = (len(columns),)
        self._picker = Picker(source, self.labels, columns)
        self._layout = Layout(source, shape)
        self._has_boxes = bool(source.zones or source.mask)

        self._on_words = frozenset(map(word_of, source.on))
        self._label_words = [word_of(label) for label in self.labels]
        self.reads_words = bool(self._on_words or self.labels)
        self.unit = units.unit_of(source)

        self._has_select = source.select is not None
        self._time_field = source.time_field
        # In a device's own format, `seq`, `ts` and `end` may mean something else.
        self._strict_marks = not (self._picker.has_path or columns or self.labels)

        self._is_base64 = source.encoding == "base64"
        self._dtype = None
        if source.dtype is not None:
            self._dtype = binary.parse_dtype(source.dtype)
            self._check_settings_for_dtype(source)
        self._is_raw = self._dtype is not None and not self._is_base64

    def _check_settings_for_dtype(self, source: Source) -> None:
        if source.shape is None:
            raise InputError("dtype needs shape: [rows, columns], or [] for single numbers")
        if self._is_base64:
            return
        if self._picker.has_path:
            raise InputError('dtype with field needs encoding = "base64": JSON holds no raw bytes')
        if source.time_field:
            raise InputError("time_field is a path into JSON, but dtype reads raw bytes")

    def read(self, payload: bytes) -> Frames:
        """The frames in a payload. Whatever the bytes, this raises nothing but Refusal."""
        if len(payload) > MAX_PAYLOAD_BYTES:
            raise over_limit(len(payload), MAX_PAYLOAD_BYTES, "bytes in a payload")
        if self._is_raw or payload.startswith(binary.SIGNATURES):
            return self._from_bytes(payload, MAX_IMAGE_PIXELS)
        document = parse(payload)
        if self._has_select and isinstance(document, str) and not _is_quoted(payload):
            document = documents.bare_value(document)
        return self.from_document(document)

    def from_document(self, document: Any) -> Frames:
        """The frames in a parsed JSON value."""
        if isinstance(document, dict) and "frames" in document and self._is_batch(document):
            frames = self._from_batch(document["frames"])
            marks.add_mark(frames, document, self._time_field, self._strict_marks)
            return frames
        return self._from_item(document, MAX_IMAGE_PIXELS)

    def shaped(self, values: NDArray[Any], vector: bool = False) -> Values:
        """Frames (N, ...) that are numbers already, with `shape`, `valid_range` and `mask`.

        A `vector` is only made a grid if the model or `shape` says so.
        """
        return self._layout.arrange(values, vector)

    def _is_batch(self, document: dict[str, Any]) -> bool:
        if self._has_select or not isinstance(document["frames"], list):
            return False
        return self._picker.pick(document) is ABSENT

    def _from_batch(self, items: list[Any]) -> Frames:
        if not items:
            raise Refusal("empty", "frames is an empty list")
        batches.check_amount(len(items), 0)
        max_pixels = MAX_IMAGE_PIXELS // len(items)
        parts = []
        frame_count = 0
        frame_size = 0
        for item in items:
            part = self._from_item(item, max_pixels)
            parts.append(part)
            # Missing frames count in full, since joining gives them the others' shape.
            frame_count += len(part.values)
            frame_size = max(frame_size, part.values.size // len(part.values))
            batches.check_amount(frame_count, frame_count * frame_size)
        return batches.join(parts)

    def _from_item(self, item: Any, max_pixels: int) -> Frames:
        """A whole document, or one item of a batch."""
        value = self._picker.pick(item)
        if value is ABSENT:
            self._picker.check_says_no_reading(item)
            value = None

        if self.reads_words and self._is_word(value):
            frames = self._from_word(value)
        elif isinstance(value, bool):
            frames = self._from_switch(value)
        elif isinstance(value, str):
            frames = self._from_text(value.strip(), max_pixels)
        elif isinstance(value, float) or (isinstance(value, int) and value.bit_length() < 64):
            frames = Frames(self._layout.number(value))
        else:
            is_vector = isinstance(item, dict) and value is item.get("values")
            frames = Frames(self._layout.frames(lists.as_array(value), is_vector))

        if self._time_field or isinstance(item, dict):
            marks.add_mark(frames, item, self._time_field, self._strict_marks)
        return frames

    def _from_switch(self, is_on: bool) -> Frames:
        return Frames(self._layout.number(is_on), on_off=True)

    def _is_word(self, value: Any) -> bool:
        """A source of classes also takes a number for each class, as a list, text or base64."""
        if self._on_words:
            return True
        if isinstance(value, list):
            return False
        word = word_of(value)
        if word in self._label_words or word in MISSING:
            return True
        return not (self._is_base64 or text.is_list(word))

    def _from_word(self, value: Any) -> Frames:
        """A state by its name, for `on` and for classes."""
        if isinstance(value, list):
            if any(isinstance(item, list | dict) for item in value):
                raise Refusal("field", "the list holds no words for `on`; pick them with select")
            return self._from_switch(not self._on_words.isdisjoint(map(word_of, value)))
        word = word_of(value)
        if word in self._label_words:
            if value in self.labels:  # a and A may be two classes
                index = self.labels.index(value)
            else:
                index = self._label_words.index(word)
            return Frames(np.eye(1, len(self.labels), index), on_off=True)
        if self._on_words:
            is_on = word in self._on_words
            if word in NO_STATE and not is_on:
                return Frames(self._layout.missing())
            return self._from_switch(is_on)
        if word in MISSING:
            return Frames(self._layout.missing())
        labels = first_few(self.labels)
        raise Refusal("text", f"{quote(value)} is not one of labels ({labels}); add it there")

    def _from_text(self, written: str, max_pixels: int) -> Frames:
        word = written[:_LONGEST_WORD].lower()
        if word in MISSING:
            return Frames(self._layout.missing())
        if self._is_base64 or written.startswith(binary.BASE64_SIGNATURES):
            return self._from_bytes(binary.from_base64(written), max_pixels)
        if word in SWITCHES:
            return self._from_switch(SWITCHES[word])
        if text.is_number(written):
            return Frames(self._layout.number(float(written)))
        number = units.read_quantity(written, self.unit)
        if number is not None:
            return Frames(self._layout.number(number))
        return Frames(self._layout.frames(text.read_numbers(written)))

    def _from_bytes(self, data: bytes, max_pixels: int) -> Frames:
        shape = self._layout.shape
        if self._dtype is not None and shape is not None:
            values = binary.read_raw(data, self._dtype, shape)
            batches.check_amount(len(values), values.size)
            return Frames(self._layout.clean(values))
        if data.startswith(binary.NPY):
            return Frames(self._layout.frames(binary.read_npy(data)))
        if not data.startswith(binary.SIGNATURES):
            raise _unknown_bytes(data)
        if shape is not None and len(shape) != 2:
            raise Refusal(
                "shape", f"an image arrived, not {describe_shape(shape)}; check model and shape"
            )
        # Shrinking would move the picture under the boxes.
        image = binary.read_image(data, shape, max_pixels, shrink=not self._has_boxes)
        return Frames(self._layout.clean(image[np.newaxis]), jpeg=data.startswith(binary.JPEG))


def parse(payload: bytes) -> Any:
    """A payload's JSON value, or else its text."""
    try:
        written = payload.decode()
    except UnicodeDecodeError:
        raise _unknown_bytes(payload) from None
    # C firmware often sends the zero that ends its string.
    written = written.removeprefix("\ufeff").rstrip("\0").strip()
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


def _unknown_bytes(data: bytes) -> Refusal:
    return Refusal(
        "bytes",
        f"{len(data):,} raw bytes arrived; set dtype and shape, which `unflap inspect` can suggest",
    )
