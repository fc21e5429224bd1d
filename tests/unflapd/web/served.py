"""A daemon with its page, in the test's own process. It is fed by hand, and has no broker."""

import contextlib
import json
import time

import aiohttp
import msgspec

from unflapd.config import Config, Source
from unflapd.config.schema import Http
from unflapd.payloads.messages import Message
from unflapd.runtime.running import open_daemon
from unflapd.service import check, open_services


class Served:
    def __init__(self, daemon, url):
        self.daemon, self.url, self.engine = daemon, url, daemon.processor.engine

    def send(self, region, *payloads):
        self.batch((region, payload) for payload in payloads)

    def batch(self, pairs):
        now = time.time()
        messages = [
            Message(f"unflap/{region}/frame", json.dumps(payload).encode(), now, 0.0)
            for region, payload in pairs
        ]
        self.daemon.processor.process(messages, now)

    async def json(self, path):
        status, text = await fetch(self.url + path)
        assert status == 200, text
        return json.loads(text)


@contextlib.asynccontextmanager
async def serving(folder, region_metrics=0, **source):
    http = Http(listen="127.0.0.1:0", region_metrics=region_metrics)
    config = Config(state_dir=folder, http=http, sources=(Source(**{"model": "score"} | source),))
    async with open_daemon(config, check(config), False) as daemon, open_services(daemon) as url:
        daemon.commits.restore()
        yield Served(daemon, url)


async def fetch(url, body=None, **headers):
    """The status and the text. A body is posted as JSON. `_` in a header stands for `-`."""
    headers = {"Content-Type": "application/json"} | {
        name.replace("_", "-"): value for name, value in headers.items()
    }
    data = body if isinstance(body, bytes | None) else msgspec.json.encode(body)
    method = "GET" if body is None else "POST"
    async with aiohttp.request(method, url, data=data, headers=headers) as response:
        return response.status, await response.text()
