"""From the bytes of a message to frames. `docs/payloads.md` lists every form that is read.

`reader` leads a payload through the steps:

1. `documents` parses JSON.
2. `picking` finds the observation in it, with `selection` for a source's `select`.
3. `lists`, `text`, `units`, `words` and `binary` turn the observation into numbers.
4. `layout` gives those their shape, and `batches` joins several frames.
5. `marks` reads `seq`, `ts` and `end`, and `times` says what time a `ts` stands for.
"""

from unflapd.payloads.reader import Reader
from unflapd.payloads.times import seconds_of
from unflapd.payloads.words import says_online

__all__ = ["Reader", "says_online", "seconds_of"]
