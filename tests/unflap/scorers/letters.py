"""23 letters from a built-in font, drawn small, a little out of place, and speckled."""

import functools

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from unflap import Example

LETTERS = tuple("ABCDEFGHIJKLMNOPRSTUVYZ")


@functools.cache
def clean(letter, right=0, down=0):
    image = Image.new("L", (40, 40), 255)
    place = (20 + right, 20 + down)
    font = ImageFont.load_default(36)
    ImageDraw.Draw(image).text(place, letter, 0, font, anchor="mm", stroke_width=1)
    return np.asarray(image.resize((10, 10), Image.Resampling.BOX), np.float64)


def drawn(labels, seed=0, noise=0):
    rng = np.random.default_rng(seed)
    frames = np.array([clean(LETTERS[label], *rng.integers(-1, 2, 2)) for label in labels])
    frames = (frames + rng.normal(0, noise, frames.shape)).round().clip(0, 255)
    return Example("letters", frames, np.array(labels))
