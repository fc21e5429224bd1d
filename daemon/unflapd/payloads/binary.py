"""Bytes that are not text: images, `.npy` files and raw numbers."""

import binascii
import io
import math
import warnings
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from unflap import InputError
from unflap.arrays import Shape, describe_shape
from unflapd.config.limits import MAX_FRAME_VALUES
from unflapd.payloads.messages import Refusal
from unflapd.payloads.refusals import check_limit, quote

JPEG = b"\xff\xd8\xff"
PNG = b"\x89PNG\r\n\x1a\n"
NPY = npy.MAGIC_PREFIX
SIGNATURES = (JPEG, PNG, NPY)
BASE64_SIGNATURES = ("data:", "/9j/", "iVBORw0KGgo")  # a data URL, JPEG and PNG
_MAX_AXES = 8  # some may have length 1, as a network's output has


def parse_dtype(name: str) -> np.dtype[Any]:
    try:
        dtype = np.dtype(name)
    except (TypeError, ValueError, SyntaxError):
        dtype = None
    if dtype is None or not _is_number(dtype):
        raise InputError(
            f'dtype must be a numpy number type such as "uint8", "<i2" or ">f4", found {name!r}'
        )
    return dtype


def from_base64(text: str) -> bytes:
    """The bytes of base64 text or of a data URL."""
    encoded = text.partition(",")[2] if text.startswith("data:") else text
    encoded = "".join(encoded.split()).rstrip("=")
    try:
        return binascii.a2b_base64(encoded + "=" * (-len(encoded) % 4), strict_mode=True)
    except ValueError:
        raise Refusal("encoding", f"{quote(text)} is not base64; check encoding") from None


def read_raw(data: bytes, dtype: np.dtype[Any], shape: Shape) -> NDArray[Any]:
    """Frames (N, *shape) that share the memory of `data`."""
    size = dtype.itemsize * math.prod(shape)
    count, rest = divmod(len(data), size)
    if rest or not count:
        raise Refusal(
            "bytes",
            f"{len(data):,} bytes arrived, but {describe_shape(shape)} of {dtype.name} takes "
            f"{size:,}; check dtype and shape",
        )
    return np.ndarray((count, *shape), dtype, data)


def read_npy(data: bytes) -> NDArray[Any]:
    # Not np.load, which allocates whatever the header claims before it reads.
    file = io.BytesIO(data)
    try:
        with warnings.catch_warnings(action="ignore"):
            first = npy.read_magic(file) == (1, 0)
            read_header = npy.read_array_header_1_0 if first else npy.read_array_header_2_0
            shape, fortran, dtype = read_header(file)
        if not (_is_number(dtype) or dtype.kind == "b"):
            raise ValueError(f"it holds {dtype.name}, not numbers")
        if len(shape) > _MAX_AXES:
            raise ValueError(f"it has {len(shape)} axes, not 2 or 3")
        values = np.frombuffer(data, dtype, offset=file.tell())
        return values.reshape(shape, order="F" if fortran else "C")
    except Exception as error:  # the header is Python source, and its parser raises many kinds
        raise Refusal("bytes", f"cannot read the .npy array: {quote(error)}") from None


def read_image(data: bytes, shape: Shape | None, max_pixels: int, shrink: bool) -> NDArray[Any]:
    """A grey image, resized to `shape`. With `shrink`, one too large for a frame is made to fit."""
    from PIL import Image, JpegImagePlugin, PngImagePlugin

    jpeg = data.startswith(JPEG)
    plugin = JpegImagePlugin.JpegImageFile if jpeg else PngImagePlugin.PngImageFile
    try:
        # Pillow warns of odd metadata, which a camera would repeat with every frame.
        with warnings.catch_warnings(action="ignore"), plugin(io.BytesIO(data)) as image:
            width, height = image.size
            check_limit(width * height, max_pixels, f"pixels in a {height}x{width} image")
            if shape is None:
                step = math.ceil(math.sqrt(width * height / MAX_FRAME_VALUES)) if shrink else 1
                shape = (max(height // step, 1), max(width // step, 1))
                check_limit(math.prod(shape), MAX_FRAME_VALUES, "values in an image with no shape")
            size = (shape[1], shape[0])
            drafted = image.draft("L", size)  # JPEG: decode at down to an eighth, without colour
            grey = image if image.mode in ("L", "I;16") else image.convert("L")
            box = drafted[1] if drafted else None
            return np.asarray(grey.convert("F").resize(size, Image.Resampling.BOX, box))
    except Refusal:
        raise
    except Exception as error:  # Pillow raises many kinds for a damaged file
        name = "JPEG" if jpeg else "PNG"
        raise Refusal("image", f"the {name} is damaged or cut short: {quote(error)}") from None


def _is_number(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "fiu" and dtype.itemsize <= 8
