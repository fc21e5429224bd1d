"""Recordings of every form, read as one stream of bounded pieces. See `docs/recordings.md`.

`recording` tells the form of a file, and hands it to a reader:

| Form | Reader |
|---|---|
| MQTT traffic | `capture` for unflap's own, `logs` for other tools' |
| JSON Lines, `.npz`, a folder of images | `jsonl`, `arrays`, `images` |
| Tables | `tables` |

A table passes several steps. `splitting`, `exports` or `records` make rows of cells. `sheet` and
`headers` find the data among those. `roles`, `series` and `time_columns` say what each column
means. `observations`, `numbers`, `times` and `truth` read the cells.
"""

from unflapd.recordings.intervals import Intervals
from unflapd.recordings.items import Chunk, Item, Selection
from unflapd.recordings.recording import Recording

__all__ = ["Chunk", "Intervals", "Item", "Recording", "Selection"]
