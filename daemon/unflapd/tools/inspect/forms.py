"""TopicFinding the settings that read a device's payloads."""

import contextlib
import re
from collections import defaultdict
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from unflap import InputError
from unflap.arrays import Floats, Shape, describe_shape
from unflapd.payloads import Reader, binary, documents
from unflapd.payloads.messages import Refusal
from unflapd.payloads.reader import parse
from unflapd.tools.inspect import names, raw, states
from unflapd.tools.inspect.draft import make_source
from unflapd.tools.inspect.entity import SourceSettings
from unflapd.tools.inspect.listening import values_in

READ_SETTINGS = (
    "unit",
    "time_field",
    "field",
    "select",
    "on",
    "encoding",
    "dtype",
    "shape",
    "valid_range",
    "mask",
)
SCORE_KEYS = ("score", "confidence", "probability")
_FILES = {binary.JPEG: "JPEG", binary.PNG: "PNG", binary.NPY: ".npy"}
_IMAGE_SIDE = 64
_SHORTEST_BASE64 = 20  # characters; a shorter text is more likely a word
_MAX_FIELDS = 64
_MAX_ALTERNATIVES = 6
_MAX_VALUES = 2**22


@dataclass
class Interpretation:
    """What some payloads hold when read with `settings`."""

    form: str
    settings: SourceSettings
    values: Floats  # (N, *shape)
    on_off: bool
    is_image: bool
    refusals: list[str]
    alternatives: list[str] = field(default_factory=list)
    kind: str = ""  # of entity, where the words that it sends tell
    unsure: bool = False  # other fields would have done as well

    @property
    def shape(self) -> Shape:
        return self.values.shape[1:]

    @property
    def is_grid(self) -> bool:
        return len(self.shape) == 2

    @property
    def key(self) -> str:
        """The last part of its field."""
        return str(self.settings.get("field", "")).rpartition(".")[2]

    @property
    def present(self) -> Floats:
        return self.values[np.isfinite(self.values)]


def interpret(topic: str, payloads: list[bytes], chosen: SourceSettings) -> Interpretation:
    """The likeliest one that keeps what the user has `chosen`. Raises InputError if none."""
    chosen = {key: value for key, value in chosen.items() if key in READ_SETTINGS}
    try:
        return _read_or_decode(topic, payloads, chosen)
    except InputError:
        if "field" in chosen or "select" in chosen:
            raise
        by_field = _read_each_field(topic, payloads, chosen)
        if not by_field:
            raise
    return _most_telling(by_field)


def _read_each_field(
    topic: str, payloads: list[bytes], chosen: SourceSettings
) -> list[Interpretation]:
    interpretations = []
    for path in _fields(payloads):
        if path != chosen.get("time_field"):
            with contextlib.suppress(InputError):
                interpretations.append(_read_or_decode(topic, payloads, chosen | {"field": path}))
    return interpretations


def _most_telling(by_field: list[Interpretation]) -> Interpretation:
    best, *others = sorted(by_field, key=_interest, reverse=True)
    if not best.shape and names.is_housekeeping(best.key):
        fields = ", ".join(other.settings["field"] for other in by_field[:_MAX_ALTERNATIVES])
        raise InputError(f"heard only housekeeping ({fields}); choose with --set field=NAME")
    if others:
        best.unsure = _interest(others[0]).relevance == _interest(best).relevance
    for other in others[:_MAX_ALTERNATIVES]:
        best.alternatives.append(f"field {other.settings['field']}: {summary(other)}")
    return best


def _read_or_decode(topic: str, payloads: list[bytes], settings: SourceSettings) -> Interpretation:
    try:
        return _read(payloads, settings)
    except InputError:
        interpretation = (
            _read_words(topic, payloads, settings)
            or _read_base64(payloads, settings)
            or _read_raw(payloads, settings)
        )
        if not interpretation:
            raise
        return interpretation


def _read_words(
    topic: str, payloads: list[bytes], settings: SourceSettings
) -> Interpretation | None:
    path = settings.get("field", "")
    words = values_in(payloads, path)
    if path:
        kind = names.kind_of_entity(path, "")
    else:
        device, _, name = topic.rpartition("/")
        kind = names.kind_of_entity(name, device)
    if not words or (words == {"none"} and not kind):
        return None  # "none" alone is more likely a missing number
    meaning = states.read_seen(words, kind)
    if not meaning:
        return None
    return replace(_read(payloads, meaning.settings | settings), kind=meaning.kind)


def _read_base64(payloads: list[bytes], settings: SourceSettings) -> Interpretation | None:
    decoded = []
    for payload in payloads:
        if data := _base64(payload, settings.get("field")):
            decoded.append(data)
    if len(decoded) <= len(payloads) / 2:
        return None
    return _read_bytes(payloads, decoded, settings | {"encoding": "base64"})


def _read_raw(payloads: list[bytes], settings: SourceSettings) -> Interpretation | None:
    may_be_raw = "dtype" in settings or any(map(_may_be_raw, payloads))
    if "field" in settings or not may_be_raw:
        return None
    return _read_bytes(payloads, payloads, settings)


def _read_bytes(
    payloads: list[bytes], data: list[bytes], settings: SourceSettings
) -> Interpretation | None:
    """`data` is what the payloads hold, once any base64 is decoded."""
    if data[0].startswith(binary.SIGNATURES):
        return _read(payloads, settings)
    shape = tuple(settings["shape"]) if "shape" in settings else None
    fitting = []
    for candidate in raw.candidates(data, shape):
        if binary.parse_dtype(settings.get("dtype", candidate.dtype)) == candidate.dtype:
            fitting.append(candidate)
    if not fitting:
        return None
    best, *others = fitting
    interpretation = _read(payloads, {"dtype": best.dtype, "shape": list(best.shape)} | settings)
    interpretation.alternatives = [other.describe() for other in others[:_MAX_ALTERNATIVES]]
    return interpretation


