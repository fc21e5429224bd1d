"""The stored form: one record of named fields for each region, and a few others.

`StoredRegion` and `StoredInput` list what is kept. Fields go by name, and those at their default
are left out, so a new field needs no migration. One that is renamed or changes its meaning does.
"""

from collections.abc import Iterator, Mapping
from typing import TypeAlias

import msgspec
from msgspec.structs import astuple

from unflapd.engine.inputs import Input, StoredInput
from unflapd.engine.region import Region, StoredRegion

# A record's key is a region's name, or starts with #, which no name holds. None deletes it.
Records: TypeAlias = dict[str, bytes | None]

CLOCK = "#clock"


class Record(msgspec.Struct, omit_defaults=True, gc=False):
    region: StoredRegion
    inputs: list[tuple[StoredInput, bytes]]  # each with its scorer's memory
    row: bytes = b""  # the decoder's, where the region goes by frame
    penalty: float = 0.0  # which that row's costs were reached under


encode = msgspec.msgpack.Encoder().encode
load = msgspec.msgpack.Decoder(Record).decode
_REGION, _INPUT = len(StoredRegion.__struct_fields__), len(StoredInput.__struct_fields__)


def region_names(records: Mapping[str, bytes]) -> Iterator[str]:
    return (key for key in records if not key.startswith("#"))


def save(region: Region, backgrounds: bool = True) -> bytes:
    inputs = [
        (StoredInput(*astuple(input)[:_INPUT]), _memory(input) if backgrounds else b"")
        for input in region.inputs
    ]
    record = Record(StoredRegion(*astuple(region)[:_REGION]), inputs)
    if pipeline := region.pipeline:
        record.row, record.penalty = pipeline.bank.save(region.row), float(pipeline.model.penalty)
    return encode(record)


def _memory(input: Input) -> bytes:
    if pipeline := input.region.pipeline:
        return pipeline.memory[input.region.row].tobytes() if pipeline.learns else b""
    return b"" if input.memory is None else input.memory.tobytes()
