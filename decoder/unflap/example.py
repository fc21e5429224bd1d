"""A labelled sequence: what models are fitted to and judged on."""

from dataclasses import dataclass

from unflap.arrays import Floats, Ints


@dataclass(frozen=True)
class Example:
    """One region's frames from start to end."""

    name: str
    frames: Floats  # (T, *shape), NaN where missing
    labels: Ints  # (T,), indices into the label names, negative where unlabelled
    times: Floats | None = None  # (T,), seconds
