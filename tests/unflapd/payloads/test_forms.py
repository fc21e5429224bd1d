import io
import json

import numpy as np
import pytest
from numpy import nan
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from tests.unflapd.payloads.samples import AMG, CAMERA, FORMS, b64, csv, image, npy
from unflapd.config import Source
from unflapd.config.limits import MAX_FRAME_VALUES
from unflapd.payloads import Reader
from unflapd.payloads.messages import Mark


def read(payload, model=None, columns=None, **settings):
    payload = payload.encode() if isinstance(payload, str) else payload
    return Reader(Source(**settings), model, columns).read(payload)


def assert_reads(frames, expected):
    assert_array_equal(frames.values, np.array(expected, float), strict=True)


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize("model_has_shape", [True, False])
def test_each_form_gives_the_values_that_were_sent(name, model_has_shape):
    form = FORMS[name]
    for sent in (form.idle, form.active):
        frames = read(form.payload(sent), sent.shape if model_has_shape else None, **form.settings)
        assert frames.values.shape[1:] == sent.shape
        for values in frames.values:
            assert_allclose(values, sent, rtol=0, atol=form.tolerance)
        assert frames.on_off == (name in ("on and off", "zigbee2mqtt"))


@pytest.mark.parametrize(
    ("payload", "expected"),
    [
        (" -0.14\r\n", -0.14),
        ("\ufeff1.14", 1.14),
        ("21.5\0", 21.5),
        ('"21.5"', 21.5),
        ("+.5e1", 5),
        ("[0.5]", 0.5),
        ('{"Score": 0.5, "device": "x"}', 0.5),
        ("1 2 3", [1, 2, 3]),
        ("1;2;3", [1, 2, 3]),
        ("21,5;22,25;23", [21.5, 22.25, 23]),
        ('{"data": [1, 2, 3, ],}', [1, 2, 3]),
        ("1,2\n,\n3,4\n,", [[1, 2], [3, 4]]),
        ("1,,3,", [1, nan, 3]),
        ("1,2,3,\n4,5", [1, 2, 3, 4, 5]),
        ("1\t2\r\n3\t4\r\n\r\n", [[1, 2], [3, 4]]),
        ("1.0,2,3;4,5,6", [[1, 2, 3], [4, 5, 6]]),
        ("  1,  nan,\n  3,    4", [[1, nan], [3, 4]]),
        ("[[1. nan]\n [inf 4.]]", [[1, nan], [nan, 4]]),
        ('{"pixels": [[1, null], [NaN, -Infinity]]}', [[1, nan], [nan, nan]]),
        ('{"pixels": [["1", ""], [1e999, 4]]}', [[1, nan], [nan, 4]]),
        ('{"values": [1, 2, 3, 4, 5, 6, 7, 8, 9]}', range(1, 10)),
    ],
)
def test_other_spellings(payload, expected):
    assert_reads(read(payload), [expected])


@pytest.mark.parametrize("payload", ["ON", "on", "true", "True", '"ON"', '{"score": true}'])
def test_switches_are_known_as_such(payload):
    frames = read(payload, ())
    assert frames.on_off
    assert_reads(frames, [1])


@pytest.mark.parametrize("model", [None, (), (24, 32)])
@pytest.mark.parametrize(
    ("payload", "field"),
    [
        *((word, None) for word in ("nan", "-nan", "None", "null", "inf", "unavailable", "[]")),
        ('{"v":nan}', None),
        ('{"v":nan}', "v"),
        ("nan", "v"),
        ('{"t":"81234","s":[{"r":"24","c":"32","v":""}]}', "s.0.v"),
    ],
)
def test_a_failed_read_is_a_missing_observation(payload, field, model):
    assert_reads(read(payload, model, field=field), np.full((1, *(model or ())), nan))


def test_nan_inside_a_string_stays_text():
    frames = read(r'{"score": nan, "ts": "None \" nan"}')
    assert frames.marks == [Mark(ts='None " nan')]


def test_field_finds_keys_with_dots_and_in_any_case():
    assert_reads(read('{"PMS5003": {"PM2": 1, "PM2.5": 7}}', field="pms5003.pm2.5"), [7])
    assert_reads(read('{"V": 1, "v": 2}', field="v"), [2])


