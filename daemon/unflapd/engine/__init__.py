"""Messages in, events out. The engine does no I/O and reads no clock.

The daemon, `replay` and a cluster worker all drive this one engine, and how messages fall into
batches never changes a decision. That is why a replay says something about production.

    engine     finds a message's regions by its `routes`, and runs the `timers`
    feed       a source's model and settings: what a reading is worth
    inputs     one topic of a region: its last reading, and whether that still counts
    region     owns its inputs and its decoding, and raises the events
    by_time    decodes a region in seconds
    by_frame   decodes a region as a row of a `pipeline`, which runs many in one call
    records    the stored form
"""

from unflapd.engine.engine import Engine

__all__ = ["Engine"]