def _read(payloads: list[bytes], settings: SourceSettings) -> Interpretation:
    """Raises InputError if these settings do not read the payloads."""
    reader = Reader(make_source(settings))
    by_shape = defaultdict(list)  # the frames of each message
    examples: dict[tuple[int, ...], bytes] = {}  # the first payload of each shape
    refusals = []
    size = 0
    for payload in payloads:
        try:
            frames = reader.read(payload)
        except Refusal as refusal:
            refusals.append(refusal)
            continue
        if np.isfinite(frames.values).any():
            by_shape[frames.values.shape[1:]].append(frames)
            examples.setdefault(frames.values.shape[1:], payload)
        size += frames.values.size
        if size > _MAX_VALUES:
            break
    _check_mostly_read(sum(map(len, by_shape.values())), refusals)

    shape = max(by_shape, key=lambda shape: len(by_shape[shape]))
    form = _form(examples[shape], settings)
    is_image = form.endswith(("JPEG", "PNG"))
    if is_image and "shape" not in settings and max(shape) > _IMAGE_SIDE:
        small = [max(2, round(side * _IMAGE_SIDE / max(shape))) for side in shape]
        return _read(payloads, settings | {"shape": small})
    values = np.concatenate([frames.values for frames in by_shape[shape]], dtype=np.float64)
    on_off = all(frames.on_off for frames in by_shape[shape])
    return Interpretation(form, settings, values, on_off, is_image, list(map(str, refusals)))


def _check_mostly_read(messages_read: int, refusals: list[Refusal]) -> None:
    """A field may be in only a few reports, but text that seldom parses is not text."""
    malformed = [refusal for refusal in refusals if refusal.kind != "field"]
    if messages_read and len(malformed) <= messages_read:
        return
    if refusals:
        raise refusals[-1]
    raise InputError("every message says that it has no reading")


def _form(payload: bytes, settings: SourceSettings) -> str:
    """Its layers from the outside in, such as "JSON, base64, JPEG"."""
    is_raw = "dtype" in settings and "encoding" not in settings
    if is_raw or payload.startswith(binary.SIGNATURES):
        return _form_of_bytes(payload, settings)
    outer = "text" if isinstance(parse(payload), str) else "JSON"
    decoded = _base64(payload, settings.get("field"))
    if "encoding" in settings or decoded.startswith(binary.SIGNATURES):
        return f"{outer}, base64, {_form_of_bytes(decoded, settings)}"
    return outer


def _form_of_bytes(data: bytes, settings: SourceSettings) -> str:
    if "dtype" in settings:
        return "raw bytes"
    for signature, name in _FILES.items():
        if data.startswith(signature):
            return name
    return "a file"


def _base64(payload: bytes, path: str | None) -> bytes:
    """What a payload or its field decodes to, if it is base64."""
    with contextlib.suppress(Refusal):
        value = parse(payload)
        if path:
            value = documents.find(value, path)
        elif isinstance(value, dict):
            value = value.get("data")
        if isinstance(value, str) and len(value) >= _SHORTEST_BASE64 and not value.isdecimal():
            return binary.from_base64(value)
    return b""


def _may_be_raw(payload: bytes) -> bool:
    """Bytes that are not text, or that are only by chance, as temperatures in quarter degrees."""
    try:
        text = re.sub(r"[\t\r\n\ufeff]|\0\Z", "", payload.decode())
    except UnicodeDecodeError:
        return True
    return not text.isprintable() or bool(re.fullmatch(r"[:-~]{64,}", text))


def _fields(payloads: list[bytes]) -> list[str]:
    paths: dict[str, None] = {}
    for payload in payloads:
        with contextlib.suppress(Refusal):
            document = parse(payload)
            first_frame = documents.find(document, "frames.0")
            if isinstance(first_frame, dict):
                document = first_frame
            for path, _ in islice(documents.leaves(document), _MAX_FIELDS):
                if path:
                    paths[path] = None
    return list(paths)[:_MAX_FIELDS]


class _Interest(NamedTuple):
    """How likely a field is the one that matters. The earlier criteria decide."""

    is_grid: bool
    has_telling_name: bool
    is_no_housekeeping: bool
    is_single_value: bool
    tells_of_people: bool
    is_on_off: bool
    size: int
    varies: bool

    @property
    def relevance(self) -> tuple[bool, ...]:
        """The other criteria only break ties."""
        return self.is_grid, self.has_telling_name, self.is_no_housekeeping


def _interest(interpretation: Interpretation) -> _Interest:
    key = interpretation.key
    is_housekeeping = names.is_housekeeping(key) or key == "t"
    if interpretation.on_off:
        is_telling = bool(interpretation.kind or names.kind_named(key))
    else:
        is_telling = names.is_power(key) or key.lower() in ("person", *SCORE_KEYS)
    return _Interest(
        is_grid=interpretation.is_grid,
        has_telling_name=is_telling and not is_housekeeping,
        is_no_housekeeping=not is_housekeeping,
        is_single_value=not interpretation.shape,
        tells_of_people=names.kind_named(key) in names.PEOPLE,
        is_on_off=interpretation.on_off,
        size=interpretation.values[0].size,
        varies=bool(np.ptp(interpretation.present)),
    )


def summary(interpretation: Interpretation) -> str:
    if interpretation.on_off:
        return "on/off"
    values = interpretation.present
    return f"{describe_shape(interpretation.shape)}, {values.min():.6g} to {values.max():.6g}"
