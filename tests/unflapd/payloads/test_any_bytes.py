import json
import os
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.unflapd.payloads.samples import FORMS, npy
from unflapd.config import Source
from unflapd.payloads import Reader
from unflapd.payloads.messages import Refusal

pytestmark = pytest.mark.filterwarnings("error")

FUZZ_ROUNDS = int(os.environ.get("UNFLAP_FUZZ_ROUNDS", "150"))
READERS = [
    Reader(Source()),
    Reader(Source(), ()),
    Reader(Source(valid_range=(-1e300, 1), mask=((0, 0, 1, 1),)), (2, 2)),
    Reader(Source(field="score.0")),
    Reader(Source(time_field="a")),
    Reader(Source(encoding="base64")),
    Reader(Source(dtype="<f4", shape=(), valid_range=(0, 1e300))),
    Reader(Source(dtype=">f2", shape=(1, 2))),
    Reader(Source(), (2,), ("a", "score")),
    Reader(Source(select="max(a[?score > `0`].score) || a[0] < score")),
    Reader(Source(on=("a", "0"))),
    Reader(Source(model="classes", labels=("a", "1"))),
]
FIELD_READERS = [
    Reader(Source(field="a"), ()),
    Reader(Source(field="a", valid_range=(0, 1))),
    Reader(Source(field="a.score"), (1,)),
    Reader(Source(field="a", unit="W")),
    Reader(Source(field="a", on=("on", "1"))),
    Reader(Source(field="a", model="classes", labels=("on", "0"))),
]

numbers = st.floats() | st.integers() | st.integers(-(2**1100), 2**1100)
keys = st.sampled_from(["pixels", "score", "values", "data", "frames", "seq", "ts", "end", "a"])
documents = st.recursive(
    numbers | st.none() | st.booleans() | st.text(max_size=5) | st.text("019.,;[] \nna-"),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(keys, inner, max_size=4),
    max_leaves=12,
)
rows = st.lists(st.floats(-9, 9) | st.integers(), max_size=3)
plain_frames = st.fixed_dictionaries(
    {},
    optional={
        "pixels": rows | st.lists(rows, max_size=3),
        "score": numbers,
        "seq": st.integers() | st.none(),
        "ts": numbers | st.text(),
        "end": st.booleans(),
    },
)


def outcome(read, payload):
    """What a payload gives, checked against all that the engine relies on. None if refused."""
    try:
        frames = read(payload)
    except Refusal as refusal:
        assert refusal.kind.isalpha()
        assert str(refusal).isprintable()
        assert len(str(refusal)) < 3000
        return None
    values, marks = frames.values, frames.marks
    assert values.dtype in (np.float32, np.float64)
    assert values.size
    assert values.flags.c_contiguous
    assert values.flags.aligned
    assert 1 <= values.ndim <= 3
    assert not np.isinf(values).any()
    assert marks is None or len(marks) == len(values)
    said = json.dumps([(mark.seq, mark.ts, mark.end) for mark in marks or []], allow_nan=False)
    return values.shape, (values.astype(float) + 0.0).tobytes(), said, frames.on_off


@settings(max_examples=200)
@given(st.binary() | st.text().map(str.encode) | documents.map(lambda d: json.dumps(d).encode()))
def test_any_bytes_give_frames_or_a_refusal(payload):
    for reader in READERS:
        outcome(reader.read, payload)


@settings(max_examples=200)
@given(plain_frames | rows | numbers | st.lists(plain_frames).map(lambda f: {"frames": f}))
def test_frames_as_the_manual_has_them_give_frames_or_a_refusal(document):
    for reader in READERS[:3]:
        outcome(reader.read, json.dumps(document).encode())


@given(st.lists(st.lists(st.floats(-9, 9) | st.integers(-9, 9), max_size=3), max_size=3))
def test_a_grid_reads_the_same_with_its_numbers_in_quotes(grid):
    quoted = [list(map(str, row)) for row in grid]
    for reader in READERS[:3]:
        assert outcome(reader.from_document, grid) == outcome(reader.from_document, quoted)


@given(st.text('[]{}"\\a', min_size=40))
def test_brackets_in_a_string_are_no_nesting(note):
    payload = json.dumps({"note": note, "more": "[" * 40, "score": 3}).encode()
    assert READERS[0].read(payload).values.tolist() == [3]


scalars = numbers | st.booleans() | st.none() | st.sampled_from(["ON", "0", "x", "", "1,2", "2kW"])
marks = {"seq": scalars, "ts": scalars, "end": scalars, "other": documents}


@given(st.fixed_dictionaries({"a": scalars | st.dictionaries(keys, scalars)}, optional=marks))
def test_any_value_in_a_field_gives_frames_or_a_refusal(document):
    for reader in FIELD_READERS:
        outcome(reader.read, json.dumps(document).encode())


@given(
    st.lists(st.integers(0, 5), max_size=4) | st.lists(st.just(1), max_size=64),
    st.sampled_from(["f2", "f4", "f8", "i2", "u1", "i8", "b1"]),
    st.sampled_from("<>"),
    st.sampled_from("CF"),
)
def test_an_array_reads_the_same_in_any_order_of_axes_and_bytes(shape, kind, byte_order, order):
    plain = np.arange(np.prod(shape)).reshape(shape).astype(kind)
    sent = np.array(plain, byte_order + kind, order=order)
    for reader in READERS[:3]:
        assert outcome(reader.read, npy(sent)) == outcome(reader.read, npy(plain))


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=2, max_size=2))
def test_values_equal_pythons_to_the_last_bit(row):
    for spec in ("", ".17g", ".25e", ".3e"):
        cells = [f"{value:{spec}}" for value in row]
        expected = np.array([float(cell) for cell in cells])
        expected[np.isinf(expected)] = np.nan
        line = ",".join(cells)
        for payload in (line, f"[{line}]", f'{{"values": [{line}]}}'):
            np.testing.assert_array_equal(READERS[0].read(payload.encode()).values[0], expected)


@pytest.mark.parametrize("name", FORMS)
def test_damaged_payloads_give_frames_or_a_refusal(name):
    form = FORMS[name]
    readers = READERS[0], Reader(Source(**form.settings), form.idle.shape)
    whole = form.payload(form.active)
    dice = random.Random(name)
    for _ in range(FUZZ_ROUNDS):
        payload = bytearray(whole)
        for _ in range(dice.randint(1, 4)):
            at = dice.randint(0, min(len(payload), dice.choice([20, 200, 10_000])))
            new = dice.choice([dice.randbytes(1), b"", *(bytes([c]) for c in b'[]{}",.;9e-_\\ ')])
            payload[at : at + dice.choice([0, 1, 1, 1, 8, 10_000])] = new
        for reader in readers:
            outcome(reader.read, bytes(payload))
