"""The board as a table that fits the terminal."""

import heapq
from datetime import datetime

from rich.console import Group
from rich.text import Text

from unflapd.terminal import printable, table
from unflapd.tools.watch.board import Board, Row

_OTHER_LINES = 6  # the heading, the table's head and the footer
_UNITS = ((86400, "d"), (3600, "h"), (60, "min"))


def render(board: Board, height: int, now: datetime) -> Group:
    rows, active = board.rows.values(), sum(row.active for row in board.rows.values())
    offline = sum(row.online is False for row in rows)
    counts = f"   regions: {len(rows):,}   active: {active:,}   offline: {offline:,}\n"
    listed = heapq.nsmallest(max(height - _OTHER_LINES, 1), rows, key=_order)
    shown = table("region", "state", "availability", "for", "alerts", left=3)
    for row in listed:
        availability = {True: "online", False: "offline", None: ""}[row.online]
        shown.add_row(
            _one_line(row.name),
            _one_line(f"{'●' if row.active else '○'} {row.state or 'undecided'}"),
            availability,
            _age((now - row.since).total_seconds()) if row.since else "",
            str(row.alerts),
            style="bold yellow" if row.active else "dim" if row.online is False else None,
        )
    footer = f"and {len(rows) - len(listed):,} more" if len(rows) > len(listed) else ""
    return Group(Text.assemble(_status(board), counts), shown, Text(footer, "dim"))


def _status(board: Board) -> Text:
    workers = {index: up for index, up in board.daemons.items() if index is not None}
    if board.problem:
        return Text(printable(board.problem), "bold red")
    if board.daemons.get(None):
        return Text("daemon online", "green")
    if workers:
        words = f"{sum(workers.values())} of {len(workers)} workers online"
        return Text(words, "green" if all(workers.values()) else "bold red")
    words = "daemon offline" if board.daemons else f"no daemon on {board.prefix}/status"
    return Text(words, "bold red")


def _order(row: Row) -> tuple[bool, bool, str]:
    return not row.active, row.online is False, row.name


def _one_line(text: str) -> Text:
    return Text(printable(text).replace("\n", r"\n"), no_wrap=True, overflow="ellipsis")


def _age(seconds: float) -> str:
    size, unit = next((each for each in _UNITS if seconds >= each[0]), (1, "s"))
    return f"{max(seconds, 0) // size:.0f} {unit}"
