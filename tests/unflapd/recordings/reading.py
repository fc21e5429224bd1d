"""Reading a whole recording at once, to compare it with what was written."""

from types import SimpleNamespace

import numpy as np

from unflapd.config import Source
from unflapd.payloads import Reader
from unflapd.recordings import Recording, Selection


def recording(
    path, label=None, columns=None, progress=None, charset=None, by=None, time=None, **settings
):
    source = Source(**settings)
    selection = Selection(label, columns, charset, by, time).for_source(source)
    return Recording(path, Reader(source), selection, progress)


def read(path, **options):
    """Every frame in the order that it is yielded, with its region, label and time."""
    opened = recording(path, **options)
    chunks = list(opened)
    labels = [x for chunk in chunks if chunk.labels is not None for x in chunk.labels]
    return SimpleNamespace(
        values=np.concatenate([chunk.frames.values for chunk in chunks]),
        regions=[chunk.region for chunk in chunks for _ in chunk.frames.values],
        labels=[opened.labels[x] if x >= 0 else None for x in labels],
        times=[x for chunk in chunks if chunk.times is not None for x in chunk.times],
        chunks=chunks,
        columns=opened.columns,
        notes="\n".join(opened.notes),
    )
