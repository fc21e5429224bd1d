"""Bytes that are not text: images, `.npy` files and raw numbers."""

import binascii
import io
import math
import warnings
from typing import IO, TYPE_CHECKING, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from unflap import InputError
from unflap.arrays import Shape, describe_shape
from unflapd.config.limits import MAX_FRAME_VALUES
from unflapd.payloads.messages import Refusal
from unflapd.payloads.refusals import check_limit, quote

if TYPE_CHECKING:
    from PIL.Image import Image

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


def read_npy_header(file: IO[bytes]) -> tuple[Shape, bool, np.dtype[Any]]:
    """The array's shape, whether it is in Fortran order, and its type."""
    if npy.read_magic(file) == (1, 0):
        return npy.read_array_header_1_0(file)
    return npy.read_array_header_2_0(file)


def read_npy(data: bytes) -> NDArray[Any]:
    # Not np.load, which allocates whatever the header claims before it reads.
    file = io.BytesIO(data)
    try:
        with warnings.catch_warnings(action="ignore"):
            shape, fortran_order, dtype = read_npy_header(file)
        if not (_is_number(dtype) or dtype.kind == "b"):
            raise ValueError(f"it holds {dtype.name}, not numbers")
        if len(shape) > _MAX_AXES:
            raise ValueError(f"it has {len(shape)} axes, not 2 or 3")
        values = np.frombuffer(data, dtype, offset=file.tell())
        if fortran_order:
            return values.reshape(shape, order="F")
        return values.reshape(shape)
    except Exception as error:  # the header is Python source, and its parser raises many kinds
        raise Refusal("bytes", f"cannot read the .npy array: {quote(error)}") from None


def read_image(data: bytes, shape: Shape | None, max_pixels: int, shrink: bool) -> NDArray[Any]:
    """A grey image, resized to `shape`. With `shrink`, one too large for a frame is made to fit."""
    from PIL.JpegImagePlugin import JpegImageFile
    from PIL.PngImagePlugin import PngImageFile

    image_file: type[JpegImageFile | PngImageFile] = PngImageFile
    if data.startswith(JPEG):
        image_file = JpegImageFile
    try:
        # Pillow warns of odd metadata, which a camera would repeat with every frame.
        with warnings.catch_warnings(action="ignore"), image_file(io.BytesIO(data)) as image:
            width, height = image.size
            check_limit(width * height, max_pixels, f"pixels in a {height}x{width} image")
            if shape is None:
                shape = _frame_shape(height, width, shrink)
            return _grey_pixels(image, shape)
    except Refusal:
        raise
    except Exception as error:  # Pillow raises many kinds for a damaged file
        cause = f"the {image_file.format} is damaged or cut short: {quote(error)}"
        raise Refusal("image", cause) from None


def _frame_shape(height: int, width: int, shrink: bool) -> Shape:
    if shrink:
        factor = math.ceil(math.sqrt(width * height / MAX_FRAME_VALUES))
        height = max(height // factor, 1)
        width = max(width // factor, 1)
    check_limit(height * width, MAX_FRAME_VALUES, "values in an image with no shape")
    return (height, width)


def _grey_pixels(image: "Image", shape: Shape) -> NDArray[Any]:
    from PIL.Image import Resampling

    height, width = shape
    box = None
    # A JPEG can be decoded at down to an eighth of its size, and without its colours.
    draft = image.draft("L", (width, height))
    if draft:
        _, box = draft
    if image.mode not in ("L", "I;16"):
        image = image.convert("L")
    return np.asarray(image.convert("F").resize((width, height), Resampling.BOX, box))


def _is_number(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "fiu" and dtype.itemsize <= 8
