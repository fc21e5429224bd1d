"""The Supervisor's API, and Home Assistant's behind it. Either may be away at any time.

Both are reached over TCP, with the app's token. The Supervisor means to replace that with a socket,
which apps cannot use yet.
"""

import asyncio
import contextlib
import os
import textwrap
from typing import Any, NamedTuple

import aiohttp
import msgspec

from unflap import InputError
from unflapd.app.settings import NO_BROKER, TOKEN_VARIABLE, AppSettings, Login
from unflapd.hass.client import connect

_PATIENCE = 10.0  # seconds


class OwnerNote(NamedTuple):
    """Something to tell the owner."""

    sentence: str
    detail: str = ""  # shown as it is, since it may hold users' text


class _MqttService(msgspec.Struct):
    host: str
    port: int
    ssl: bool = False
    username: str | None = None
    password: str | None = None

    @property
    def login(self) -> Login:
        scheme = "mqtts" if self.ssl else "mqtt"
        return Login(f"{scheme}://{self.host}:{self.port}", self.username, self.password)


class _MqttAnswer(msgspec.Struct):
    data: _MqttService


class Supervisor:
    def __init__(self, settings: AppSettings) -> None:
        self._settings = settings
        self._login_file = settings.state_folder / "broker.json"
        self._shown: dict[str, OwnerNote | None] = {}

    async def broker(self) -> Login:
        """The broker that an app provides, or else the last one that any did.

        There may be none for a moment, as after a boot. The embedded broker must not step in then,
        because it would take the alerts that have to wait for the real one.
        """
        try:
            answer = await self._request("GET", "services/mqtt")
            login = msgspec.json.decode(answer, type=_MqttAnswer).data.login
        except (aiohttp.ClientError, OSError, msgspec.DecodeError):
            return self._last_broker()
        if login != self._last_broker():
            with contextlib.suppress(OSError):  # a full disk must not keep a new password from use
                self._login_file.touch(mode=0o600)
                self._login_file.write_bytes(msgspec.json.encode(login))
        return login

    async def turn_on_switches_once(self) -> None:
        """Turn on Show in sidebar and Watchdog, once. After that they are the owner's."""
        marker = self._settings.state_folder / "settled"
        if marker.exists():
            return
        with contextlib.suppress(aiohttp.ClientError, OSError):
            switches = {"ingress_panel": True, "watchdog": True}
            await self._request("POST", "addons/self/options", switches)
            marker.touch()

    async def hass_is_running(self) -> bool:
        """While it starts, it answers but lacks some of its entities."""
        try:
            config = await self._call("get_config")
        except (InputError, OSError):
            return False
        return bool(config.get("state") == "RUNNING")

    async def notify(self, subject: str, note: OwnerNote | None) -> None:
        """Put a note under Notifications, or take it away. Call it again until it has arrived."""
        if subject in self._shown and self._shown[subject] == note:
            return
        service = "dismiss"
        fields = {"notification_id": f"unflap_{subject}"}
        if note:
            service = "create"
            code_block = textwrap.indent(note.detail, "    ")
            fields |= {"title": "unflap", "message": f"{note.sentence}\n\n{code_block}".strip()}
        with contextlib.suppress(InputError, OSError):
            await self._call(
                "call_service",
                domain="persistent_notification",
                service=service,
                service_data=fields,
            )
            self._shown[subject] = note

    def _last_broker(self) -> Login:
        try:
            return msgspec.json.decode(self._login_file.read_bytes(), type=Login)
        except (FileNotFoundError, msgspec.DecodeError):
            return NO_BROKER

    async def _request(self, method: str, path: str, document: object = None) -> bytes:
        async with aiohttp.request(
            method,
            f"{self._settings.supervisor}/{path}",
            json=document,
            headers={"Authorization": f"Bearer {os.environ.get(TOKEN_VARIABLE, '')}"},
            timeout=aiohttp.ClientTimeout(_PATIENCE),
            raise_for_status=True,
        ) as response:
            return await response.read()

    async def _call(self, command: str, **arguments: object) -> Any:
        async with asyncio.timeout(_PATIENCE), connect(self._settings.hass) as client:
            return await client.call(command, **arguments)
