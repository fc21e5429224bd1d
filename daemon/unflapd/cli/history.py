"""`unflap history`."""

import time
from collections.abc import Iterable, Sequence
from typing import Annotated, Any

import typer
from typer import Option

from unflapd.cli import options
from unflapd.text.times import timestamp

_TIMES = ("time", "decided", "until", "since", "heard")


def history(
    config: options.ConfigFile = None,
    region: Annotated[str | None, Option("--region", help="Only this region.")] = None,
    since: Annotated[
        str | None, Option("--since", metavar="SPAN", help="Only the last 2d, 3h or 10m.")
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """List past alerts, near misses, offline spells, refusals and restarts, and inputs' health."""
    import msgspec

    from unflapd.history.reading import open_histories
    from unflapd.text.terminal import note
    from unflapd.tools.history import listing
    from unflapd.tools.history.inputs import standings

    start = time.time() - options.span("--since", since)
    settings = options.configure(config)
    sources = settings.sources if config else None
    entries = []
    inputs = []
    with open_histories(settings) as histories:
        for past in histories:
            entries += listing.entries(past, region, start)
            inputs += standings(past, region, sources)
            for complaint in past.complaints:
                note(complaint)
    entries.sort(key=listing.known_at)
    if region and not any(entry["region"] for entry in entries):
        message = f"nothing has happened in a region called {region!r}"
        if since:
            message += " in that time"
        note(message)

    if as_json:
        document = {
            "events": [_with_timestamps(entry) for entry in entries],
            "inputs": [_with_timestamps(input._asdict()) for input in inputs],
        }
        typer.echo(msgspec.json.encode(document).decode())
        return
    typer.echo(_columns(map(listing.describe, entries)) or "Nothing has happened.")
    if not region:  # only those in trouble, each beside the others of its region
        troubled = {input.region for input in inputs if input.health != "live"}
        inputs = [input for input in inputs if input.region in troubled]
    if inputs:
        typer.echo("\nInputs, as last recorded:")
        typer.echo(_columns(input.describe() for input in inputs))


def _with_timestamps(document: dict[str, Any]) -> dict[str, Any]:
    dated = dict(document)
    for key in _TIMES:
        if document.get(key) is not None:
            dated[key] = timestamp(document[key])
    return dated


def _columns(rows: Iterable[Sequence[str]]) -> str:
    """Aligned here, because rich's tables are too slow for a month of rows."""
    from unflapd.text.terminal import printable

    table = []
    for row in rows:
        table.append([printable(cell).replace("\n", "\\n") for cell in row])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = []
    for cells in table:
        padded = map(str.ljust, cells[:-1], widths)
        lines.append("  ".join([*padded, cells[-1]]).rstrip())
    return "\n".join(lines)
