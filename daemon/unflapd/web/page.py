"""The viewer as one HTML document, for the live page and for `replay --html` alike.

Its style and script are inside it, and its policy allows only those, by their hashes. So a report
needs no other file, and neither page can load anything from elsewhere.
"""

import base64
import gzip
import hashlib
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from string import Template

import msgspec

# The scripts of both pages. They share one scope, and each may use what comes before it.
_VIEWER = (
    "text.js",
    "elements.js",
    "address.js",
    "picture.js",
    "painter.js",
    "lanes.js",
    "timeline.js",
    "viewer.js",
)


def live_page() -> str:
    script = _read(*_VIEWER, "actions.js", "whatif.js", "live.js")
    return _render("live", script, "connect-src 'self'")


def write_report(document: Mapping[str, object], path: Path) -> None:
    """`document` has a title, a summary, a timeline for each region, pictures and findings."""
    data = _base64(gzip.compress(msgspec.json.encode(document), 4, mtime=0))
    page = _render("report", _read(*_VIEWER, "report.js"), "connect-src 'none'", data)
    path.write_text(page, "utf-8")


def _render(mode: str, script: str, connections: str, data: str = "") -> str:
    style = _read("style.css")
    policy = (
        f"default-src 'none'; img-src data:; style-src {_digest(style)}; "
        f"script-src {_digest(script)}; {connections}; base-uri 'none'; form-action 'none'; "
        "require-trusted-types-for 'script'"
    )
    icon = f"data:image/svg+xml;base64,{_base64(_read('icon.svg').encode())}"
    template = Template(_read("page.html"))
    return template.substitute(
        mode=mode, policy=policy, icon=icon, style=style, script=script, data=data
    )


def _read(*names: str) -> str:
    folder = files(__package__) / "viewer"
    return "".join((folder / name).read_text("utf-8") for name in names)


def _digest(text: str) -> str:
    return f"'sha256-{_base64(hashlib.sha256(text.encode()).digest())}'"


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
