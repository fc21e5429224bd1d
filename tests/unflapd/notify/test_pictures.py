import io

import numpy as np
import pytest
from PIL import Image

from unflapd.notify.pictures import heat_map


def pixels(png):
    return np.asarray(Image.open(io.BytesIO(png)).convert("RGB")).astype(int)


def test_warmer_is_lighter_and_missing_is_grey():
    (row,) = pixels(heat_map(np.array([[20, 22, 24, np.nan]], np.float32)))
    assert row[0].sum() < row[1].sum() < row[2].sum()
    assert list(row[3]) == [128, 128, 128]


def test_a_small_frame_is_enlarged_and_its_box_outlined():
    image = pixels(heat_map(np.zeros((6, 8)), box=(1, 2, 3, 4), side=80))
    assert image.shape == (60, 80, 3)
    rows, columns = np.nonzero((image != image[0, 0]).any(axis=2))
    assert (rows.min(), columns.min(), rows.max(), columns.max()) == (10, 20, 39, 59)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("values", [[np.nan, np.nan], [-1e308, 1e308], [np.inf, 1]])
def test_any_values_make_a_picture(values):
    assert pixels(heat_map(np.array([values]))).shape == (1, 2, 3)
