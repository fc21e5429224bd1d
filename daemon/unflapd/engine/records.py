"""The stored form: one record of named fields for each region, and a few others.

`Record` and the types in it list what is kept. Fields go by name, and those at their default are
left out, so a new field needs no migration. One that is renamed or changes its meaning does.
"""

from collections.abc import Iterator, Mapping
from typing import TypeAlias

import msgspec
from msgspec.structs import astuple

from unflapd.engine.by_frame import ByFrame, StoredRow
from unflapd.engine.by_time import ByTime
from unflapd.engine.inputs import Input, StoredInput
from unflapd.engine.region import Region, StoredRegion

# A record's key is a region's name, or starts with #, which no name holds. None deletes it.
Records: TypeAlias = dict[str, bytes | None]

CLOCK = "#clock"


class Record(msgspec.Struct, omit_defaults=True, gc=False):
    region: StoredRegion
    inputs: list[tuple[StoredInput, bytes]]  # each with its scorer's memory
    by_frame: StoredRow | None = None
    by_time: ByTime | None = None


encode = msgspec.msgpack.Encoder().encode
load = msgspec.msgpack.Decoder(Record).decode
_REGION, _INPUT = len(StoredRegion.__struct_fields__), len(StoredInput.__struct_fields__)


def region_names(records: Mapping[str, bytes]) -> Iterator[str]:
    return (key for key in records if not key.startswith("#"))


def save(region: Region, backgrounds: bool = True) -> bytes:
    decoding = region.decoding
    inputs = [
        (StoredInput(*astuple(input)[:_INPUT]), _memory(input) if backgrounds else b"")
        for input in region.inputs
    ]
    stored = StoredRegion(*astuple(region)[:_REGION])
    if isinstance(decoding, ByFrame):
        return encode(Record(stored, inputs, by_frame=decoding.save()))
    return encode(Record(stored, inputs, by_time=decoding))


def _memory(input: Input) -> bytes:
    if isinstance(decoding := input.region.decoding, ByFrame):
        pipeline = decoding.pipeline
        return pipeline.memory[decoding.row].tobytes() if pipeline.learns else b""
    return b"" if input.memory is None else input.memory.tobytes()
