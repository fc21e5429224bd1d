"""One series' rows as few bytes: a grid's frame takes about two, where its row has sixty.

A column of decimals, such as times in milliseconds or watts to a tenth, is kept as the steps
between whole numbers. Any other keeps its bits. Either way most bytes are then the same in every
row, and are stored once.

Nothing is lost, with two exceptions that cannot change a decision. A level is only drawn, and is
rounded. And where a grid's frame left its region at rest, any costs for the same label would have
done, so those keep two digits.
"""

import zlib

import msgspec
import numpy as np

from unflap.arrays import Floats
from unflapd.engine import Channel, Flag, Rows, row_type

_FEW_ROWS = 32  # are quicker to handle as they are
_MOST_ROWS = 4096  # at once, since the work on them takes ten times their memory
# The first byte says which form follows. None is zero, because that is what damage leaves.
_PLAIN = b"\1"
_COMPRESSED = b"\2"
_PACKED = b"\3"  # then a CRC-32, and a list of `_Block`
_SCALE = 1e6
_LEVELS = 250
_ROUGH = np.int64(-1 << 45)  # keeps a float's sign, its exponent and seven bits more
_NUMBERS = ("order", "time", "clock", "waited", "sent", "level", "flags")
_TIME = _NUMBERS.index("time")
_CLOCK = _NUMBERS.index("clock")


class _Block(msgspec.Struct, array_like=True):
    count: int
    firsts: list[int]  # of each column of decimals, in millionths
    units: list[int]  # of its steps; 0 for a column that keeps its bits
    varying: bytes  # a bit for each byte of a row: whether it differs between rows
    content: bytes  # the first row, and then each varying byte for all rows; compressed


_decode = msgspec.msgpack.Decoder(list[_Block]).decode


def pack(channel: Channel, content: bytes | bytearray, alone: bool = False) -> bytes:
    """Unless it is to be stored `alone`, a few rows are left for the caller to compress."""
    kind = row_type(channel.width)
    if len(content) < _FEW_ROWS * kind.itemsize:
        if alone:
            return _COMPRESSED + zlib.compress(content, 1)
        return _PLAIN + content
    rows = np.frombuffer(content, kind)
    starts = range(0, len(rows), _MOST_ROWS)
    blocks = [_pack_block(channel, rows[start : start + _MOST_ROWS]) for start in starts]
    packed = msgspec.msgpack.encode(blocks)
    return _PACKED + zlib.crc32(packed).to_bytes(4) + packed


def unpack(channel: Channel, packed: bytes) -> bytes:
    """Raises ValueError or zlib.error if it is damaged."""
    form = packed[:1]
    if form == _PLAIN:
        return packed[1:]
    if form == _COMPRESSED:
        return zlib.decompress(packed[1:])
    checksum = packed[1:5]
    blocks = packed[5:]
    if zlib.crc32(blocks).to_bytes(4) != checksum:
        raise ValueError("a block of readings is damaged")
    return b"".join([_unpack_block(channel, block) for block in _decode(blocks)])


def _pack_block(channel: Channel, rows: Rows) -> _Block:
    columns = np.vstack([*(rows[name] for name in _NUMBERS), rows["values"].T])
    _round(channel, rows, columns)

    # Each number becomes a word of 64 bits, in which as few bytes as possible ever change.
    with np.errstate(all="ignore"):
        whole = np.rint(columns * _SCALE)
        is_decimal = ((whole / _SCALE == columns) & (np.abs(whole) < 2**60)).all(axis=1)
    whole = np.where(is_decimal[:, np.newaxis], whole, 0).astype(np.int64)
    if is_decimal[_TIME] and is_decimal[_CLOCK]:  # they run alike
        whole[_TIME] -= whole[_CLOCK]
    steps = np.diff(whole, prepend=whole[:, :1])
    units = np.maximum(np.gcd.reduce(steps, axis=1), 1)
    steps //= units[:, np.newaxis]
    signless = (steps << 1) ^ (steps >> 63)  # 0, -1, 1, -2 become 0, 1, 2, 3
    words = np.where(is_decimal[:, np.newaxis], signless, columns.view(np.int64))

    # A plane is one byte of one column, for all rows.
    planes = np.ascontiguousarray(words.T, "<i8").view(np.uint8).T
    varies = (planes != planes[:, :1]).any(axis=1)
    compressor = zlib.compressobj(wbits=-15, strategy=zlib.Z_RLE)
    pieces = [compressor.compress(planes[:, 0].tobytes())]
    for plane in planes[varies]:  # each gets a code of its own
        pieces.append(compressor.compress(plane.tobytes()))
        pieces.append(compressor.flush(zlib.Z_BLOCK))
    pieces.append(compressor.flush())
    firsts = whole[:, 0].tolist()
    units = np.where(is_decimal, units, 0).tolist()
    return _Block(len(rows), firsts, units, np.packbits(varies).tobytes(), b"".join(pieces))


def _unpack_block(channel: Channel, block: _Block) -> bytes:
    varies = np.unpackbits(np.frombuffer(block.varying, np.uint8)).astype(np.bool_)
    content = np.frombuffer(zlib.decompress(block.content, wbits=-15), np.uint8)
    table = np.empty((block.count, len(varies)), np.uint8)
    table[:] = content[: len(varies)]
    table[:, varies] = content[len(varies) :].reshape(-1, block.count).T
    words = np.ascontiguousarray(table.view("<i8").T)

    units = np.array(block.units)[:, np.newaxis]
    steps = ((words >> 1) ^ -(words & 1)) * units
    steps[:, 0] = block.firsts
    whole = steps.cumsum(axis=1)
    if block.units[_TIME] and block.units[_CLOCK]:
        whole[_TIME] += whole[_CLOCK]
    columns = np.where(units > 0, whole / _SCALE, words.view(np.float64))
    rows = np.empty(block.count, row_type(channel.width))
    for name, column in zip(_NUMBERS, columns, strict=False):
        rows[name] = column
    rows["values"] = columns[len(_NUMBERS) :].T
    return rows.tobytes()


def _round(channel: Channel, rows: Rows, columns: Floats) -> None:
    """The two losses. A level at rest stays exactly 0 or 1, and no other becomes so."""
    levels = rows["level"]
    rests = (levels == 0) | (levels == 1)
    rounded = np.rint(levels * _LEVELS).clip(1, _LEVELS - 1) / _LEVELS
    columns[_NUMBERS.index("level")] = np.where(rests, levels, rounded)
    if channel.kind == "evidence":
        continues = rows["flags"][:-1] & Flag.END == 0
        stays = rests[1:] & (levels[1:] == levels[:-1]) & continues
        costs = columns[len(_NUMBERS) :, 1:]
        with np.errstate(invalid="ignore"):
            behind = costs - costs.min(axis=0)
        np.copyto(costs, (behind.view(np.int64) & _ROUGH).view(np.float64), where=stays)
