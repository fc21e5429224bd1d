"""Real brokers on free loopback ports."""

import asyncio
import base64
import contextlib
import hashlib
import itertools
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.ports import free_port

# Every Mosquitto to test against: a list of paths like PATH, or else the installed one.
_LISTED = os.environ.get("UNFLAP_MOSQUITTO") or shutil.which(
    "mosquitto", path=f"{os.environ['PATH']}:/usr/sbin:/usr/local/sbin"
)
MOSQUITTOS = _LISTED.split(os.pathsep) if _LISTED else []
_FIRST = next(iter(MOSQUITTOS), None)
ROOMY = "max_queued_messages 200000"

_EMBEDDED = """
import asyncio, sys
from unflapd.mqtt.embedded import embedded_broker
async def serve():
    async with embedded_broker(int(sys.argv[1])):
        await asyncio.Event().wait()
asyncio.run(serve())
"""


def require(found, what):
    """Skip a test that needs a missing program, except in CI, which installs them all."""
    if not found:
        (pytest.fail if os.environ.get("UNFLAP_NO_SKIPS") else pytest.skip)(f"needs {what}")
    return found


def wait_for_port(port, process, seconds=30):
    deadline = time.monotonic() + seconds
    while process.poll() is None and time.monotonic() < deadline:
        try:
            return socket.create_connection(("127.0.0.1", port), timeout=1).close()
        except OSError:
            time.sleep(0.01)
    raise RuntimeError(f"{process.args[0]} did not open port {port}")


class BrokerProcess:
    """Mosquitto with `settings` as further lines of its config, or else the embedded broker."""

    def __init__(self, program, folder: Path, settings=(), anonymous=True):
        self.port = free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self.folder, self.process = folder, None
        self.command = [sys.executable, "-c", _EMBEDDED, str(self.port)]
        folder.mkdir(parents=True, exist_ok=True)
        if program:
            lines = [
                "user root" if os.geteuid() == 0 else "",
                "persistence true",
                f"persistence_location {folder}/",
                f"allow_anonymous {str(anonymous).lower()}",
                f"listener {self.port} 127.0.0.1",
                *settings,
            ]
            (folder / "mosquitto.conf").write_text("\n".join(lines) + "\n")
            self.command = [program, "-c", str(folder / "mosquitto.conf")]

    def start(self):
        with (self.folder / "broker.log").open("a") as log:
            self.process = subprocess.Popen(self.command, stdout=log, stderr=log)
        wait_for_port(self.port, self.process)
        return self

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        self.process.wait(30)

    def log(self):
        return (self.folder / "broker.log").read_text()

    def save(self):
        """Have Mosquitto save now, as it does every half hour."""
        file = self.folder / "mosquitto.db"
        file.unlink(missing_ok=True)
        self.process.send_signal(signal.SIGUSR1)
        while not file.exists():
            assert self.process.poll() is None
            time.sleep(0.01)

    def forget(self):
        """Stop, and lose every session and retained message."""
        self.stop(signal.SIGKILL)
        (self.folder / "mosquitto.db").unlink(missing_ok=True)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop(signal.SIGKILL)


@pytest.fixture
def broker(tmp_path):
    """Mosquitto where it is installed, and otherwise the embedded broker."""
    with BrokerProcess(_FIRST, tmp_path / "broker", [ROOMY]) as running:
        yield running


@contextlib.contextmanager
def _starter(program, folder):
    require(program, "Mosquitto")
    with contextlib.ExitStack() as running:
        numbers = itertools.count()

        def start(*settings, anonymous=True):
            own = folder / f"broker{next(numbers)}"
            return running.enter_context(BrokerProcess(program, own, settings, anonymous))

        yield start


@pytest.fixture
def mosquitto(tmp_path):
    """Starts Mosquitto, with the given lines of config."""
    with _starter(_FIRST, tmp_path) as start:
        yield start


@pytest.fixture(
    params=[_FIRST, *(pytest.param(path, marks=pytest.mark.slow) for path in MOSQUITTOS[1:])],
    ids=lambda path: "-".join(Path(path or "").parts[-3:]),
)
def each_mosquitto(request, tmp_path):
    """The same for each version in turn, for tests that depend on its window or its queue."""
    with _starter(request.param, tmp_path) as start:
        yield start


