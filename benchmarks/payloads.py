"""CPU time to read one message of each payload form."""

import base64
import io
import json
import time
import timeit

import numpy as np
from PIL import Image

from unflap.arrays import Shape
from unflapd.config import Source
from unflapd.payloads import Reader

ROUNDS = 15
ROUND_SECONDS = 0.005


def forms() -> list[tuple[str, bytes, Source, Shape | None]]:
    """Each form's name, a payload, its settings, and its model's shape."""
    random = np.random.default_rng(0)
    grids = random.normal(0.3, 0.2, (64, 12, 12))
    thermal = random.normal(21, 0.3, (24, 32))
    scene = Image.fromarray(random.integers(0, 256, (60, 80, 3), np.uint8)).resize((640, 480))
    jpeg = io.BytesIO()
    scene.save(jpeg, "JPEG")
    png = io.BytesIO()
    scene.resize((32, 24)).save(png, "PNG")
    npy = io.BytesIO()
    np.save(npy, thermal)

    def as_json(document: object) -> bytes:
        return json.dumps(document).encode()

    batch = [{"pixels": grid.tolist(), "seq": seq} for seq, grid in enumerate(grids[:16])]
    raw = thermal.astype("<f4").tobytes()
    plain = Source()
    energy = {"Total": 31.2, "Today": 0.4, "Power": 412, "Factor": 0.9, "Voltage": 231}
    tasmota = {"Time": "2027-01-04T09:00:00", "ENERGY": energy}
    return [
        ("Bare number", b"0.73", plain, ()),
        ("ON or OFF", b"ON", plain, ()),
        ("JSON score with seq", b'{"score":0.73,"seq":7}', plain, ()),
        ("JSON field", b'{"occupancy":true,"battery":90}', Source(field="occupancy"), ()),
        ("Tasmota's ENERGY.Power", as_json(tasmota), Source(field="ENERGY.Power"), ()),
        ("A word, with `on`", b'{"state":"move"}', Source(field="state", on=("move",)), ()),
        ("JSON 12x12 with seq", as_json(batch[0]), plain, (12, 12)),
        ("JSON 12x12, 16 frames", as_json({"frames": batch}), plain, (12, 12)),
        ("JSON 24x32, 2 decimals", as_json({"pixels": thermal.round(2).tolist()}), plain, None),
        ("Text 8x8", ",".join(f"{x:.2f}" for x in thermal[:8, :8].flat).encode(), plain, None),
        ("numpy's print of 24x32", str(thermal.round(2)).encode(), plain, None),
        ("Raw float32 24x32", raw, Source(dtype="<f4", shape=(24, 32)), None),
        (
            "Raw float32 12x12, 64 frames",
            grids.astype("<f4").tobytes(),
            Source(dtype="<f4", shape=(12, 12)),
            (12, 12),
        ),
        (
            "Base64 float32 24x32 in a field",
            as_json({"data": base64.b64encode(raw).decode()}),
            Source(field="data", encoding="base64", dtype="<f4", shape=(24, 32)),
            None,
        ),
        (".npy 24x32", npy.getvalue(), plain, None),
        ("PNG 24x32", png.getvalue(), plain, None),
        ("JPEG 480x640, shrunk to 36x48", jpeg.getvalue(), Source(shape=(36, 48)), None),
    ]


def measure() -> list[tuple[str, float]]:
    """Each form, and its best time in µs a message."""
    results = []
    for name, payload, source, shape in forms():
        names = {"read": Reader(source, shape).read, "payload": payload}
        timer = timeit.Timer("read(payload)", timer=time.process_time, globals=names)
        estimate = max(min(timer.repeat(3, 1)), 1e-6)
        reads = max(1, round(ROUND_SECONDS / estimate))
        best_round = min(timer.repeat(ROUNDS, reads))
        results.append((name, best_round / reads * 1e6))
    return results
