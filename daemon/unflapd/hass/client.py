"""A connection to Home Assistant's WebSocket API, for one task at a time."""

import asyncio
import contextlib
import itertools
import os
import ssl
import time
from collections import deque
from collections.abc import AsyncIterator
from typing import Any

import aiohttp
import msgspec

from unflap import InputError
from unflapd.config.schema import Hass
from unflapd.config.secrets import locate, read_secret

_LOGIN_SECONDS = 20.0
_ANSWER_SECONDS = 300.0  # a recorder on a memory card is slow
_HEARTBEAT_SECONDS = 30.0
_LARGEST_MESSAGE = 64 * 2**20  # a large house's list of entities has about 10 MB


class HassError(InputError):
    """Home Assistant cannot be reached, or the connection is lost."""


class TokenRefusedError(HassError):
    pass


class CommandRefusedError(HassError):
    """Home Assistant has refused a command. The connection is still good."""

    def __init__(self, command: str, code: str, reason: str) -> None:
        super().__init__(f"Home Assistant refused {command}: {reason[:200]!r}")
        self.code = code  # such as "unknown_command" or "unauthorized"


class _Fault(msgspec.Struct):
    code: str | int = ""
    message: str = ""


class _Envelope(msgspec.Struct):
    type: str
    id: int | None = None
    error: _Fault | None = None
    result: msgspec.Raw = msgspec.Raw(b"null")
    event: msgspec.Raw = msgspec.Raw(b"null")


class _Rendered(msgspec.Struct):
    result: msgspec.Raw


def read_token(settings: Hass) -> str:
    if settings.token_file:
        token = read_secret(settings.token_file, "token_file").strip()
        if not token:
            raise InputError(f"token_file {settings.token_file} is empty")
        return token
    token = os.environ.get(settings.token_env, "").strip()
    if not token:
        raise InputError(
            f"Home Assistant needs a token: set token_file in [hass], or {settings.token_env}"
        )
    return token


def tls_context(settings: Hass) -> ssl.SSLContext | bool:
    if not settings.ca_file:
        return True  # the system's authorities
    try:
        return ssl.create_default_context(cafile=locate(settings.ca_file))
    except OSError as error:
        raise InputError(f"cannot use ca_file {settings.ca_file}: {error.strerror}") from None


class Client:
    def __init__(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        self._socket = socket
        self._ids = itertools.count(1)
        self._events: dict[int | None, deque[msgspec.Raw]] = {}  # by subscription
        self.skew = 0.0  # seconds by which Home Assistant's clock is ahead of the system's

    async def call(self, command: str, returns: Any = Any, /, **arguments: object) -> Any:
        """The result of a command, as plain JSON values or as the type that it `returns`."""
        return _decode(await self._ask(next(self._ids), command, arguments), returns)

    async def subscribe(self, command: str, /, **arguments: object) -> int:
        subscription = next(self._ids)
        self._events[subscription] = deque()
        await self._ask(subscription, command, arguments)
        return subscription

    async def unsubscribe(self, subscription: int) -> None:
        del self._events[subscription]
        await self.call("unsubscribe_events", subscription=subscription)

    async def event(self, subscription: int, returns: Any = Any) -> Any:
        while not self.has_event(subscription):
            await self._receive()
        return _decode(self._events[subscription].popleft(), returns)

    def has_event(self, subscription: int) -> bool:
        return bool(self._events[subscription])

    async def render(self, template: str, returns: Any, /, **variables: object) -> Any:
        """The value of a template, as the type that it `returns`."""
        subscription = await self.subscribe(
            "render_template", template=template, variables=variables, report_errors=True
        )
        rendered: _Rendered = await self.event(subscription, _Rendered)
        await self.unsubscribe(subscription)
        return _decode(rendered.result, returns)

    async def compare_clocks(self) -> None:
        """Set `skew`, so that the clocks need not agree. What the network's delay explains is 0."""
        asked = time.time()
        theirs = await self.render("{{ now().timestamp() }}", float)
        answered = time.time()
        self.skew = 0.0
        if not asked <= theirs <= answered:
            self.skew = theirs - (asked + answered) / 2

    def time(self) -> float:
        """By Home Assistant's clock."""
        return time.time() + self.skew

    async def log_in(self, token: str) -> None:
        await self._receive()  # it asks for the token
        await self._send({"type": "auth", "access_token": token})
        answer = await self._receive()
        if answer.type != "auth_ok":
            # Its own words are left out, since they may quote the token.
            raise TokenRefusedError(
                "Home Assistant refused the token; "
                "make a long-lived one under Security in your profile"
            )

    async def _ask(self, number: int, command: str, arguments: dict[str, object]) -> msgspec.Raw:
        await self._send({"id": number, "type": command, **arguments})
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                answer = await self._receive()
                while answer.id != number or answer.type == "event":
                    answer = await self._receive()
        except TimeoutError:
            raise HassError(f"Home Assistant does not answer {command}") from None
        if answer.error:
            raise CommandRefusedError(command, str(answer.error.code), answer.error.message)
        return answer.result

    async def _send(self, message: dict[str, object]) -> None:
        try:
            await self._socket.send_str(msgspec.json.encode(message).decode())
        except (aiohttp.ClientError, OSError) as error:
            raise HassError(f"lost the connection to Home Assistant: {error}") from None

    async def _receive(self) -> _Envelope:
        message = await self._socket.receive()
        if message.type is aiohttp.WSMsgType.ERROR:
            raise HassError(f"lost the connection to Home Assistant: {message.data}")
        if message.type is not aiohttp.WSMsgType.TEXT:
            raise HassError("Home Assistant has closed the connection")
        answer: _Envelope = _decode(message.data, _Envelope)
        if answer.type == "event" and answer.id in self._events:
            self._events[answer.id].append(answer.event)
        return answer


def _decode(text: str | msgspec.Raw, returns: Any) -> Any:
    try:
        return msgspec.json.decode(text, type=returns)
    except (msgspec.DecodeError, RecursionError) as error:
        raise HassError(f"cannot read Home Assistant's answer: {error}") from None


@contextlib.asynccontextmanager
async def connect(settings: Hass) -> AsyncIterator[Client]:
    """A client that has logged in. It raises nothing but InputError, which HassError is too."""
    token = read_token(settings)
    url = settings.websocket_url
    async with aiohttp.ClientSession() as session, contextlib.AsyncExitStack() as stack:
        try:
            async with asyncio.timeout(_LOGIN_SECONDS):
                opening = session.ws_connect(
                    url,
                    ssl=tls_context(settings),
                    heartbeat=_HEARTBEAT_SECONDS,
                    max_msg_size=_LARGEST_MESSAGE,
                )
                client = Client(await stack.enter_async_context(opening))
                await client.log_in(token)
        except TimeoutError:
            raise HassError(f"Home Assistant does not answer at {url}") from None
        except aiohttp.WSServerHandshakeError as error:
            raise HassError(f"cannot reach Home Assistant at {url}: HTTP {error.status}") from None
        except aiohttp.ClientConnectorCertificateError as error:
            reason = getattr(error.certificate_error, "verify_message", error)
            raise HassError(f"cannot trust {url}: {reason}; check url and ca_file") from None
        except (aiohttp.ClientError, OSError) as error:
            raise HassError(f"cannot reach Home Assistant at {url}: {error}") from None
        yield client
