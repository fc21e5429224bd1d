import json
import signal
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.live import until
from tests.unflap.scorers.letters import LETTERS, drawn
from tests.unflapd.entry_point import unflap
from unflap import coverage, load_model


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_sequences(name, numbers, **changes):
    examples = coverage.sequences(numbers)
    arrays = {key: [getattr(one, key) for one in examples] for key in ("frames", "labels")}
    np.savez(name, **arrays | changes)


def save_rooms(name, columns=("co2", "light")):
    truth = np.arange(400) // 20 % 2
    values = (400, 0) + (truth[:, None] + np.random.default_rng(0).normal(0, 0.3, (400, 2))) * 300
    table = np.column_stack([values, truth])
    np.savetxt(name, table, "%d", ",", header=",".join([*columns, "busy"]), comments="")


def test_without_a_recording_linear_gives_the_coverage_model():
    assert unflap("train --scorer linear --out m.json").status == 0
    trained, shipped = (load_model(name) for name in ("m.json", "coverage"))
    assert (trained.penalty, trained.lag) == (shipped.penalty, shipped.lag)
    assert trained.scorer.weights == pytest.approx(shipped.scorer.weights)


def test_a_trained_places_model_replays_the_test_sequences_as_offline_does():
    trained = unflap("train --scorer places --out m.json --json").json()
    assert trained["held_out"]["online"]["accuracy"] > 0.95
    replayed = unflap("replay --model m.json --json").json()
    assert replayed["mismatches"] == 0
    assert replayed["online"]["accuracy"] >= 0.975


def test_npz_and_json_lines_give_the_same_model():
    save_sequences("frames.npz", range(8))
    lines = (
        json.dumps({"region": one.name, "pixels": frame.tolist(), "label": int(label)})
        for one in coverage.sequences(range(8))
        for frame, label in zip(one.frames, one.labels, strict=True)
    )
    Path("frames.jsonl").write_text("\n".join(lines))
    unflap("train frames.npz --scorer places --out a.json")
    unflap("train frames.jsonl --scorer places --out b.json")
    assert load_model("a.json").to_json() == load_model("b.json").to_json()


def test_a_folder_of_images_trains_bayes_with_the_given_options():
    letters = drawn(np.repeat(np.arange(23), 12))
    Path("letters").mkdir()
    for number, frame in enumerate(letters.frames):
        Image.fromarray(frame.astype(np.uint8)).save(f"letters/{number:03}.png")
    truth = (f"{number:03}.png:{LETTERS[label]}" for number, label in enumerate(letters.labels))
    Path("letters/truth.dsv").write_text("\n".join(truth))
    options = "--levels 2 --epsilon 0.01 --penalty 3 --lag 5"
    report = unflap(f"train letters --scorer bayes --out m.json --json {options}").json()
    assert (report["table_entries"], report["labels"]) == (4_600, list(LETTERS))
    assert report["held_out"]["independent"]["accuracy"] > 0.9
    model = load_model("m.json")
    assert (model.scorer.epsilon, model.penalty, model.lag) == (0.01, 3, 5)


def test_a_table_trains_a_model_that_remembers_its_columns():
    save_rooms("room.csv", ("[red]co2", "light"))
    ran = unflap("train room.csv --label busy --scorer linear --out m.json")
    assert "[red]co2, light" in ran.out
    assert "Held out, in 5 folds (5 contiguous blocks)" in ran.out
    assert load_model("m.json").scorer.columns == ("[red]co2", "light")


def test_a_model_no_better_than_the_commonest_label_is_called_out():
    save_sequences("noise.npz", range(20), frames=np.random.default_rng(0).random((20, 12, 6, 6)))
    assert "has not learned enough" in unflap("train noise.npz --scorer bayes --out m.json").out
    assert "has not learned enough" not in unflap("train --scorer places --out m.json").out


def test_too_little_data_to_hold_any_out_still_gives_a_model():
    np.savez("tiny.npz", frames=[[0.0, 1], [0.1, 1], [5, 2]], labels=[0, 0, 1])
    ran = unflap("train tiny.npz --scorer linear --out m.json --json")
    assert ran.json()["held_out"] is None
    assert "Too little data" in ran.err
    assert load_model("m.json").scorer.shape == (2,)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("idle.npz --scorer places --out m.json", "labelled 'active'"),
        ("unlabelled.npz --scorer bayes --out m.json", "needs labelled frames"),
        ("--scorer forest --out m.json", "one of linear, bayes, places"),
        ("--scorer presence --out m.json", "needs no training"),
        ("--scorer bayes --levels 300 --out m.json", "levels must be from 2 to 256"),
        ("--scorer linear --epsilon 0.1 --out m.json", "`epsilon` does not apply"),
        ("--scorer linear --penalty -1 --out m.json", "penalty must be"),
        ("--scorer linear --penalty inf --out m.json", "penalty must be"),
        ("--scorer linear --out nowhere/m.json", "no folder nowhere"),
        ("idle.npz --scorer linear --out idle.npz", "also an input"),
    ],
)
def test_what_cannot_be_trained_is_refused_and_nothing_is_written(arguments, cause):
    save_sequences("idle.npz", range(3), labels=np.zeros((3, 12), int))
    np.savez("unlabelled.npz", frames=coverage.sequence(0).frames)
    ran = unflap(f"train {arguments}")
    assert (ran.status, ran.out) == (2, "")
    assert cause in ran.err
    assert not Path("m.json").exists()


async def test_places_alerts_live_with_a_box_across_a_crash(broker, daemons, peers, tmp_path):
    unflap("train --scorer places --out m.json")
    number = next(n for n in coverage.TEST if min(coverage.box(n)[2:]) > 2)
    example = coverage.sequence(number)
    frames = [{"pixels": frame.tolist(), "seq": seq} for seq, frame in enumerate(example.frames)]
    onset, peer = int(example.labels.argmax()), await peers(broker.port)
    daemon = await daemons(broker.url, f'[[source]]\nmodel = "{tmp_path / "m.json"}"').start()
    peer.send("hall", *frames[: onset + 2])
    await peer.expect("unflap/hall/alert")
    daemon.stop(signal.SIGKILL)
    await daemon.start()
    peer.send("hall", *frames[onset + 2 : -1], frames[-1] | {"end": True})
    alerts = peer.seen["unflap/hall/alert"]
    await until(lambda: alerts[-1]["state"] == "idle", "the clearing")
    first, last = {alert["id"]: alert for alert in alerts}.values()
    assert (first["state"], first["frame"]) == ("active", onset)
    assert first["box"] == list(coverage.box(number))
    assert (last["frame"], last["episode"]) == (onset + example.labels.sum(), first["episode"])


async def test_a_vector_model_picks_its_columns_out_of_live_json(broker, daemons, peers, tmp_path):
    save_rooms("room.csv")
    unflap("train room.csv --label busy --scorer linear --out m.json")
    peer = await peers(broker.port)
    await daemons(broker.url, f'[[source]]\nmodel = "{tmp_path / "m.json"}"').start()
    peer.send("desk", *[{"battery": 9, "light": 0, "co2": 400}] * 4)
    peer.send("desk", *[{"light": 300, "battery": 9, "co2": 700}] * 4)
    (alert,) = await peer.expect("unflap/desk/alert")
    assert (alert["state"], alert["frame"]) == ("active", 4)
