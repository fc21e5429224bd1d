"""The HTTP server. It shares the daemon's thread, so it never waits and rations its own time."""

import asyncio
import contextlib
import logging
import os
import time
from collections.abc import AsyncIterator, Callable
from importlib.resources import files
from itertools import count

import msgspec
from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler, Middleware
from prometheus_client.exposition import choose_encoder

from unflap import InputError
from unflapd.config.schema import Http
from unflapd.runtime.processor import Status
from unflapd.web import access, metrics
from unflapd.web.monitor import Monitor
from unflapd.web.status import Shown
from unflapd.web.views import Views

MAX_VIEWERS = 64
_BEAT = 0.2  # seconds between pushes of the open region
_OVERVIEW_BEATS = 5
_SHARE = 0.02  # of the processor, for all viewers together; beyond it, pushes come more slowly
_PATIENCE = 30.0  # with a browser that has stopped reading
_ASSETS = {
    "index.html": "text/html",
    **dict.fromkeys(("style.css", "live.css"), "text/css"),
    "icon.svg": "image/svg+xml",
    **dict.fromkeys(("draw.js", "picture.js", "region.js", "live.js"), "text/javascript"),
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}

# aiohttp quotes a malformed request in its log, and that may hold the token.
_log = logging.Logger("http", logging.ERROR)
_log.addFilter(lambda it: not (it.exc_info and isinstance(it.exc_info[1], HttpProcessingError)))


@contextlib.asynccontextmanager
async def serve_http(
    http: Http, engine: Shown, monitor: Monitor, status: Callable[[], Status]
) -> AsyncIterator[str]:
    """Serve until the block ends. `monitor` is the engine's observer. Yields the page's URL."""
    site = _Site(Views(engine, monitor), status)
    app = web.Application(middlewares=[_guard(access.read_token(http))])
    app.on_response_prepare.append(_add_headers)
    app.add_routes(
        [
            web.get("/events", site.events, allow_head=False),
            web.get("/metrics", site.metrics),
            web.get("/healthz", site.health),
            web.get("/{asset:[^/]*}", site.asset),
        ]
    )
    runner = web.AppRunner(
        app, access_log=None, logger=_log, handler_cancellation=True, shutdown_timeout=0.05
    )
    await runner.setup()
    try:
        host, port = http.address
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            # For a name that does not resolve, the number is negative and not the system's.
            reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            raise InputError(f"cannot listen on {http.listen}: {reason}") from None
        monitor.warm_up(engine)
        yield f"http://{f'[{host}]' if ':' in host else host}:{runner.addresses[0][1]}/"
    finally:
        await runner.cleanup()


def _guard(token: str | None) -> Middleware:
    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        if token is None:
            if not access.names_loopback(request.headers.get("Host", "")):
                raise web.HTTPForbidden(text="use localhost or 127.0.0.1, or set a token\n")
        elif not access.presents(token, request.headers.get("Authorization", "")):
            if request.path == "/healthz":  # a probe learns whether all is well, and no more
                failing = (await handler(request)).status != 200
                return web.Response(
                    status=503 if failing else 200, text="not ok\n" if failing else "ok\n"
                )
            raise web.HTTPUnauthorized(
                text="give the token as the password, or as a bearer token\n",
                headers={"WWW-Authenticate": 'Basic realm="unflap"'},
            )
        return await handler(request)

    return guard


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


class _Site:
    def __init__(self, views: Views, status: Callable[[], Status]) -> None:
        self._views, self._status = views, status
        self._registry = metrics.registry(views.engine, status)
        self._assets = {name: (files(__package__) / "static" / name) for name in _ASSETS}
        self._viewers = 0

    async def asset(self, request: web.Request) -> web.Response:
        name = request.match_info["asset"] or "index.html"
        if name not in _ASSETS:
            raise web.HTTPNotFound
        body = self._assets[name].read_bytes()
        return web.Response(body=body, content_type=_ASSETS[name], charset="utf-8")

    async def metrics(self, request: web.Request) -> web.Response:
        encode, kind = choose_encoder(request.headers.get("Accept", ""))
        return web.Response(body=encode(self._registry), headers={"Content-Type": kind})

    async def health(self, _: web.Request) -> web.Response:
        problems = self._status().problems
        text = "\n".join(problems) or "ok"
        return web.Response(status=503 if problems else 200, text=f"{text}\n")

    async def events(self, request: web.Request) -> web.StreamResponse:
        if self._viewers >= MAX_VIEWERS:
            raise web.HTTPServiceUnavailable(text=f"{MAX_VIEWERS} pages are open already\n")
        response = web.StreamResponse(
            headers={"Content-Type": "text/event-stream", "X-Accel-Buffering": "no"}
        )
        self._viewers += 1
        try:
            await response.prepare(request)
            await self._push(request, response)
        except (ConnectionError, TimeoutError):
            if request.transport:
                request.transport.abort()
        finally:
            self._viewers -= 1
        return response

    async def _push(self, request: web.Request, response: web.StreamResponse) -> None:
        """Each push is the whole present, made once the last has left. So nothing queues up."""
        search, group, name = (request.query.get(key, "") for key in ("search", "group", "region"))
        for beat in count():
            began, now = time.thread_time(), time.time()
            update: dict[str, object] = {}
            if not name or beat % _OVERVIEW_BEATS == 0:
                update["overview"] = self._views.overview(now, search, group)
                update["problems"] = self._status().problems
            if name:
                update["region"] = self._views.region(name, now)
            cost = time.thread_time() - began
            pause = max(_BEAT * (1 if name else _OVERVIEW_BEATS), cost * self._viewers / _SHARE)
            update["pause"] = pause
            async with asyncio.timeout(_PATIENCE):
                await response.write(b"data: %b\n\n" % msgspec.json.encode(update))
            await asyncio.sleep(pause)
