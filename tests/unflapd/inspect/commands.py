"""`unflap inspect`, in this process on given messages, or as a command on a broker."""

import asyncio
import io
import sys

from rich.console import Console

from tests.unflapd.traffic import encoded
from unflapd.config import Config, load_config
from unflapd.engine import Engine
from unflapd.payloads.messages import Message
from unflapd.tools.inspect import findings, proposal, writing
from unflapd.tools.inspect.listening import Heard


def hear(retained=(), live=()):
    """`live` is traffic: (seconds, topic, payload)."""
    heard = Heard()
    for topic, payload in dict(retained).items():
        heard.add(Message(topic, encoded(payload), 0, 0, True))
    for at, topic, payload in live:
        heard.add(Message(topic, encoded(payload), at, at))
    return heard


class Inspected:
    """The config that is written for some messages, checked as `unflap check` does."""

    def __init__(
        self, path, retained=(), live=(), topic=None, settings=(), base=None, inventory=None
    ):
        base = base or Config()
        self.path = path
        chosen = proposal.chosen_settings(list(settings))
        heard = hear(retained, live)
        found = proposal.propose(heard, topic, chosen, base.prefix, inventory=inventory)
        self.text = writing.whole_config(found, base)
        path.write_text(self.text, "utf-8")
        self.config = load_config(path)
        Engine(self.config)
        self.sources = self.config.sources if found.regions else ()
        console = Console(file=io.StringIO(), width=200)
        findings.show(console, found)
        self.shown = console.file.getvalue()

    @property
    def source(self):
        (only,) = self.sources
        return only

    @property
    def regions(self):
        return [source.region for source in self.sources]


async def command(*arguments, meanwhile=lambda: None):
    """Its exit status, output and errors."""
    pipes = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.PIPE}
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "unflapd", *map(str, arguments), **pipes
    )
    finished = asyncio.ensure_future(process.communicate())
    while not (await asyncio.wait([finished], timeout=0.02))[0]:
        meanwhile()
    return process.returncode, *(stream.decode() for stream in finished.result())


async def retain(peer, messages):
    sent = [
        peer.publish(topic, encoded(payload), retain=True) for topic, payload in messages.items()
    ]
    await asyncio.to_thread(sent[-1].wait_for_publish)
