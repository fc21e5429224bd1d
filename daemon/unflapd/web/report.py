"""`replay --html`: one file that needs nothing else, drawn by the live page's own script."""

import base64
import hashlib
from importlib.resources import files
from pathlib import Path
from string import Template

import msgspec
import numpy as np

from unflapd.tools.replay.comparison import Comparison


def write_report(comparison: Comparison, path: Path) -> None:
    sequences = [
        {
            "region": each.region,
            "start": each.start,
            "forced": np.flatnonzero(each.forced).tolist(),
            **{
                name: getattr(each, name).tolist()
                for name in ("truth", "independent", "offline", "online")
            },
        }
        for each in comparison.sequences
    ]
    document = {"labels": comparison.names, "summary": comparison.summary, "sequences": sequences}
    style, script = _read("style.css", "report.css"), _read("draw.js", "report.js")
    page = Template(_read("report.html")).substitute(
        policy=f"default-src 'none'; img-src data:; style-src {_digest(style)}; "
        f"script-src {_digest(script)}",
        icon=f"data:image/svg+xml;base64,{_base64(_read('icon.svg').encode())}",
        style=style,
        script=script,
        # Without a "<", no name can close the element that holds the data.
        data=msgspec.json.encode(document).decode().replace("<", r"\u003c"),
    )
    path.write_text(page, "utf-8")


def _read(*names: str) -> str:
    return "".join((files(__package__) / "static" / name).read_text("utf-8") for name in names)


def _digest(text: str) -> str:
    return f"'sha256-{_base64(hashlib.sha256(text.encode()).digest())}'"


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
