"""Finding the settings that read a device's payloads."""

import contextlib
import re
from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np

from unflap import InputError
from unflap.arrays import Floats, Shape, describe_shape
from unflapd.payloads import Reader, binary, documents
from unflapd.payloads.messages import Refusal
from unflapd.payloads.reader import parse
from unflapd.tools.inspect import names, raw, states
from unflapd.tools.inspect.draft import make_source
from unflapd.tools.inspect.entity import Settings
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
_MAX_FIELDS = 64
_MAX_ALTERNATIVES = 6
_MAX_VALUES = 2**22


@dataclass
class Reading:
    """What some payloads hold when read with `settings`."""

    form: str
    settings: Settings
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
    def key(self) -> str:
        """The last part of its field."""
        return str(self.settings.get("field", "")).rpartition(".")[2]

    @property
    def present(self) -> Floats:
        return self.values[np.isfinite(self.values)]


def find_reading(topic: str, payloads: list[bytes], chosen: Settings) -> Reading:
    """The likeliest reading that keeps what the user has `chosen`. Raises InputError if none."""
    chosen = {key: value for key, value in chosen.items() if key in READ_SETTINGS}
    try:
        return _read_or_decode(topic, payloads, chosen)
    except InputError:
        paths = [path for path in _fields(payloads) if path != chosen.get("time_field")]
        if chosen.keys() & {"field", "select"} or not paths:
            raise
        readings = []
        for path in paths:
            with contextlib.suppress(InputError):
                readings.append(_read_or_decode(topic, payloads, chosen | {"field": path}))
        if not readings:
            raise
    best, *others = sorted(readings, key=_interest, reverse=True)
    if not best.shape and names.is_housekeeping(best.key):
        fields = ", ".join(reading.settings["field"] for reading in readings[:_MAX_ALTERNATIVES])
        raise InputError(f"heard only housekeeping ({fields}); choose with --set field=NAME")
    best.unsure = bool(others) and _interest(others[0])[:3] == _interest(best)[:3]
    best.alternatives += [
        f"field {other.settings['field']}: {summary(other)}" for other in others[:_MAX_ALTERNATIVES]
    ]
    return best


def _read_or_decode(topic: str, payloads: list[bytes], settings: Settings) -> Reading:
    try:
        return _read(payloads, settings)
    except InputError:
        if known := _known_words(payloads, settings.get("field", ""), topic):
            kind, reading_settings = known
            return replace(_read(payloads, reading_settings | settings), kind=kind)
        reading = None
        decoded = [data for p in payloads if (data := _base64(p, settings.get("field")))]
        if 2 * len(decoded) > len(payloads):
            reading = _read_bytes(payloads, decoded, settings | {"encoding": "base64"})
        may_be_raw = "dtype" in settings or any(map(_may_be_raw, payloads))
        if not reading and may_be_raw and "field" not in settings:
            reading = _read_bytes(payloads, payloads, settings)
        if not reading:
            raise
        return reading


def _known_words(payloads: list[bytes], path: str, topic: str) -> tuple[str, Settings] | None:
    words = values_in(payloads, path)
    device = "" if path else topic.rpartition("/")[0]
    kind = names.kind_of_entity(path or topic.rpartition("/")[2], device)
    if not words or (words == {"none"} and not kind):
        return None  # "none" alone is more likely a missing number
    return states.read_seen(words, kind)


def _read_bytes(payloads: list[bytes], data: list[bytes], settings: Settings) -> Reading | None:
    if data[0].startswith(binary.SIGNATURES):
        return _read(payloads, settings)
    fitting = [
        found
        for found in raw.candidates(data, tuple(settings["shape"]) if "shape" in settings else None)
        if binary.parse_dtype(settings.get("dtype", found.dtype)) == found.dtype
    ]
    if not fitting:
        return None
    best, *others = fitting
    reading = _read(payloads, {"dtype": best.dtype, "shape": list(best.shape)} | settings)
    reading.alternatives = [
        f"dtype {dtype}, shape {list(shape)}: {low:.6g} to {high:.6g}"
        + (f", {frames} frames a message" if frames > 1 else "")
        for dtype, shape, frames, low, high in others[:_MAX_ALTERNATIVES]
    ]
    return reading


