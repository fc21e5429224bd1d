"""Each payload form, from a publisher through a broker and the daemon to an alert."""

import json

import pytest

from tests.live import until
from tests.unflapd.payloads.samples import FORMS

VISIT = [False] * 60 + [True] * 20 + [False] * 40


def source(region, form):
    if form.idle.shape == (12, 12):
        model = {"model": "coverage"}
    elif form.idle.ndim:
        model = {"model": "presence", "polarity": "any"}
    else:
        low, high = float(form.idle), float(form.active)
        model = {"model": "score", "threshold": (low + high) / 2, "scale": high - low}
        model["penalty"] = 0.9  # a frame for each message, so that no clock is involved
    settings = {"topic": f"/devices/{region}", "region": region} | model | form.settings
    return "\n".join(["[[source]]", *(f"{k} = {json.dumps(v)}" for k, v in settings.items()), ""])


@pytest.mark.slow
async def test_each_form_gives_one_episode(broker, peers, daemons):
    peer = await peers(broker.port)
    await daemons(broker.url, "".join(source(*item) for item in FORMS.items())).start()
    for name, form in FORMS.items():
        for payload in form.stream(VISIT):
            peer.publish(f"/devices/{name}", payload)
        alerts, refused = peer.seen[f"unflap/{name}/alert"], peer.seen["unflap/rejected"]
        await until(lambda a=alerts, r=refused: len(a) >= 2 or r, f"the alerts for {name}")
        assert not refused
        assert [alert["state"] for alert in alerts] == ["active", "idle"], name
        frames_each = 2 if name.endswith("frames") else 1
        # `presence` takes a wild jump for a failed read until it has lasted two frames.
        assert alerts[0]["frame"] - VISIT.index(True) * frames_each in (0, 1), name


@pytest.mark.slow
async def test_a_refusal_names_the_setting_and_the_next_frame_is_used(broker, peers, daemons):
    peer = await peers(broker.port)
    await daemons(broker.url).start()
    peer.send("hall", FORMS["mlx floats"].stream([False])[0])
    peer.send("hall", *FORMS["json frame"].stream([True] * 6))
    (refusal,) = await peer.expect("unflap/rejected")
    assert "3,072 raw bytes arrived; set dtype and shape" in refusal["reason"]
    assert (await peer.expect("unflap/hall/alert"))[0]["frame"] == 0
