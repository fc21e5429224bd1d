"""What an engine counts."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from unflap.arrays import Ints
from unflap.decoding.bank import MAX_LAG


@dataclass(slots=True)
class Stats:
    """Running totals since the engine started."""

    frames: int = 0
    missing: int = 0  # frames that were no evidence
    duplicates: int = 0
    gaps: int = 0
    alerts: int = 0
    forced: int = 0
    refusals: Counter[str] = field(default_factory=Counter)  # by kind
    # How many decisions on frames came with each delay.
    delays: Ints = field(default_factory=lambda: np.zeros(MAX_LAG + 1, np.int64))
