"""RabbitMQ hangs up on what it denies, and numbers its deliveries anew on each connection."""

import asyncio
import secrets

import pytest

from tests.brokers import cable
from tests.live import HTTP, until

pytestmark = pytest.mark.slow

LOGIN = {"UNFLAP_PASSWORD": "limited"}


@pytest.fixture
def prefix():
    return f"unflap{secrets.token_hex(4)}"


def config(prefix, top="", more=""):
    source = f'[[source]]\ntopic = "{prefix}/{{region}}/frame"\nmodel = "score"\ndecisions = true\n'
    return f'prefix = "{prefix}"\n{top}\n{HTTP}[broker]\nusername = "limited"\n{source}{more}'


def send(peer, prefix, region, *payloads):
    return [peer.publish(f"{prefix}/{region}/frame", payload) for payload in payloads][-1]


async def test_what_it_hangs_up_on_is_named_and_the_rest_goes_through(
    rabbitmq, daemons, peers, prefix
):
    peer = await peers(rabbitmq.port, [f"{prefix}/+/alert"])
    daemon = await daemons(rabbitmq.url, config(prefix, "home_assistant = true"), LOGIN).start()
    assert daemon.logged('"topic": "homeassistant/status"')
    for region in ("a", "secret", "b"):
        send(peer, prefix, region, *({"score": 1, "seq": seq} for seq in range(3)))
    await peer.expect(f"{prefix}/b/alert")
    assert peer.seen[f"{prefix}/a/alert"]
    assert daemon.logged('"topic": "homeassistant/device/')
    assert f"{prefix}/secret/alert" in daemon.health()[1]
    # Without Home Assistant there are discovery topics to clear, which are denied as well.
    daemon.stop()
    daemon.config.write_text(config(prefix))
    daemon.launch()
    send(peer, prefix, "c", *({"score": 1, "seq": seq} for seq in range(3)))
    await peer.expect(f"{prefix}/c/alert")


async def test_a_denied_source_is_named_and_the_others_work(rabbitmq, daemons, peers, prefix):
    peer = await peers(rabbitmq.port, [f"{prefix}/+", f"{prefix}/+/alert"])
    denied = '[[source]]\ntopic = "elsewhere"\nregion = "b"\nmodel = "score"\n'
    daemon = daemons(rabbitmq.url, config(prefix, more=denied), LOGIN).launch()
    await peer.expect_last(f"{prefix}/status", "online")
    send(peer, prefix, "a", 1, 1)
    await peer.expect(f"{prefix}/a/alert")
    (complaint,) = daemon.logged("hangs up when we subscribe")
    assert '"elsewhere"' in complaint
    assert "subscribe to 'elsewhere'" in daemon.health()[1]
    assert not daemon.logged('"ready"')


@pytest.mark.parametrize("lost", ["up", "down"], ids=["acknowledgements", "deliveries"])
@pytest.mark.parametrize("with_seq", [False, True], ids=["bare", "seq"])
async def test_no_frame_is_lost_and_with_seq_none_is_doubled(
    rabbitmq, daemons, peers, prefix, lost, with_seq
):
    peer = await peers(rabbitmq.port, [f"{prefix}/+/alert"])
    frames = [{"score": 0, "seq": seq} if with_seq else 0 for seq in range(13)]
    async with cable(rabbitmq.port) as (port, cut, deaf):
        daemon = await daemons(f"mqtt://127.0.0.1:{port}", config(prefix), LOGIN).start()
        send(peer, prefix, "a", *frames[:8])
        await asyncio.sleep(1.5)  # until they have been acknowledged
        deaf.add(lost)
        await until(send(peer, prefix, "a", *frames[8:]).is_published)
        await asyncio.sleep(0.3)
        cut()
        await daemon.expect_log('"ready"', 2)
        send(peer, prefix, "a", 1, 1, 1)
        counted = (await peer.expect(f"{prefix}/a/alert"))[0]["frame"]
    assert counted == 13 or (counted > 13 and not with_seq)
