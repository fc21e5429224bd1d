import json
import struct
import zlib

import numpy as np
import pytest

from tests.unflapd.payloads.samples import AMG, CAMERA, b64, csv, image, npy
from tests.unflapd.payloads.test_forms import read
from unflap import InputError
from unflapd.config import Source, limits
from unflapd.payloads import Reader
from unflapd.payloads.messages import Refusal

FLOATS = AMG[0].astype(">f4").tobytes()
JPEG = image(CAMERA[1], "JPEG")


def png_that_claims(side):
    png = image(np.zeros((1, 1)), "PNG")
    header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
    return png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]


REFUSED = [
    (b"", {}, "empty"),
    (csv(AMG[0], ".1f", ""), {}, "no separator"),
    (csv(AMG[0], ".0f", ""), {}, "no separator"),
    (FLOATS, {}, "256 raw bytes arrived; set dtype and shape"),
    (FLOATS[:-1], {"dtype": ">f4", "shape": (8, 8)}, "255 bytes arrived, but .* takes 256"),
    (b64(FLOATS), {}, 'set encoding = "base64"'),
    (b64(FLOATS), {"encoding": "base64"}, "set dtype and shape"),
    ("21.5,22", {"encoding": "base64"}, "is not base64"),
    ('{"occupancy": true, "battery": 90}', {}, "has 'occupancy', 'battery'; set field"),
    ('{"battery": 90}', {}, "set field"),
    ('{"battery": null}', {"field": "occupancy"}, "field 'occupancy' is not there"),
    ('{"s": [{"v": 1}]}', {"field": "s.1.v"}, "has 's.0.v'"),
    ('{"co2": 700}', {"columns": ("CO2", "Light")}, "column 'Light' is not there"),
    ('[{"v": 1}]', {}, "set field"),
    ('{"pixels": [[1, 2], [3', {}, "truncated"),
    ("[[1 2] [3 4]", {}, "brackets"),
    ("[[1, 2, 3], [4], [5, 6]]", {}, "differ in length"),
    ("[[1 2 3] [4]]", {}, "differ in length"),
    ('{"frames": [[1, 2], 3]}', {}, "differ in shape"),
    ('{"frames": []}', {}, "empty"),
    (str(np.zeros((40, 40))), {}, "numpy left out"),
    ("1,2\n3,4,5\n6,7,8,9", {}, "differ in length"),
    ("21,5;1.021,75", {}, "two ways"),
    ("1_000", {}, "not a number"),
    ("21,5", {"model": ()}, "takes a number, found 2 values"),
    (json.dumps(np.zeros((32, 24)).tolist()), {"shape": (24, 32)}, "found a 32x24 grid"),
    (csv(AMG[0]), {"mask": ((7, 7, 2, 2),)}, "does not fit"),
    (npy(np.zeros((24, 32, 3))), {}, "colour"),
    (npy(np.array([{"a": 1}])), {}, "holds object"),
    (npy(np.zeros((1,) * 64)), {}, "64 axes"),
    (npy(AMG[0])[:-8], {}, "cannot read the .npy"),
    (JPEG[:-60], {}, "cut short"),
    (JPEG, {"model": ()}, "an image arrived"),
    ('{"score": 1, "seq": 9223372036854775808}', {}, "seq must be"),
    ('{"score": 1, "seq": 1.5}', {}, "seq must be"),
    ('{"score": 1, "ts": 1e999}', {}, "ts must be"),
    (json.dumps({"score": 1, "ts": "x" * 65}), {}, "ts must be"),
    ('{"score": 1, "end": "soon"}', {}, "end must be"),
]


@pytest.mark.parametrize(("payload", "settings", "reason"), REFUSED, ids=[r[2] for r in REFUSED])
def test_a_refusal_says_why(payload, settings, reason):
    with pytest.raises(Refusal, match=reason):
        read(payload, **settings)


def nested(depth):
    return '{"score": 1, "x": ' + "[" * (depth - 1) + "]" * (depth - 1) + "}"


def frames_of(item, count):
    return json.dumps({"frames": [item] * count})


@pytest.mark.parametrize(
    ("make", "limit", "settings"),
    [
        (lambda size: "1".ljust(size), limits.MAX_PAYLOAD_BYTES, {}),
        (nested, limits.MAX_JSON_DEPTH, {}),
        (lambda count: "1," * count, limits.MAX_FRAME_VALUES, {}),
        (lambda count: json.dumps([1] * count), limits.MAX_FRAME_VALUES, {}),
        (lambda count: frames_of({"score": 1}, count), limits.MAX_MESSAGE_FRAMES, {}),
        (bytes, limits.MAX_MESSAGE_FRAMES, {"dtype": "uint8", "shape": ()}),
        (
            lambda count: frames_of(None, count),
            limits.MAX_MESSAGE_VALUES // 2**16,
            {"shape": (256, 256)},
        ),
    ],
)
def test_a_limit_may_be_reached_but_not_passed(make, limit, settings):
    assert len(read(make(limit), **settings).values)
    with pytest.raises(Refusal, match="the limit is") as caught:
        read(make(limit + 1), **settings)
    assert caught.value.kind == "limit"


def test_brackets_inside_strings_are_not_nesting():
    assert read(json.dumps({"score": 1, "note": '"[' * 100})).values == [1]


@pytest.mark.parametrize("side", [4097, 100_000])
def test_an_image_with_too_many_pixels_is_refused_by_its_header(side):
    with pytest.raises(Refusal, match="pixels in a"):
        read(png_that_claims(side), shape=(8, 8))


def test_the_images_of_one_message_share_the_pixel_limit():
    with pytest.raises(Refusal, match="pixels in a"):
        read(frames_of(b64(png_that_claims(4096)), 2), shape=(8, 8))


def test_an_image_is_never_shrunk_under_its_zones():
    with pytest.raises(Refusal, match="no shape"):
        read(image(np.zeros((1200, 1600)), "JPEG"), zones={"door": (0, 0, 8, 8)})


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"dtype": "flaot", "shape": (8, 8)}, "dtype must be"),
        ({"dtype": "object", "shape": (8, 8)}, "dtype must be"),
        ({"dtype": "<f4"}, "needs shape"),
        ({"dtype": "<f4", "shape": (8, 8), "field": "v"}, "needs encoding"),
        ({"shape": (8, 8, 3)}, "rows, columns"),
        ({"shape": (10_000, 10_000)}, "the limit is"),
        ({"shape": (8, 8), "mask": ((0, 0, 9, 1),)}, "does not fit"),
    ],
)
def test_bad_settings_fail_before_any_message(settings, reason):
    with pytest.raises(InputError, match=reason):
        Reader(Source(**settings))
