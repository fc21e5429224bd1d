"""`unflap inspect` and brokers that are guarded, or users who are impatient."""

import asyncio
import signal
import sys
import tomllib

import pytest

from tests.live import until
from tests.unflapd.inspect import house
from tests.unflapd.inspect.commands import command, retain


async def test_ctrl_c_still_writes_the_config(mosquitto, peers):
    broker = mosquitto("log_type subscribe")
    await retain(await peers(broker.port), house.RETAINED)
    arguments = "-m", "unflapd", "inspect", "--broker", broker.url, "--seconds", "600"
    process = await asyncio.create_subprocess_exec(
        sys.executable, *arguments, stdout=asyncio.subprocess.PIPE
    )
    await until(lambda: " 0 #\n" in (broker.folder / "broker.log").read_text(), "`#`")
    process.send_signal(signal.SIGINT)
    config, _ = await process.communicate()
    assert process.returncode == 0
    assert "washer" in [source["region"] for source in tomllib.loads(config.decode())["source"]]


@pytest.mark.slow
async def test_a_broker_that_hangs_up_on_the_guessed_topics(rabbitmq, peers, tmp_path):
    (tmp_path / "password").write_text("limited")
    login = f'url = "{rabbitmq.url}"\nusername = "limited"\npassword_file = "password"\n'
    (path := tmp_path / "unflap.toml").write_text(f"[broker]\n{login}")
    peer, topic = await peers(rabbitmq.port), "unflap-lab/shed/pir"
    status, _, errors = await command(
        *("inspect", topic, "--add", path, "--count", "2", "--seconds", "60"),
        meanwhile=lambda: peer.publish(topic, "OFF"),
    )
    assert status == 0, errors
    assert [source["topic"] for source in tomllib.loads(path.read_text())["source"]] == [topic]
