"""The HTTP server: the page, the documents that it asks for, its actions, and the probes.

It shares the daemon's thread, so it never waits for a disk. Every request passes `_guard`, which
checks who asks and turns errors into answers. A request's arguments are decoded into a struct.
"""

import contextlib
import logging
import os
import time
from asyncio import shield
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Annotated, Any, TypeVar

import msgspec
from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from unflap import InputError
from unflapd.config import Config, topics
from unflapd.notify.target import NotifyTarget
from unflapd.runtime.commands import CommandError
from unflapd.runtime.processor import Processor
from unflapd.runtime.reloading import Reloader
from unflapd.web import access
from unflapd.web.applying import Editor
from unflapd.web.page import live_page
from unflapd.web.past import Past
from unflapd.web.present import Present, Served

Arguments = TypeVar("Arguments")
_UnixTime = Annotated[float, msgspec.Meta(ge=0, le=1e11)]
_TypedSettings = dict[int, dict[str, str | float | None]]  # by source

_LARGEST_BODY = 2**16
_HEADERS = {
    "Content-Security-Policy": "frame-ancestors 'self'",  # the rest of the policy is in the page
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def _is_safe_to_log(record: logging.LogRecord) -> bool:
    """aiohttp quotes a malformed request in its log, and that may hold the token."""
    _, error, _ = record.exc_info or (None, None, None)
    return not isinstance(error, HttpProcessingError)


_log = logging.Logger("http", logging.ERROR)
_log.addFilter(_is_safe_to_log)


class _Listing(msgspec.Struct):
    search: str = ""
    group: str = ""
    limit: int = 30


class _About(msgspec.Struct):
    region: str


class _AboutAlert(_About):
    alert: str


class _AboutSpan(_About):
    start: _UnixTime
    end: _UnixTime
    points: int = 600  # of a timeline
    at: _UnixTime | None = None  # where a timeline's values are read
    changes: _TypedSettings = {}
    state: str | None = None  # that was missed


class _Command(_About):
    command: msgspec.Raw


class _AboutCorrection(msgspec.Struct):
    id: str = msgspec.field(name="label")


class _Application(msgspec.Struct):
    changes: _TypedSettings
    version: str


class _AboutApplied(msgspec.Struct):
    applied: str


class Server:
    """`targets` are those of the notifications, and may change."""

    def __init__(
        self,
        runtime: Served,
        past: Past,
        targets: Mapping[str, NotifyTarget],
        reloader: Reloader | None = None,
    ) -> None:
        self._runtime = runtime
        self._past = past
        self._targets = targets
        self._present = Present(runtime.processors)
        self._editor = Editor(self._present, reloader)
        self.reload(runtime.config)

    def reload(self, config: Config) -> None:
        """Take a new token or cap. A new address needs a restart."""
        self._token = access.read_token(config.http)
        self._config = config

    @contextlib.asynccontextmanager
    async def serve(self) -> AsyncIterator[str]:
        """Serve until the block ends. Yields the page's URL."""
        app = web.Application(middlewares=[self._guard], client_max_size=_LARGEST_BODY)
        app.on_response_prepare.append(_add_headers)
        app.add_routes(self._routes())
        runner = web.AppRunner(
            app, access_log=None, logger=_log, handler_cancellation=True, shutdown_timeout=0.05
        )
        await runner.setup()
        try:
            host, port = self._config.http.address
            try:
                await web.TCPSite(runner, host, port).start()
            except OSError as error:
                listen = self._config.http.listen
                raise InputError(f"cannot listen on {listen}: {_reason(error)}") from None
            _, bound_port, *_ = runner.addresses[0]
            if ":" in host:
                host = f"[{host}]"
            yield f"http://{host}:{bound_port}/"
        finally:
            await runner.cleanup()

    def _routes(self) -> list[web.RouteDef]:
        past = self._past
        editor = self._editor
        return [
            web.get("/", self._page),
            web.get("/metrics", self._metrics),
            web.get("/healthz", self._health),
            _get("overview", _Listing, self._overview),
            _get("region", _About, self._region),
            _get("recent", _Listing, lambda listing: past.recent(listing.limit)),
            _get("picture", _AboutAlert, lambda about: past.picture(about.region, about.alert)),
            _get("timeline", _AboutSpan, self._timeline),
            _post("what-if", _AboutSpan, self._what_if),
            _post("missed", _AboutSpan, self._mark_missed),
            _post("wrong", _AboutAlert, lambda about: past.mark_wrong(about.region, about.alert)),
            _post("unmark", _AboutCorrection, lambda correction: past.unmark(correction.id)),
            _post("command", _Command, self._command),
            # Shielded, because a page that is closed must not stop these halfway.
            _post("apply", _Application, self._apply),
            _post("undo", _AboutApplied, lambda about: shield(editor.undo(about.applied))),
            _post("reload", dict, lambda _: shield(editor.reload())),
        ]

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        headers = request.headers
        refusal = access.refusal(request.remote, headers.get("Host", ""), self._token)
        if refusal:
            raise web.HTTPForbidden(text=f"{refusal}\n")
        if request.path != "/healthz" and not self._admits(request):
            challenge = {"WWW-Authenticate": 'Basic realm="unflap"'}
            if request.path.startswith("/api/"):
                challenge = {}  # or the browser would ask for the password at every poll
            text = "give the token as the password, or as a bearer token\n"
            raise web.HTTPUnauthorized(text=text, headers=challenge)
        if request.method == "POST" and access.is_cross_site(headers):
            raise web.HTTPForbidden(text="another website may not do this\n")
        try:
            return await handler(request)
        except (InputError, msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise web.HTTPBadRequest(text=f"{error}\n") from None
        except OSError as error:
            raise web.HTTPServiceUnavailable(text=f"cannot use the history: {error}\n") from None

    def _admits(self, request: web.Request) -> bool:
        offered = request.headers.get("Authorization", "")
        return self._token is None or access.presents(self._token, offered)

    async def _page(self, _: web.Request) -> web.Response:
        return web.Response(text=live_page(), content_type="text/html")

    async def _metrics(self, request: web.Request) -> web.Response:
        from unflapd.web.metrics import Figures

        most = self._config.http.region_metrics
        figures = Figures(self._present, self._runtime.status(), self._targets.values(), most)
        body, content_type = figures.encode(request.headers.get("Accept", ""))
        return web.Response(body=body, headers={"Content-Type": content_type})

    async def _health(self, request: web.Request) -> web.Response:
        """A probe without the token learns whether all is well, and no more."""
        problems = self._runtime.status().problems
        if not problems:
            return web.Response(text="ok\n")
        text = "\n".join(problems) if self._admits(request) else "not ok"
        return web.Response(status=503, text=f"{text}\n")

    async def _overview(self, listing: _Listing) -> object:
        overview = self._present.overview(time.time(), listing.search, listing.group)
        return overview | {
            "problems": self._runtime.status().problems,
            "targets": [target.status()._asdict() for target in self._targets.values()],
            "config": self._editor.status(),
        }

    async def _region(self, about: _About) -> object:
        return self._present.region(about.region, time.time())

    async def _timeline(self, about: _AboutSpan) -> object:
        outage = None
        if not self._runtime.status().connected:
            now = time.time()
            outage = now - self._processor(about.region).uptime.away, now
        span = about.region, about.start, about.end
        return await self._past.timeline(*span, about.points, about.at, outage)

    async def _what_if(self, about: _AboutSpan) -> object:
        preview = await self._editor.preview(about.region, about.changes)
        outcome = await self._past.what_if(about.region, about.start, about.end, about.changes)
        return outcome | preview

    async def _mark_missed(self, about: _AboutSpan) -> object:
        return await self._past.mark_missed(about.region, about.start, about.end, about.state)

    async def _apply(self, application: _Application) -> None:
        await shield(self._editor.apply(application.changes, application.version))

    async def _command(self, request: _Command) -> None:
        """It answers once the command has been obeyed and stored."""
        payload = bytes(request.command)
        self._processor(request.region).engine.check_command(request.region, payload)
        topic = topics.fill(self._config.command_topic, {topics.REGION: request.region})
        try:
            await self._runtime.obey(topic, payload)
        except CommandError as error:
            raise web.HTTPServiceUnavailable(text=f"{error}\n") from None

    def _processor(self, region: str) -> Processor:
        """The one that has the region, or else any."""
        return self._present.owner(region) or self._runtime.processors[0]


def _get(
    name: str, kind: type[Arguments], answer: Callable[[Arguments], Awaitable[Any]]
) -> web.RouteDef:
    async def handle(request: web.Request) -> web.Response:
        arguments = msgspec.convert(dict(request.query), kind, strict=False)
        return _json(await answer(arguments))

    return web.get(f"/api/{name}", handle)


def _post(
    name: str, kind: type[Arguments], act: Callable[[Arguments], Awaitable[Any]]
) -> web.RouteDef:
    async def handle(request: web.Request) -> web.Response:
        # No browser sends this type to another site unless that site allows it.
        if request.content_type != "application/json":
            raise web.HTTPUnsupportedMediaType(text="send application/json\n")
        arguments = msgspec.json.decode(await request.read(), type=kind)
        return _json(await act(arguments))

    return web.post(f"/api/{name}", handle)


def _reason(error: OSError) -> str | None:
    """For a name that does not resolve, the number is negative and not the system's."""
    if error.errno and error.errno > 0:
        return os.strerror(error.errno)
    return error.strerror


def _json(document: object) -> web.Response:
    return web.Response(body=msgspec.json.encode(document), content_type="application/json")


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
