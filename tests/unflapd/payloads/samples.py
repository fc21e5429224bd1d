"""Every payload form, as a function from a reading to the bytes that a device would send."""

import base64
import io
import json
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from PIL import Image


@dataclass
class Form:
    write: Callable
    idle: np.ndarray
    active: np.ndarray
    settings: dict = field(default_factory=dict)
    tolerance: float = 0.0

    def payload(self, reading):
        written = self.write(reading)
        return written if isinstance(written, bytes) else written.encode()

    def stream(self, states):
        """A payload for each of a series of booleans. Grids get a sensor's noise."""
        random = np.random.default_rng(2)
        step = np.ptp(self.idle) / 2
        return [
            self.payload(
                (self.active if state else self.idle)
                + step * random.integers(-1, 2, self.idle.shape)
            )
            for state in states
        ]


def scene(shape, level, lift, step):
    """An empty room in steps of `step`, and the same with someone in it."""
    idle = level + step * np.random.default_rng(1).integers(-1, 2, shape)
    active = idle.copy()
    rows, columns = shape
    active[rows // 4 : rows * 5 // 8, columns // 4 : columns * 5 // 8] += lift
    return idle, active


def csv(values, spec=".2f", separator=","):
    return separator.join(f"{value:{spec}}" for value in np.ravel(values))


def b64(data):
    return base64.b64encode(data).decode()


def image(values, kind, mode="RGB", **options):
    file = io.BytesIO()
    Image.fromarray(np.uint8(values)).convert(mode).save(file, kind, **options)
    return file.getvalue()


def npy(values):
    file = io.BytesIO()
    np.save(file, values)
    return file.getvalue()


def compact(**document):
    return json.dumps(document, separators=(",", ":"))


def tasmota(temperature):
    return compact(Time="1970-01-01T00:02:11", **{"SHT3X-0x45": {"Temperature": temperature}})


AMG = scene((8, 8), 21.25, 5, 0.25)
AMG_BYTES = scene((8, 8), 85.0, 20, 1)
MLX = scene((24, 32), 21.25, 5, 0.25)
TOF = scene((8, 8), 2400.0, -1500, 5)
CAMERA = scene((48, 64), 90.0, 100, 1)
COVERAGE = scene((12, 12), 0.125, 0.875, 0.0625)
SCORE = np.array(0.125), np.array(0.875)
SWITCH = np.array(0.0), np.array(1.0)
WARMTH = np.array(21.5), np.array(35.0)

AS_BYTES = {"encoding": "base64", "dtype": "uint8", "shape": (8, 8)}
AS_FLOATS = {"dtype": "<f4", "shape": (24, 32)}
TASMOTA = {"field": "SHT3X-0x45.Temperature"}

FORMS = {
    "json frame": Form(lambda v: compact(pixels=v.tolist(), ts=1.5), *COVERAGE),
    "json frames": Form(lambda v: compact(frames=[{"pixels": v.tolist()}] * 2), *COVERAGE),
    "json score": Form(lambda v: compact(score=float(v)), *SCORE),
    "amg csv": Form(csv, *AMG),
    "amg flat list": Form(lambda v: f"[{csv(v)}]", *AMG),
    "amg flat list, trailing comma": Form(lambda v: f"[{csv(v)},]", *AMG),
    "amg rows": Form(lambda v: json.dumps(v.tolist()), *AMG),
    "amg list in data": Form(lambda v: compact(data=v.ravel().tolist()), *AMG),
    "amg csv in data": Form(lambda v: compact(data=csv(v)), *AMG),
    "amg base64": Form(lambda v: b64(np.uint8(v).tobytes()), *AMG_BYTES, AS_BYTES),
    "amg base64 in a field": Form(
        lambda v: compact(id=3, grid=b64(np.uint8(v).tobytes())),
        *AMG_BYTES,
        AS_BYTES | {"field": "grid"},
    ),
    "amg big-endian floats": Form(
        lambda v: v.astype(">f4").tobytes(), *AMG, {"dtype": ">f4", "shape": (8, 8)}
    ),
    "mlx floats": Form(lambda v: v.astype("<f4").tobytes(), *MLX, AS_FLOATS),
    "mlx floats, two frames": Form(lambda v: v.astype("<f4").tobytes() * 2, *MLX, AS_FLOATS),
    "mlx base64 in a field": Form(
        lambda v: compact(image=b64(v.astype("<f4").tobytes())),
        *MLX,
        AS_FLOATS | {"field": "image", "encoding": "base64"},
    ),
    "mlx printed by numpy": Form(str, *MLX),
    "mlx printed flat by numpy": Form(lambda v: str(v.ravel()), *MLX),
    "mlx csv deep in json": Form(
        lambda v: compact(t="81234", s=[{"r": "24", "c": "32", "v": csv(v)}]),
        *MLX,
        {"field": "s.0.v"},
    ),
    "npy": Form(npy, *MLX),
    "tof padded csv": Form(lambda v: ",\n".join(csv(row, "5.0f") for row in v), *TOF),
    "jpeg": Form(lambda v: image(v, "JPEG", quality=95), *CAMERA, tolerance=10),
    "jpeg data url": Form(
        lambda v: "data:image/jpeg;base64," + b64(image(v, "JPEG", quality=95)),
        *CAMERA,
        tolerance=10,
    ),
    "png": Form(lambda v: image(v, "PNG"), *CAMERA),
    "bare number": Form(str, *SCORE),
    "on and off": Form(lambda v: "ON" if v else "OFF", *SWITCH),
    "count": Form(lambda v: str(int(v)), np.array(0.0), np.array(2.0)),
    "tasmota": Form(lambda v: tasmota(float(v)), *WARMTH, TASMOTA),
    "tasmota, numbers as strings": Form(lambda v: tasmota(str(v)), *WARMTH, TASMOTA),
    "zigbee2mqtt": Form(
        lambda v: compact(battery=90, occupancy=bool(v)), *SWITCH, {"field": "occupancy"}
    ),
}
