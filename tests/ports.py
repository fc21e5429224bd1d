"""Ports for servers that start a moment later, or start again."""

import contextlib
import itertools
import socket

# Below the ports that Linux gives to outgoing connections, and a block for each test process.
_FIRST, _BLOCK, _BLOCKS = 16_000, 250, 64


def _claim_block():
    """The socket on a block's first port keeps other test processes out of it."""
    for start in range(_FIRST, _FIRST + _BLOCKS * _BLOCK, _BLOCK):
        with contextlib.suppress(OSError):
            return start, socket.create_server(("127.0.0.1", start))
    raise RuntimeError("too many test processes run at once")


_START, _CLAIM = _claim_block()
_PORTS = itertools.cycle(range(_START + 1, _START + _BLOCK))


def free_port():
    for port in itertools.islice(_PORTS, _BLOCK):
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise RuntimeError(f"no free port from {_START} on")
