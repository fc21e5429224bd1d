"""The page while the daemon is not running. It says why, and gives way once the daemon is."""

import html

from aiohttp import web

from unflapd.app.supervisor import OwnerNote
from unflapd.config.schema import Http
from unflapd.text.logs import log
from unflapd.web import access

# Reloading by the clock could hit the moment at which nothing listens, and stay on the error.
_PAGE = """\
<!doctype html>
<html lang="en">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>unflap</title>
<body style="font: 1rem/1.5 system-ui; max-width: 40rem; margin: 3rem auto; padding: 0 1rem">
<h1>unflap</h1>
<p role="status">{sentence}</p>
<pre style="white-space: pre-wrap">{detail}</pre>
<script>
  setInterval(async () => {{
    const answer = await fetch(location.href).catch(() => null);
    if (answer?.ok && answer.headers.get("Unflap-Notice") !== "{version}") location.reload();
  }}, 2000);
</script>
"""


class WaitingPage:
    def __init__(self, listen: str) -> None:
        self._address = Http(listen=listen).address
        self._note = OwnerNote("")
        self._runner: web.ServerRunner | None = None

    async def show(self, note: OwnerNote) -> None:
        if note != self._note:
            log.warning("not running", why=note.sentence, detail=note.detail)
        self._note = note
        if self._runner is None:
            server = web.Server(self._answer, access_log=None)
            runner = web.ServerRunner(server, shutdown_timeout=0.05)
            await runner.setup()
            await web.TCPSite(runner, *self._address).start()
            self._runner = runner

    async def close(self) -> None:
        if self._runner:
            await self._runner.cleanup()
        self._runner = None

    async def _answer(self, request: web.BaseRequest) -> web.Response:
        if refusal := access.refusal(request.remote, request.host, None):
            return web.Response(status=403, text=f"{refusal}\n")
        note = self._note
        if request.path != "/":
            return web.Response(status=503, text=f"{note.sentence}\n")
        version = str(hash(note))
        page = _PAGE.format(
            sentence=html.escape(note.sentence), detail=html.escape(note.detail), version=version
        )
        headers = {"Unflap-Notice": version, "Cache-Control": "no-store"}
        return web.Response(text=page, content_type="text/html", headers=headers)