def test_columns_are_picked_by_name():
    columns = ("CO2", "Light")
    assert_reads(read('{"light": 3, "x": "y", "co2": "700"}', (2,), columns), [[700, 3]])
    assert_reads(read('{"a": {"light": null, "co2": 7}}', (2,), columns, field="a"), [[7, nan]])
    assert_reads(read('{"values": [700, 3]}', (2,), columns), [[700, 3]])


def test_a_flat_list_takes_the_shape_that_is_set_then_the_models():
    payload = csv(range(16))
    assert read(payload, (2, 8)).values.shape == (1, 2, 8)
    assert read(payload, (2, 8), shape=(8, 2)).values.shape == (1, 8, 2)


def test_marks():
    assert read('{"score": 1}').marks is None
    assert read('{"score": 1, "seq": 7, "ts": 2.5, "end": true}').marks == [Mark(7, 2.5, True)]
    assert read('{"score": 1, "seq": "7", "ts": "noon"}').marks == [Mark(7, "noon")]


def test_a_device_may_use_a_marks_name_for_something_else():
    assert read('{"v": 1, "seq": 3, "end": "22:00"}', field="v").marks == [Mark(seq=3)]


def test_several_frames_keep_their_own_marks_and_end_once():
    items = [{"pixels": [[1, 2], [3, 4]], "seq": 1}, None, [[5, 6], [7, 8]]]
    frames = read(json.dumps({"frames": items, "seq": 9, "ts": 5, "end": True}))
    assert_reads(frames, [[[1, 2], [3, 4]], [[nan, nan], [nan, nan]], [[5, 6], [7, 8]]])
    assert frames.marks == [Mark(1, 5), Mark(None, 5), Mark(None, 5, True)]


def test_a_stack_of_grids_is_several_frames():
    assert_reads(read(npy(np.asfortranarray(AMG))), AMG)
    assert_reads(read(json.dumps(np.array(AMG).tolist())), AMG)


def test_raw_floats_are_not_copied():
    payload = np.float32(AMG).tobytes()
    values = read(payload, dtype="float32", shape=(8, 8)).values
    assert values.shape == (2, 8, 8)
    assert np.shares_memory(values, np.frombuffer(payload, np.uint8))


def test_raw_bytes_are_raw_even_if_they_start_like_an_image():
    assert_reads(read(b"\xff\xd8\xff\x00", dtype="uint8", shape=(2, 2)), [[[255, 216], [255, 0]]])


def test_valid_range_and_mask_make_values_missing():
    settings = {"valid_range": (2, 6), "mask": ((0, 2, 2, 1),)}
    expected = [[[nan, 2, nan], [6, nan, nan]]]
    assert_reads(read("[[1, 2, 3], [6, 85, 4]]", (2, 3), **settings), expected)

    held = np.array([[1.0, 2, 3, 6, 85, 4]])
    assert_array_equal(Reader(Source(**settings), (2, 3)).shaped(held), expected)
    assert not np.isnan(held).any()


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_an_image_is_shrunk_by_averaging(kind):
    large = np.kron(CAMERA[1], np.ones((10, 10)))
    frames = read(image(large, kind), shape=(12, 16))
    assert_allclose(frames.values[0], CAMERA[1].reshape(12, 4, 16, 4).mean((1, 3)), atol=2)


def test_a_large_image_needs_no_settings():
    values = read(image(np.full((1200, 1600), 70), "JPEG")).values
    assert values.shape == (1, 600, 800)
    assert values.size <= MAX_FRAME_VALUES
    assert_allclose(values, 70, atol=1)


def test_a_16_bit_png_keeps_its_depth():
    file = io.BytesIO()
    Image.fromarray(np.uint16([[29500, 30100], [1, 65535]])).save(file, "PNG")
    assert read(file.getvalue()).values.tolist() == [[[29500, 30100], [1, 65535]]]


def test_a_base64_image_needs_no_settings_and_may_be_wrapped():
    text = b64(image(CAMERA[0], "PNG", mode="L"))
    assert_array_equal(read(text[:76] + "\r\n" + text[76:].rstrip("=")).values[0], CAMERA[0])
