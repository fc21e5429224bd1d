"""What `seq` says of an input's frames: which have come before, and how many were lost."""

from dataclasses import dataclass

import msgspec
from xxhash import xxh3_64_digest

from unflapd.payloads.messages import Frames, Mark

RECENT = 32  # frames and messages that are remembered

_DIGEST_BYTES = 8
_encode = msgspec.msgpack.Encoder().encode


@dataclass(slots=True)
class Numbering:
    seq: int | None = None
    recent_frames: bytes = b""  # digests
    recent_messages: bytes = b""

    def new_frames(self, frames: Frames, marks: list[Mark]) -> list[int]:
        """The places of those that do not repeat a recent frame's mark and content."""
        digests = {}  # by place, of the frames that have a `seq`
        for place, mark in enumerate(marks):
            if mark.seq is not None:
                digests[place] = xxh3_64_digest(frames.values[place].tobytes() + _encode(mark))
        if len(digests) > 1:  # a long message pushes its own frames out of the recent ones
            message_digest = xxh3_64_digest(b"".join(digests.values()))
            if message_digest in self.recent_messages:
                return [place for place in range(len(marks)) if place not in digests]
            self.recent_messages = _remember(self.recent_messages, message_digest)
        new_places = []
        for place in range(len(marks)):
            digest = digests.get(place)
            if digest is None:
                new_places.append(place)
            elif digest not in self.recent_frames:
                new_places.append(place)
                self.recent_frames = _remember(self.recent_frames, digest)
        return new_places

    def count_skipped(self, seq: int | None) -> int:
        """Take the next `seq`, and say how many it leaves out. A step back is a restart."""
        if seq is None:
            return 0
        last = self.seq
        self.seq = seq
        if last is None or seq <= last:
            return 0
        return seq - last - 1


def _remember(digests: bytes, digest: bytes) -> bytes:
    return (digests + digest)[-RECENT * _DIGEST_BYTES :]
