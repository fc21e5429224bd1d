import numpy as np
import pytest

from tests.unflapd.entry_point import unflap
from unflap import InputError, load_model
from unflapd.cli.options import protect

KINDS = ["html", "decisions", "published", "model", "plot"]


@pytest.mark.parametrize("kind", KINDS)
def test_no_output_replaces_a_recording(tmp_path, kind):
    np.savez(tmp_path / "a.npz", frames=np.zeros(3))
    (tmp_path / "b.json").write_text('{"region":"hall","score":1}\n')
    (tmp_path / "c.jsonl").write_text('{"topic":"shed/state","payload":"ON"}\n')
    (tmp_path / "d").write_text("time,watts\n0,5\n")
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match="may be a recording"):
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


@pytest.mark.parametrize(
    "command",
    [
        "replay --html out.html",
        "replay --decisions out.jsonl",
        "replay --published out.jsonl",
        "train --scorer linear --out out.json",
        *(
            pytest.param(f"tune --plot out.{kind}", marks=pytest.mark.slow)
            for kind in ("png", "svg", "pdf")
        ),
    ],
)
def test_a_command_may_be_run_again_over_its_own_output(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    if "--plot" in command:
        pytest.importorskip("matplotlib")
    assert [unflap(command).status for _ in range(2)] == [0, 0]


def test_a_pattern_after_an_option_does_not_cost_the_first_recording(tmp_path):
    files = [tmp_path / name for name in ("a.npz", "b.npz")]
    for path in files:
        np.savez(path, frames=np.zeros(3))
    assert unflap("replay --model score --html", *files).status == 2
    assert np.load(files[0])["frames"].shape == (3,)
