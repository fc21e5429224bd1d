"""`unflap history`."""

import time
from collections.abc import Iterable, Sequence
from typing import Annotated, Any

import typer
from typer import Option

from unflapd.cli import options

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

    from unflapd.history import listing
    from unflapd.history.inputs import standings
    from unflapd.history.reading import open_histories
    from unflapd.text.terminal import note

    start = time.time() - options.span("--since", since)
    settings = options.configure(config)
    events = []
    inputs = []
    with open_histories(settings) as histories:
        for past in histories:
            events += listing.happenings(past, region, start)
            inputs += standings(past, region, settings.sources if config else None)
            for complaint in past.complaints:
                note(complaint)
    events.sort(key=listing.moment)
    if region and not any(event["region"] for event in events):
        note(f"nothing has happened in a region called {region!r}{' in that time' * bool(since)}")

    if as_json:
        document = {
            "events": [_dated(event) for event in events],
            "inputs": [_dated(input._asdict()) for input in inputs],
        }
        typer.echo(msgspec.json.encode(document).decode())
        return
    typer.echo(_columns(map(listing.describe, events)) or "Nothing has happened.")
    # Without a region, only those in trouble, each beside the others of its region.
    troubled = {input.region for input in inputs if input.health != "live"}
    if shown := [input for input in inputs if region or input.region in troubled]:
        typer.echo("\nInputs, as last recorded:")
        typer.echo(_columns(map(listing.describe_standing, shown)))


def _dated(document: dict[str, Any]) -> dict[str, Any]:
    from unflapd.runtime.publications import timestamp

    times = {key: document.get(key) for key in _TIMES}
    return document | {key: timestamp(value) for key, value in times.items() if value is not None}


def _columns(rows: Iterable[Sequence[str]]) -> str:
    """Plain ones: a month is too many rows for a table that measures each."""
    from unflapd.text.terminal import printable

    cells = [[printable(cell).replace("\n", "\\n") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    widths[-1:] = [0]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
