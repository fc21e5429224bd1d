"""The engine's trace, stored in SQLite so that it can be shown, explained and played again.

recorder     cuts the trace into pieces on the daemon's loop, and hands them to the `writer`
unwritten    holds alerts in the daemon's state until the history has them
throttling   limits the refusals and pictures that are stored in a flood
writer       a thread, so that no trouble with the disk can hold up an alert
database     all that changes the tables, which `schema` describes
spool        the newest pieces, in a file that is cheaper to write than the database
records      events as rows, and back; `packing` does the same for readings
reading      gives traces back; `documents` turns their events into JSON
corrections  what the user has marked on the page
format1      imports what unflap 0.2 wrote
"""
