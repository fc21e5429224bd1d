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
_PLAIN, _COMPRESSED, _PACKED = b"\1", b"\2", b"\3"  # zeros are what damage leaves
_SCALE = 1e6
_LEVELS = 250
_ROUGH = np.int64(-1 << 45)  # keeps a float's sign, its exponent and seven bits more
_NUMBERS = ("order", "time", "clock", "waited", "sent", "level", "flags")
_TIME, _CLOCK = 1, 2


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
        return _COMPRESSED + zlib.compress(content, 1) if alone else _PLAIN + content
    rows = np.frombuffer(content, kind)
    starts = range(0, len(rows), _MOST_ROWS)
    blocks = [_pack_block(channel, rows[start : start + _MOST_ROWS]) for start in starts]
    packed = msgspec.msgpack.encode(blocks)
    return _PACKED + zlib.crc32(packed).to_bytes(4) + packed


def unpack(channel: Channel, packed: bytes) -> bytes:
    """Raises ValueError or zlib.error if it is damaged."""
    if packed[:1] == _PLAIN:
        return packed[1:]
    if packed[:1] == _COMPRESSED:
        return zlib.decompress(packed[1:])
    if zlib.crc32(packed[5:]).to_bytes(4) != packed[1:5]:
        raise ValueError("a block of readings is damaged")
    return b"".join([_unpack_block(channel, block) for block in _decode(packed[5:])])


def _pack_block(channel: Channel, rows: Rows) -> _Block:
    columns = np.vstack([*(rows[name] for name in _NUMBERS), rows["values"].T])
    _round(channel, rows, columns)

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

    planes = np.ascontiguousarray(words.T, "<i8").view(np.uint8).T
    varies = (planes != planes[:, :1]).any(axis=1)
    compressor = zlib.compressobj(wbits=-15, strategy=zlib.Z_RLE)
    pieces = [compressor.compress(planes[:, 0].tobytes())]
    for plane in planes[varies]:  # each gets a code of its own
        pieces += compressor.compress(plane.tobytes()), compressor.flush(zlib.Z_BLOCK)
    pieces.append(compressor.flush())
    firsts = whole[:, 0].tolist()
    units = (units * is_decimal).tolist()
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
    levels = rows["level"]
    rests = (levels == 0) | (levels == 1)
    rounded = np.rint(levels * _LEVELS).clip(1, _LEVELS - 1) / _LEVELS
    columns[_NUMBERS.index("level")] = np.where(rests, levels, rounded)
    if channel.kind == "evidence":
        stays = rests[1:] & (levels[1:] == levels[:-1]) & (rows["flags"][:-1] & Flag.END == 0)
        costs = columns[len(_NUMBERS) :, 1:]
        with np.errstate(invalid="ignore"):
            behind = costs - costs.min(axis=0)
        np.copyto(costs, (behind.view(np.int64) & _ROUGH).view(np.float64), where=stays)
