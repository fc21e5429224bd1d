"""A stand-in for the Supervisor, on loopback. It treats the app as `config.yaml` asks.

Only the addresses and folders are its own. The real ones are never used.
"""

import asyncio
import contextlib
import json
import os
import secrets
import shlex
import shutil
import sys
from pathlib import Path

import aiohttp
import yaml
from aiohttp import web

from tests.live import PATIENCE, until
from tests.ports import free_port

ROOT = Path(__file__).parents[3]
MANIFEST = yaml.safe_load((ROOT / "config.yaml").read_text())
COMMAND = json.loads((ROOT / "Dockerfile").read_text().rpartition("\nCMD ")[2].splitlines()[0])
PROXY_ADDRESS = "127.0.0.2"


class Supervisor:
    def __init__(self, folder, hass):
        self.hass = hass  # None while Home Assistant is down
        self.mqtt = None  # what Mosquitto's app has registered
        self.options = dict(MANIFEST["options"])
        self.switches = {}
        self.lines = []  # the app's log, over all starts
        self.process = None
        self.folder = folder
        self.data = folder / "data"
        self.config = folder / "config" / "unflap.toml"
        self.url = f"http://127.0.0.1:{free_port()}"
        self.app_url = f"http://127.0.0.1:{free_port()}"
        self.ingress = f"{self.url}/ingress/secret/"
        for made in (self.data, self.config.parent):
            made.mkdir(parents=True)

    async def __aenter__(self):
        application = web.Application()
        application.router.add_get("/services/mqtt", self._service)
        application.router.add_post("/addons/self/options", self._set_switches)
        application.router.add_get("/core/websocket", self._websocket)
        application.router.add_route("*", "/ingress/secret/{path:.*}", self._ingress)
        self._runner = web.AppRunner(application, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", int(self.url.rpartition(":")[2])).start()
        self.client = aiohttp.ClientSession()
        connector = aiohttp.TCPConnector(local_addr=(PROXY_ADDRESS, 0), force_close=True)
        self._proxy = aiohttp.ClientSession(connector=connector)
        return self

    async def __aexit__(self, *_):
        if self.process and self.process.returncode is None:
            await self.kill()
        await self.client.close()
        await self._proxy.close()
        await self._runner.cleanup()

    def provide(self, broker, password):
        self.mqtt = {
            "addon": "core_mosquitto",
            "host": "127.0.0.1",
            "port": broker.port,
            "ssl": False,
            "protocol": "3.1.1",
            "username": "addons",
            "password": password,
        }

    async def start(self, **variables):
        """In a new container, and with a new token."""
        self.token = secrets.token_hex(56)
        (self.data / "options.json").write_text(json.dumps(self.options))
        temporary = self.folder / f"tmp-{self.token[:8]}"
        temporary.mkdir()
        places = {
            "UNFLAP_APP_SUPERVISOR": self.url,
            "UNFLAP_APP_INGRESS": PROXY_ADDRESS,
            "UNFLAP_APP_LISTEN": self.app_url.removeprefix("http://"),
            "UNFLAP_APP_DATA": str(self.data),
            "UNFLAP_APP_CONFIG": str(self.config.parent),
        }
        assert places.keys() == MANIFEST["environment"].keys()
        hurry = {"UNFLAP_APP_POLL_SECONDS": "0.3", "UNFLAP_APP_LISTEN_SECONDS": "0.2"}
        container = {"SUPERVISOR_TOKEN": self.token, "TMPDIR": str(temporary)}
        self._environment = os.environ | places | hurry | container | variables
        self.process = await self._execute(COMMAND, stderr=asyncio.subprocess.PIPE)
        self._reading = asyncio.create_task(self._read_log())

    async def stop(self):
        self.process.terminate()
        await asyncio.wait_for(self._reading, MANIFEST["timeout"])
        assert await self.process.wait() == 0, self.log

    async def kill(self):
        self.process.kill()
        await self._reading
        await self.process.wait()

    async def back_up(self):
        if self.process.returncode is None:
            preparing = await self._execute(shlex.split(MANIFEST["backup_pre"]))
            assert await preparing.wait() == 0
        backup = self.folder / f"backup-{secrets.token_hex(4)}"
        for folder in (self.data, self.config.parent):
            excluded = shutil.ignore_patterns(*MANIFEST["backup_exclude"])
            shutil.copytree(folder, backup / folder.name, ignore=excluded)
        return backup

    def restore(self, backup):
        for folder in (self.data, self.config.parent):
            shutil.rmtree(folder)
            shutil.copytree(backup / folder.name, folder)

    @property
    def log(self):
        return "".join(self.lines)

    async def expect_log(self, text, count=1):
        await until(lambda: self.log.count(text) >= count or self._reading.done(), text)
        assert self.log.count(text) >= count, self.log

    async def expect_page(self, path, is_right):
        """What ingress answers, once it is right: a JSON document, or else text."""
        answer = None
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(PATIENCE):
                while self.process.returncode is None:
                    async with self.client.get(self.ingress + path) as response:
                        is_json = response.content_type == "application/json"
                        answer = await (response.json() if is_json else response.text())
                    if response.ok and is_right(answer):
                        return answer
                    await asyncio.sleep(0.1)
        raise AssertionError(f"{path} stayed at {str(answer)[:3000]}\n{self.log}")

    async def post(self, path, document):
        async with self.client.post(self.ingress + path, json=document) as response:
            assert response.ok, await response.text()
            return await response.json()

    async def _execute(self, command, **options):
        assert command[0] == "python"
        return await asyncio.create_subprocess_exec(
            sys.executable, *command[1:], env=self._environment, **options
        )

    async def _read_log(self):
        async for line in self.process.stderr:
            self.lines.append(line.decode())

    def _authorize(self, request):
        if request.headers.get("Authorization") != f"Bearer {self.token}":
            raise web.HTTPUnauthorized

    async def _service(self, request):
        self._authorize(request)
        if not any(service.startswith("mqtt:") for service in MANIFEST["services"]):
            raise web.HTTPForbidden
        if self.mqtt is None:
            refusal = {"result": "error", "message": "Service not enabled"}
            return web.json_response(refusal, status=400)
        return web.json_response({"result": "ok", "data": self.mqtt})

    async def _set_switches(self, request):
        self._authorize(request)
        self.switches |= await request.json()
        return web.json_response({"result": "ok", "data": {}})

    async def _websocket(self, request):
        """The app logs in with its own token, and the Supervisor with Home Assistant's."""
        if self.hass is None:
            raise web.HTTPBadGateway
        app = web.WebSocketResponse()
        await app.prepare(request)
        with contextlib.suppress(aiohttp.ClientError, ConnectionError, TypeError):
            await app.send_json({"type": "auth_required"})
            token = (await app.receive_json())["access_token"]
            if token != self.token or not MANIFEST["homeassistant_api"]:
                await app.send_json({"type": "auth_invalid", "message": "Invalid access"})
                return app
            await app.send_json({"type": "auth_ok"})
            async with self.client.ws_connect(f"{self.hass.url}/api/websocket") as core:
                await core.receive()
                await core.send_json({"type": "auth", "access_token": self.hass.token})
                await core.receive()
                await asyncio.gather(_relay(app, core), _relay(core, app))
        return app

    async def _ingress(self, request):
        """The browser's own headers go on, `Host` among them."""
        framing = ("Content-Length", "Content-Encoding", "Transfer-Encoding")
        try:
            async with self._proxy.request(
                request.method,
                f"{self.app_url}/{request.match_info['path']}",
                params=request.query,
                headers={k: v for k, v in request.headers.items() if k not in framing},
                data=await request.read(),
            ) as answer:
                headers = {k: v for k, v in answer.headers.items() if k not in framing}
                return web.Response(status=answer.status, headers=headers, body=await answer.read())
        except aiohttp.ClientError:
            raise web.HTTPBadGateway from None


async def _relay(source, target):
    async for message in source:
        await target.send_str(message.data)
    await target.close()
