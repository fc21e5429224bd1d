"""From the bytes of a message to frames. `docs/payloads.md` lists every form that is read.

`reader` finds the observation, `documents`, `text` and `binary` turn it into numbers, and `layout`
gives those their shape. `quick` is a short cut through all that for the plainest messages.
`selection` runs a source's `select`, and `units` reads a number that comes with its unit.
`times` reads the time that a device puts on a reading.
"""

from unflapd.payloads.reader import Reader
from unflapd.payloads.times import seconds_of
from unflapd.payloads.words import says_online

__all__ = ["Reader", "says_online", "seconds_of"]