@contextlib.asynccontextmanager
async def cable(port):
    """A TCP relay. Yields its port, a way to cut it, and the directions that lose everything."""
    writers, deaf = [], set()

    async def pipe(reader, writer, direction):
        with contextlib.suppress(OSError):
            while data := await reader.read(2**16):
                if direction not in deaf:
                    writer.write(data)
        writer.close()

    async def relay(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            answers, upstream = await asyncio.open_connection("127.0.0.1", port)
            writers.extend([writer, upstream])
            await asyncio.gather(pipe(reader, upstream, "up"), pipe(answers, writer, "down"))

    def cut():
        while writers:
            writers.pop().transport.abort()
        deaf.clear()

    server = await asyncio.start_server(relay, "127.0.0.1", 0)
    yield server.sockets[0].getsockname()[1], cut, deaf
    cut()
    server.close()


class RabbitMQ:
    """Debian's RabbitMQ with its MQTT plugin, and all its ports on loopback.

    Clients without a login may do anything. The user `limited`, whose password is its name, may
    use only the topics that start with "unflap" and do not hold "secret".
    """

    PROGRAM = Path("/usr/lib/rabbitmq/bin/rabbitmq-server")

    def __init__(self, folder: Path):
        self.folder, self.port = folder, free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"
        users = ("guest", "limited")
        everything = {"vhost": "/", "configure": ".*", "write": ".*", "read": ".*"}
        allowed = {"write": "^unflap(?!.*secret)", "read": "^unflap(?!.*secret)"}
        definitions = {
            "vhosts": [{"name": "/"}],
            "users": [{"name": n, "password_hash": self._hash(n), "tags": ""} for n in users],
            "permissions": [{"user": name, **everything} for name in users],
            "topic_permissions": [
                {"user": "limited", "vhost": "/", "exchange": "amq.topic", **allowed}
            ],
        }
        (folder / "definitions.json").write_text(json.dumps(definitions))
        (folder / "plugins").write_text("[rabbitmq_mqtt].")
        (folder / "rabbitmq.conf").write_text(
            "listeners.tcp = none\n"
            f"mqtt.listeners.tcp.1 = 127.0.0.1:{self.port}\n"
            f"load_definitions = {folder}/definitions.json\n"
        )

    @staticmethod
    def _hash(password, salt=b"salt"):
        return base64.b64encode(salt + hashlib.sha256(salt + password.encode()).digest()).decode()

    def __enter__(self):
        folder, names_port = self.folder, free_port()
        environment = os.environ | {
            "HOME": str(folder),
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_EPMD_PORT": str(names_port),
            "RABBITMQ_ALLOW_INPUT": "1",  # so that the script becomes the server, and can be killed
            "RABBITMQ_NODENAME": "unflap@localhost",
            "RABBITMQ_DIST_PORT": str(free_port()),
            "RABBITMQ_CONF_ENV_FILE": str(folder / "none"),
            "RABBITMQ_CONFIG_FILE": str(folder / "rabbitmq.conf"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(folder / "plugins"),
            "RABBITMQ_MNESIA_BASE": str(folder / "data"),
            "RABBITMQ_LOG_BASE": str(folder),
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "-noinput +S 1 +sbwt none +sbwtdcpu none "
            "+sbwtdio none -kernel inet_dist_use_interface {127,0,0,1}",
        }
        with contextlib.ExitStack() as self._running, (folder / "broker.log").open("w") as log:
            # Erlang's name server comes first, or RabbitMQ would start one that outlives it.
            for command, port in ((["epmd"], names_port), ([self.PROGRAM], self.port)):
                process = subprocess.Popen(
                    command, env=environment, cwd=folder, stdout=log, stderr=log
                )
                self._running.callback(process.wait)
                self._running.callback(process.kill)
                wait_for_port(port, process, seconds=300)
            self._running = self._running.pop_all()
        return self

    def __exit__(self, *_):
        self._running.close()


@pytest.fixture(scope="session")
def rabbitmq(tmp_path_factory):
    """One for all tests, as it is slow to start. Each test takes a prefix of its own."""
    require(RabbitMQ.PROGRAM.exists(), "RabbitMQ")
    with RabbitMQ(tmp_path_factory.mktemp("rabbitmq")) as running:
        yield running
