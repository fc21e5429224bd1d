"""The HTTP server: the page, the documents that it asks for, its actions, and the probes.

It shares the daemon's thread, so it never waits for a disk, and it rations its own time: each
answer tells the page how long to pause, so that all viewers together take a small share of a core.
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
from unflapd.notify.target import Target
from unflapd.runtime.commands import CommandError
from unflapd.runtime.reloading import Reloader
from unflapd.web import access
from unflapd.web.applying import Editor
from unflapd.web.page import live_page
from unflapd.web.past import Past
from unflapd.web.present import Present, Served

Arguments = TypeVar("Arguments")
Time = Annotated[float, msgspec.Meta(ge=0, le=1e11)]
Changes = dict[int, dict[str, str | float | None]]  # of settings, by source

_SHARE = 0.03  # of a core
_LONGEST_PAUSE = 5.0
_LARGEST_BODY = 2**16
_HEADERS = {
    "Content-Security-Policy": "frame-ancestors 'self'",  # the rest of the policy is in the page
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}

# aiohttp quotes a malformed request in its log, and that may hold the token.
_log = logging.Logger("http", logging.ERROR)
_log.addFilter(lambda it: not (it.exc_info and isinstance(it.exc_info[1], HttpProcessingError)))


class _Listing(msgspec.Struct):
    search: str = ""
    group: str = ""
    limit: int = 30


class _About(msgspec.Struct):
    region: str


class _AboutAlert(_About):
    alert: str


class _AboutSpan(_About):
    start: Time
    end: Time
    points: int = 600  # of a timeline
    at: Time | None = None  # where a timeline's values are read
    changes: Changes = {}
    state: str | None = None  # that was missed


class _Order(_About):
    command: msgspec.Raw


class _AboutLabel(msgspec.Struct):
    label: str


class _Application(msgspec.Struct):
    changes: Changes
    version: str


class _AboutApplied(msgspec.Struct):
    applied: str


class Server:
    """`targets` are those of the notifications, and may change."""

    def __init__(
        self,
        runtime: Served,
        past: Past,
        targets: Mapping[str, Target],
        reloader: Reloader | None = None,
    ) -> None:
        self._runtime, self._past, self._targets = runtime, past, targets
        self._present = Present(runtime.processors)
        self._editor = Editor(self._present, reloader)
        self._rested = 0.0  # when the time that the viewers have taken is paid off
        self.reload(runtime.config)

    def reload(self, config: Config) -> None:
        """Take a new token or cap. A new address needs a restart."""
        self._config, self._token = config, access.read_token(config.http)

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
                # For a name that does not resolve, the number is negative and not the system's.
                own = error.errno and error.errno > 0
                reason = os.strerror(error.errno or 0) if own else error.strerror
                raise InputError(f"cannot listen on {self._config.http.listen}: {reason}") from None
            yield f"http://{f'[{host}]' if ':' in host else host}:{runner.addresses[0][1]}/"
        finally:
            await runner.cleanup()

    def _routes(self) -> list[web.RouteDef]:
        past, get, post = self._past, self._get, self._post
        editor = self._editor
        return [
            web.get("/", self._page),
            web.get("/metrics", self._metrics),
            web.get("/healthz", self._health),
            get("overview", _Listing, self._overview),
            get("region", _About, self._region),
            get("recent", _Listing, lambda it: past.recent(limit=it.limit)),
            get("picture", _AboutAlert, lambda it: past.picture(it.region, it.alert)),
            get("timeline", _AboutSpan, self._timeline),
            post("what-if", _AboutSpan, self._what_if),
            # A page that is closed must not stop these halfway.
            post("apply", _Application, lambda it: shield(editor.apply(it.changes, it.version))),
            post("undo", _AboutApplied, lambda it: shield(editor.undo(it.applied))),
            post("reload", dict, lambda _: shield(editor.reload())),
            post("missed", _AboutSpan, lambda it: past.mark_missed(*_span(it), it.state)),
            post("wrong", _AboutAlert, lambda it: past.mark_wrong(it.region, it.alert)),
            post("unmark", _AboutLabel, lambda it: past.unmark(it.label)),
            post("command", _Order, self._command),
        ]

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        headers = request.headers
        if refusal := access.refusal(request.remote, headers.get("Host", ""), self._token):
            raise web.HTTPForbidden(text=f"{refusal}\n")
        if request.path != "/healthz" and not self._admits(request):
            # The page's own requests get no challenge, or the browser would ask again and again.
            own = request.path.startswith("/api/")
            raise web.HTTPUnauthorized(
                text="give the token as the password, or as a bearer token\n",
                headers={} if own else {"WWW-Authenticate": 'Basic realm="unflap"'},
            )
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

    def _get(
        self, name: str, kind: type[Arguments], answer: Callable[[Arguments], Awaitable[Any]]
    ) -> web.RouteDef:
        async def handle(request: web.Request) -> web.Response:
            began = time.process_time()
            response = _json(await answer(msgspec.convert(dict(request.query), kind, strict=False)))
            response.headers["Unflap-Pause"] = f"{self._charge(time.process_time() - began):.2f}"
            return response

        return web.get(f"/api/{name}", handle)

    def _post(
        self, name: str, kind: type[Arguments], act: Callable[[Arguments], Awaitable[Any]]
    ) -> web.RouteDef:
        async def handle(request: web.Request) -> web.Response:
            # No browser sends this type to another site without that site's leave.
            if request.content_type != "application/json":
                raise web.HTTPUnsupportedMediaType(text="send application/json\n")
            return _json(await act(msgspec.json.decode(await request.read(), type=kind)))

        return web.post(f"/api/{name}", handle)

    def _charge(self, seconds: float) -> float:
        """Count this much CPU time. Returns how long the viewer should now pause."""
        now = time.monotonic()
        pause = min(max(self._rested - now, 0) + seconds / _SHARE, _LONGEST_PAUSE)
        self._rested = now + pause
        return pause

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
        if not (problems := self._runtime.status().problems):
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
            owner = self._present.owner(about.region) or self._runtime.processors[0]
            now = time.time()
            outage = now - owner.uptime.away, now
        return await self._past.timeline(*_span(about), about.points, about.at, outage)

    async def _what_if(self, about: _AboutSpan) -> object:
        preview = await self._editor.preview(about.region, about.changes)
        return await self._past.what_if(*_span(about), about.changes) | preview

    async def _command(self, order: _Order) -> None:
        """It answers once the command has been obeyed and stored."""
        payload = bytes(order.command)
        owner = self._present.owner(order.region) or self._runtime.processors[0]
        owner.engine.check_command(order.region, payload)
        topic = topics.fill(self._config.command_topic, {topics.REGION: order.region})
        try:
            await self._runtime.obey(topic, payload)
        except CommandError as error:
            raise web.HTTPServiceUnavailable(text=f"{error}\n") from None


def _span(about: _AboutSpan) -> tuple[str, float, float]:
    return about.region, about.start, about.end


def _json(document: object) -> web.Response:
    return web.Response(body=msgspec.json.encode(document), content_type="application/json")


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
