"""Starting, driving and stopping the real Home Assistant of `server.py`."""

import json
import os
import subprocess
import textwrap
from pathlib import Path

from tests.brokers import require
from tests.live import PATIENCE
from tests.ports import free_port
from unflapd.config.schema import Hass


class RealHass:
    """Its recorder's database, its port and its token stay the same from one start to the next."""

    def __init__(self, folder, recorder=True):
        """`recorder` may also be the recorder's settings."""
        self.folder = folder
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.token_file = folder / "token"
        self.settings = Hass(url=self.url, token_file=self.token_file)
        self.table = f'[hass]\nurl = "{self.url}"\ntoken_file = "{self.token_file}"\n'
        self.process = None
        self._recorder = {} if recorder is True else recorder or None
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "configuration.yaml").touch()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()

    def start(self):
        python = os.environ.get("UNFLAP_HASS_PYTHON")
        require(python, "UNFLAP_HASS_PYTHON, for Home Assistant")
        script = Path(__file__).with_name("server.py")
        options = json.dumps({"recorder": self._recorder})
        with (self.folder / "hass.log").open("a") as log:
            self.process = subprocess.Popen(
                [python, "-P", script, self.folder, str(self.port), options],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        self.token = self._answer()
        return self

    def run(self, code):
        """Run Python in it, with `await`, `hass`, the registries `areas`, `devices` and
        `entities`, and `await add_entry(domain)` for a config entry."""
        print(json.dumps(textwrap.dedent(code)), file=self.process.stdin, flush=True)
        self._answer()

    def set(self, entity, state, at=None, **attributes):
        """Give an entity a state, now or `at` an earlier time."""
        self.run(f"hass.states.async_set({entity!r}, {state!r}, {attributes!r}, timestamp={at!r})")

    def fill(self, history):
        """Give the recorder a past, as (entity, state, time) in the order of time."""
        self.run(f"""
            for entity, state, time in {history!r}:
                hass.states.async_set(entity, state, timestamp=time)
        """)
        self.commit()
        # It takes the first state of this run for its oldest, and looks no further back.
        self.run(f"recorder.get_instance(hass).states_manager._oldest_ts = {history[0][2]}")

    def commit(self):
        """Wait until the recorder has stored all states so far."""
        self.run("await recorder.get_instance(hass).async_block_till_done()")

    def stop(self):
        self.process.communicate(timeout=PATIENCE)

    def kill(self):
        if self.process and self.process.returncode is None:
            self.process.kill()
            self.process.communicate()

    def log(self):
        return (self.folder / "hass.log").read_text()

    def _answer(self):
        line = self.process.stdout.readline()
        assert line, self.log()
        return line.strip()
