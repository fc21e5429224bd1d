"""Messages in, events out. The engine does no I/O and reads no clock.

The daemon, `replay` and a cluster worker all drive this one engine, and how messages fall into
batches never changes a decision. That is why a replay says something about production.

    engine    finds a message's regions by its `routes`, and runs the `timers`
    feed      a source's model and settings: what a reading is worth
    inputs    one topic of a region: its last reading, and whether that still counts
    region    weighs its inputs, decodes, and raises the events. Nothing else changes a region
    pipeline  scores and decodes the frames of many regions in one call
    records   the stored form
"""

from unflapd.engine.engine import Engine

__all__ = ["Engine"]
