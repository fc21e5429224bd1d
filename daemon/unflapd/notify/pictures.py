"""A grid's frame as a picture for people, in the colours of the page."""

import io

import numpy as np

from unflap.arrays import Box

# Each is lighter than the one before, so the map reads without colour.
_HEAT = np.array(
    [(14, 17, 40), (68, 34, 110), (160, 48, 104), (232, 98, 50), (252, 184, 74), (255, 248, 214)]
)
_GAMMA = 1.6  # keeps the background dark, so that what stands out from it shows
_SHADES = 254
# The last two places of the palette.
_MISSING = _SHADES
_OUTLINE = _SHADES + 1


def heat_map(frame: np.ndarray, box: Box | None = None, side: int = 0) -> bytes:
    """A PNG of a 2-D frame, from its least value to its greatest. Missing values are grey.

    A small frame is enlarged to about `side` pixels, and `box` is outlined.
    """
    from PIL import Image, ImageDraw

    image = Image.fromarray(_shades(frame))
    image.putpalette(_palette())
    zoom = max(1, side // max(frame.shape))
    image = image.resize((image.width * zoom, image.height * zoom), Image.Resampling.NEAREST)
    if box:
        top, left, height, width = (zoom * cells for cells in box)
        corners = (left, top, left + width - 1, top + height - 1)
        ImageDraw.Draw(image).rectangle(corners, outline=_OUTLINE, width=min(zoom, 2))
    file = io.BytesIO()
    image.save(file, "PNG", compress_level=3)
    return file.getvalue()


def _shades(frame: np.ndarray) -> np.ndarray:
    present = np.isfinite(frame)
    shades = np.full(frame.shape, _MISSING, np.uint8)
    if present.any():
        values = frame[present] / 2.0  # halved, so that their range cannot overflow
        shares = (values - values.min()) / (np.ptp(values) or 1)
        shades[present] = np.rint(shares * (_SHADES - 1))
    return shades


def _palette() -> bytes:
    places = np.linspace(0, 1, _SHADES) ** _GAMMA
    stops = np.linspace(0, 1, len(_HEAT))
    colours = np.column_stack([np.interp(places, stops, channel) for channel in _HEAT.T])
    return np.vstack([colours, (128, 128, 128), (80, 220, 255)]).astype(np.uint8).tobytes()
