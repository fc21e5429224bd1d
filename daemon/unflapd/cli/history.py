"""`unflap history`."""

import time
from typing import Annotated

import typer
from typer import Option

from unflapd.cli import options

_TIMES = ("time", "decided", "until")


def history(
    config: options.ConfigFile = None,
    region: Annotated[str | None, Option("--region", help="Only this region.")] = None,
    since: Annotated[
        str | None, Option("--since", metavar="SPAN", help="Only the last 2d, 3h or 10m.")
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """List past alerts, near misses, offline spells, refusals and restarts."""
    import msgspec

    from unflapd.history import listing
    from unflapd.history.reading import open_histories
    from unflapd.runtime.publications import timestamp
    from unflapd.terminal import note, printable

    start = time.time() - options.span("--since", since)
    found = []
    with open_histories(options.configure(config)) as histories:
        for past in histories:
            found += listing.happenings(past, region, start)
            for complaint in past.complaints:
                note(complaint)
    found.sort(key=listing.moment)
    if region and not any(each["region"] for each in found):
        note(f"nothing has happened in a region called {region!r}{' in that time' * bool(since)}")
    if as_json:
        for each in found:
            each.update({key: timestamp(each[key]) for key in _TIMES if key in each})
        typer.echo(msgspec.json.encode({"events": found}).decode())
        return
    # Plain columns: a month is too many rows for a table that measures each.
    rows = [
        [printable(cell).replace("\n", "\\n") for cell in listing.describe(each)] for each in found
    ]
    regions, whats = (max((len(row[at]) for row in rows), default=0) for at in (1, 2))
    lines = (f"{when}  {where:{regions}}  {what:{whats}}  {why}" for when, where, what, why in rows)
    typer.echo("\n".join(line.rstrip() for line in lines) or "Nothing has happened.")
