import pytest
from PIL import Image

from tests.unflapd.recordings.reading import read
from unflap import InputError


@pytest.fixture
def folder(tmp_path):
    for number in (1, 2, 10):
        Image.new("L", (6, 4), number).save(tmp_path / f"shot{number}.PNG")
    return tmp_path


def test_images_come_in_the_order_that_people_count(folder):
    got = read(folder)
    assert got.values.shape == (3, 4, 6)
    assert got.values[:, 0, 0].tolist() == [1, 2, 10]
    assert got.labels == []


@pytest.mark.parametrize(
    "truth",
    [
        "shot10.PNG:1\nshot1.PNG:cat\n",
        "\ufeffname;label\r\nSHOT1.png; cat;\r\n\r\nshots\\shot10.png;ON;",
        '"shot1","cat"\n"shot10","1"\n',
    ],
)
def test_labels_follow_the_names_in_the_truth_file(folder, truth):
    (folder / "truth.dsv").write_bytes(truth.encode())
    got = read(folder)
    assert got.labels == ["cat", None, "active"]
    assert "images with no label: 1" in got.notes


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("truth.dsv", "other.png:A\n", "names none of the images"),
        ("truth.dsv", "shot1.PNG:A\nshot1.PNG:B\n", "line 2: shot1.PNG already has another label"),
        ("shot3.png", "", "shot3.png: .*empty"),
    ],
)
def test_a_fault_names_its_file(folder, name, content, cause):
    (folder / name).write_text(content)
    with pytest.raises(InputError, match=cause):
        read(folder)


def test_images_of_different_sizes_need_a_shape(folder):
    Image.new("L", (12, 8)).save(folder / "shot3.jpg")
    with pytest.raises(InputError, match=r"shot3\.jpg: found a 8x12 grid after a 4x6 grid"):
        read(folder)
    assert read(folder, shape=(2, 3)).values.shape == (4, 2, 3)
