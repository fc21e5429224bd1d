"""What a stored region's numbers mean, so that they can be read after the config has changed."""

import msgspec
from xxhash import xxh3_64_hexdigest

from unflap.arrays import Shape


class Layout(msgspec.Struct, frozen=True):
    reading: str  # a fingerprint of the topic, and of how its payloads are read
    scorer: str  # and one of the scorer
    shape: Shape
    penalty: float
    lag: int
    labels: tuple[str, ...]
    state_labels: tuple[int, ...]

    @property
    def key(self) -> str:
        return fingerprint(self)


def fingerprint(value: object) -> str:
    return xxh3_64_hexdigest(msgspec.json.encode(value, enc_hook=float))
