"""The engine's trace, kept in SQLite so that it can be shown, explained and played again.

recorder   cuts the trace into pieces on the daemon's loop, and hands them to the `writer`
writer     a thread, so that no trouble with the disk can hold up an alert
database   the tables, and all that changes them
records    events as rows, and back; `packing` does the same for readings
reading    gives traces back
labels     what the user has said of the past
format1    imports what unflap 0.2 wrote
listing    for `unflap history`, with `inputs` for how each of them stands
"""