def _read(payloads: list[bytes], settings: Settings) -> Reading:
    reader = Reader(make_source(settings))
    read, refusals = [], []
    size = 0
    for payload in payloads:
        try:
            frames = reader.read(payload)
        except Refusal as refusal:
            refusals.append(refusal)
            continue
        if np.isfinite(frames.values).any():
            read.append((payload, frames))
        size += frames.values.size
        if size > _MAX_VALUES:
            break
    # A field may be in only a few reports, but text that seldom parses is not text.
    if not read or sum(refusal.kind != "field" for refusal in refusals) > len(read):
        raise refusals[-1] if refusals else InputError("every message says that it has no reading")
    shape = Counter(frames.values.shape[1:] for _, frames in read).most_common(1)[0][0]
    read = [(payload, frames) for payload, frames in read if frames.values.shape[1:] == shape]
    form = _form(read[0][0], settings)
    is_image = form.endswith(("JPEG", "PNG"))
    if is_image and "shape" not in settings and max(shape) > _IMAGE_SIDE:
        small = [max(2, round(side * _IMAGE_SIDE / max(shape))) for side in shape]
        return _read(payloads, settings | {"shape": small})
    values = np.concatenate([frames.values for _, frames in read], dtype=np.float64)
    on_off = all(frames.on_off for _, frames in read)
    return Reading(form, settings, values, on_off, is_image, list(map(str, refusals)))


def _form(payload: bytes, settings: Settings) -> str:
    """Its layers from the outside in, such as "JSON, base64, JPEG"."""
    is_raw = "dtype" in settings and "encoding" not in settings
    layers = []
    if not is_raw and not payload.startswith(binary.SIGNATURES):
        layers.append("text" if isinstance(parse(payload), str) else "JSON")
        decoded = _base64(payload, settings.get("field"))
        if "encoding" not in settings and not decoded.startswith(binary.SIGNATURES):
            return layers[0]
        layers.append("base64")
        payload = decoded
    files = (name for signature, name in _FILES.items() if payload.startswith(signature))
    return ", ".join([*layers, "raw bytes" if "dtype" in settings else next(files, "a file")])


def _base64(payload: bytes, path: str | None) -> bytes:
    """What a payload or its field decodes to, if it is base64 and longer than a word."""
    with contextlib.suppress(Refusal):
        value = documents.find(parse(payload), path) if path else parse(payload)
        if isinstance(value, dict) and not path:
            value = value.get("data")
        if isinstance(value, str) and len(value) >= 20 and not value.isdecimal():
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
            if isinstance(first := documents.find(document, "frames.0"), dict):
                document = first
            leaves = islice(documents.leaves(document), _MAX_FIELDS)
            paths |= {path: None for path, _ in leaves if path}
    return list(paths)[:_MAX_FIELDS]


def _interest(reading: Reading) -> tuple[bool | int, ...]:
    housekeeping = names.is_housekeeping(reading.key) or reading.key == "t"
    if reading.on_off:
        known = bool(reading.kind or names.kind_named(reading.key))
    else:
        known = names.is_power(reading.key) or reading.key.lower() in ("person", *SCORE_KEYS)
    return (
        len(reading.shape) == 2,
        known and not housekeeping,
        not housekeeping,
        not reading.shape,
        names.kind_named(reading.key) in names.PEOPLE,
        reading.on_off,
        reading.values[0].size,
        bool(np.ptp(reading.present)),
    )


def summary(reading: Reading) -> str:
    if reading.on_off:
        return "on/off"
    low, high = reading.present.min(), reading.present.max()
    return f"{describe_shape(reading.shape)}, {low:.6g} to {high:.6g}"
