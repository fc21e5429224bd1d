"""Three real NATS servers on loopback, and real workers."""

import asyncio
import contextlib
import json
import os
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import nats

from tests.brokers import require, wait_for_port
from tests.live import PATIENCE, DaemonProcess
from tests.ports import free_port
from unflapd.cluster.link import FAILURES
from unflapd.cluster.plan import Plan
from unflapd.cluster.streams import GATEWAY_STREAM, consumer_name
from unflapd.config import load_config

NATS_SERVER = os.environ.get("UNFLAP_NATS_SERVER") or shutil.which(
    "nats-server", path=f"{os.environ['PATH']}:/usr/sbin:/usr/local/sbin"
)
_FORMING = 20.0  # seconds
_SERVER = """
server_name: "{name}"
listen: 127.0.0.1:{port}
jetstream {{ store_dir: "{folder}" }}
mqtt {{ listen: 127.0.0.1:{mqtt_port}, stream_replicas: {replicas}, ack_wait: "3s", {mqtt} }}
include "../unflap.conf"
"""


class Server:
    def __init__(self, folder):
        self.name, self.folder, self.process = folder.name, folder, None
        self.port, self.mqtt_port, self.route_port = free_port(), free_port(), free_port()
        folder.mkdir(parents=True)

    def configure(self, servers, settings, mqtt):
        text = _SERVER.format(replicas=len(servers), mqtt=mqtt, **vars(self)) + settings
        if len(servers) > 1:
            routes = json.dumps([f"nats://127.0.0.1:{each.route_port}" for each in servers])
            text += (
                f"\ncluster {{ name: c, listen: 127.0.0.1:{self.route_port}, routes: {routes} }}"
            )
        (self.folder / "nats.conf").write_text(text + "\n")

    def start(self):
        with (self.folder / "server.log").open("a") as log:
            command = [NATS_SERVER, "-c", self.folder / "nats.conf"]
            self.process = subprocess.Popen(command, stderr=log)
        wait_for_port(self.port, self.process)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()


class WorkerProcess(DaemonProcess):
    def __init__(self, folder, config, index, of, *options):
        super().__init__(folder, None, config)
        self.command = ["worker", "--index", str(index), "--of", str(of), *options]


class Cluster:
    """Servers that have the mappings for `config`. `table` is more of its [cluster] table."""

    def __init__(self, folder, config="", table="", size=3, settings="", mqtt="", scheme="mqtt"):
        require(NATS_SERVER, "nats-server")
        self.folder, self.workers = folder, []
        self.servers = [Server(folder / f"server{number}") for number in range(size)]
        self.urls = [f"nats://127.0.0.1:{each.port}" for each in self.servers]
        gateways = [f"{scheme}://127.0.0.1:{each.mqtt_port}" for each in self.servers]
        self.config = (
            f"{config}\n[cluster]\nservers = {json.dumps(self.urls)}\n"
            f"gateways = {json.dumps(gateways)}\nreplicas = {size}\n{table}\n"
        )
        self.remap(self.config)
        for server in self.servers:
            server.configure(self.servers, settings, mqtt)

    def remap(self, config):
        """Give the servers the mappings for this config."""
        (self.folder / "unflap.toml").write_text(config)
        self.plan = Plan(load_config(self.folder / "unflap.toml"))
        (self.folder / "unflap.conf").write_text(self.plan.server_config() + "\n")
        for server in self.servers:
            if server.process:
                server.process.send_signal(signal.SIGHUP)

    def worker(self, index=0, of=1, *options, config=None):
        """A worker with a folder of its own, which holds nothing but its config."""
        folder = self.folder / f"worker{len(self.workers)}"
        self.workers.append(WorkerProcess(folder, config or self.config, index, of, *options))
        return self.workers[-1]

    async def ask(self, subject, question=None):
        """An answer from JetStream's API, once it has one."""

        async def ignore(_):
            pass

        async with (
            asyncio.timeout(PATIENCE),
            await nats.connect(self.urls, error_cb=ignore) as link,
        ):
            while True:
                with contextlib.suppress(*FAILURES):
                    payload = json.dumps(question).encode() if question else b""
                    answer = json.loads((await link.request(f"$JS.API.{subject}", payload)).data)
                    if "error" not in answer:
                        return answer
                await asyncio.sleep(0.1)

    async def leader(self, stream):
        name = (await self.ask(f"STREAM.INFO.{stream}"))["cluster"]["leader"]
        return next(server for server in self.servers if server.name == name)

    async def stored(self, stream):
        return (await self.ask(f"STREAM.INFO.{stream}"))["state"]["messages"]

    async def drained(self):
        """Wait until the workers have committed every message that has been published."""
        async with asyncio.timeout(PATIENCE):
            for number in range(self.plan.cluster.partitions):
                question = f"CONSUMER.INFO.{GATEWAY_STREAM}.{consumer_name(self.plan, number)}"
                while (info := await self.ask(question))["num_pending"] or info["num_ack_pending"]:
                    await asyncio.sleep(0.1)

    async def _has_formed(self):
        """The probe stays: a new stream may be deleted unanswered, and is then never found."""
        probe = {"name": "probe", "num_replicas": len(self.servers)}
        try:
            async with asyncio.timeout(_FORMING):
                await self.ask("STREAM.CREATE.probe", probe)
        except TimeoutError:
            return False
        return True

    def __enter__(self):
        """Now and then two new servers elect a leader, and never admit the third."""
        for _ in range(3):
            for server in self.servers:
                server.start()
            if len(self.servers) == 1:
                return self
            with ThreadPoolExecutor(1) as thread:  # a test's loop may be running in this one
                if thread.submit(asyncio.run, self._has_formed()).result():
                    return self
            for server in self.servers:
                server.kill()
                shutil.rmtree(server.folder / "jetstream")
        raise AssertionError("the servers did not form a cluster")

    def __exit__(self, *_):
        launched = [worker for worker in self.workers if worker.process]
        for worker in launched:
            worker.stop(signal.SIGKILL)
            (worker.folder / "worker.log").write_text("".join(worker.lines))
        for server in self.servers:
            server.kill()
        for worker in launched:
            assert not worker.logged("Traceback"), "".join(worker.lines)
