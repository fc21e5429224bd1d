"""Messages in, events out. The engine does no I/O and reads no clock.

The daemon, `replay` and a cluster worker all drive this one engine, and how messages fall into
batches never changes a decision. That is why a replay says something about production.
"""

from unflapd.engine.engine import Engine

__all__ = ["Engine"]
