"""Transports and logins."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import trustme

from tests.brokers import MOSQUITTOS, BrokerProcess, require
from tests.live import until
from tests.ports import free_port
from tests.unflapd.runtime.test_daemon import SCORES

SECRET = "correct horse"
PROTOCOLS = ["5", pytest.param("3.1.1", marks=pytest.mark.slow)]


@pytest.fixture
def certificates(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    for name, host in (("server", "127.0.0.1"), ("client", "unflap.example")):
        issued = authority.issue_cert(host)
        issued.cert_chain_pems[0].write_to_path(tmp_path / f"{name}.pem")
        issued.private_key_pem.write_to_path(tmp_path / f"{name}.key")
    files = {"cafile": "ca.pem", "certfile": "server.pem", "keyfile": "server.key"}
    return [f"{key} {tmp_path / name}" for key, name in files.items()]


async def assert_works(peer, daemon, padding=9000):
    await daemon.start()
    # Large and small, so that packets straddle TLS records and websocket frames.
    peer.send("a", *({"score": n // 50 % 2, "pad": "x" * (n % 7 * padding)} for n in range(300)))
    assert [alert["frame"] for alert in await peer.expect("unflap/a/alert", 5)] == [
        *range(50, 300, 50)
    ]
    assert daemon.stop() == 0
    assert len(daemon.logged('"ready"')) == 1


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_tls_with_a_client_certificate(mosquitto, daemons, peers, certificates, protocol):
    port = free_port()
    broker = mosquitto(f"listener {port} 127.0.0.1", *certificates, "require_certificate true")
    files = 'ca_file = "../ca.pem"\ncert_file = "../client.pem"\nkey_file = "../client.key"'
    config = f'[broker]\nurl = "mqtts://x"\nprotocol = "{protocol}"\n{files}\n{SCORES}'
    await assert_works(await peers(broker.port), daemons(f"mqtts://127.0.0.1:{port}", config))


@pytest.mark.slow
async def test_a_certificate_that_cannot_be_verified_is_refused(mosquitto, daemons, certificates):
    mosquitto(f"listener {(port := free_port())} 127.0.0.1", *certificates)
    await (
        daemons(f"mqtts://127.0.0.1:{port}", SCORES)
        .launch()
        .expect_log("certificate verify failed")
    )


@pytest.mark.parametrize("scheme", ["ws", "wss"])
@pytest.mark.slow
async def test_websockets(tmp_path, daemons, peers, certificates, scheme):
    port, secure = free_port(), scheme == "wss"
    settings = [f"listener {port} 127.0.0.1", "protocol websockets", "socket_domain ipv4"]
    program = require(MOSQUITTOS, "Mosquitto")[0]  # conda-forge's is built without websockets
    with BrokerProcess(program, tmp_path / "broker", settings + certificates * secure) as broker:
        config = '[broker]\nurl = "wss://x"\nca_file = "../ca.pem"\n' * secure + SCORES
        daemon = daemons(f"{scheme}://127.0.0.1:{port}/mqtt", config)
        # Mosquitto 2.0.11's websockets stall once the socket has been full.
        await assert_works(await peers(broker.port), daemon, padding=10)


@pytest.fixture
def guarded(mosquitto, tmp_path):
    tool = require(shutil.which("mosquitto_passwd"), "mosquitto_passwd")
    subprocess.run([tool, "-b", "-c", tmp_path / "passwords", "unflap", SECRET], check=True)
    return mosquitto(f"password_file {tmp_path / 'passwords'}", anonymous=False)


@pytest.mark.slow
async def test_passwords_come_from_a_file_or_the_environment(guarded, daemons, tmp_path):
    (tmp_path / "secret").write_text(f"{SECRET}\r\n")
    login = '[broker]\nusername = "unflap"\n'
    from_file = await daemons(guarded.url, f'{login}password_file = "../secret"\n{SCORES}').start()
    from_environment = await daemons(
        guarded.url, login + SCORES, {"UNFLAP_PASSWORD": SECRET}
    ).start()
    assert not from_file.logged(SECRET) + from_environment.logged(SECRET)


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_a_refused_login_says_so(guarded, daemons, protocol):
    config = f'[broker]\nusername = "unflap"\nprotocol = "{protocol}"\n{SCORES}'
    daemon = daemons(guarded.url, config, {"UNFLAP_PASSWORD": "wrong horse"}).launch()
    await daemon.expect_log("refused the login as 'unflap'")
    assert not daemon.logged("horse")


async def test_a_refused_subscription_says_so(tmp_path, daemons):
    plugin = require([*Path("/usr/lib").glob("*/mosquitto_dynamic_security.so")], "Mosquitto")[0]
    access = {"publishClientSend": True, "publishClientReceive": True, "subscribe": False}
    (tmp_path / "acl.json").write_text(json.dumps({"defaultACLAccess": access}))
    settings = [f"plugin {plugin}", f"plugin_opt_config_file {tmp_path / 'acl.json'}"]
    with BrokerProcess(
        require(MOSQUITTOS, "Mosquitto")[0], tmp_path / "broker", settings
    ) as broker:
        daemon = daemons(broker.url, SCORES).launch()
        await daemon.expect_log("does not let us subscribe")
        await until(lambda: daemon.logged('"topic": "unflap/+/frame"'))
        assert not daemon.logged('"ready"')


async def test_with_the_shipped_settings_a_backlog_at_qos_0_is_kept(each_mosquitto, daemons, peers):
    lines = (Path(__file__).parents[3] / "config/mosquitto.conf").read_text().splitlines()
    broker = each_mosquitto(*lines)
    peer, daemon = await peers(broker.port), await daemons(broker.url, SCORES).start()
    daemon.stop()
    for score in [0] * 3000 + [1] * 3:
        peer.publish("unflap/a/frame", score, qos=0)
    await until(peer.publish("flushed", "").is_published)
    await daemon.start()
    assert (await peer.expect("unflap/a/alert"))[0]["frame"] == 3000
    assert not daemon.logged('"warning"') + daemon.logged('"error"')


@pytest.mark.slow
async def test_a_capture_says_at_which_qos_each_message_came(broker, peers, tmp_path):
    peer, capture = await peers(broker.port), tmp_path / "capture.jsonl"
    for qos in (0, 1):
        peer.publish(f"unflap/r{qos}/frame", "ON", qos, retain=True)
    await until(peer.publish("flushed", "").is_published)
    command = ["record", "--broker", broker.url, "--out", capture, "--count", "2"]
    subprocess.run([sys.executable, "-m", "unflapd", *command], check=True)
    lines = [json.loads(line) for line in capture.read_text().splitlines()]
    found = {line["topic"]: line.get("qos", 1) for line in lines if "topic" in line}
    assert found == {"unflap/r0/frame": 0, "unflap/r1/frame": 1}
