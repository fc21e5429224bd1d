import numpy as np
import pytest

from unflap import InputError, load_model
from unflapd.cli.options import protect

KINDS = ["html", "decisions", "published", "model", "plot"]


@pytest.mark.parametrize("kind", KINDS)
def test_no_output_replaces_a_file_of_another_kind(tmp_path, kind):
    np.savez(tmp_path / "a.npz", frames=np.zeros(3))
    (tmp_path / "b.jsonl").write_text('{"region":"hall","score":1}\n')
    (tmp_path / "c.jsonl").write_text('{"topic":"shed/motion","payload":"ON"}\n')
    (tmp_path / "d.html").write_text("<!doctype html><title>My notes</title>")
    (tmp_path / "e.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match=f"is not an earlier {kind} file"):
            protect([], **{kind: path})


def test_an_output_may_replace_its_own_kind_or_an_empty_file(tmp_path):
    load_model("score").save(tmp_path / "model.json")
    (tmp_path / "empty").touch()
    protect([], model=tmp_path / "model.json", html=tmp_path / "empty", plot=None)


def test_two_outputs_or_an_input_never_share_a_file(tmp_path):
    with pytest.raises(InputError, match="also another output"):
        protect([], html=tmp_path / "x", decisions=tmp_path / "." / "x")
    load_model("score").save(tmp_path / "in.json")
    (tmp_path / "link.json").hardlink_to(tmp_path / "in.json")
    with pytest.raises(InputError, match="also an input"):
        protect([tmp_path / "in.json"], model=tmp_path / "link.json")
