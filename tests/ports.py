"""Ports for servers that start a moment later, or start again."""

import contextlib
import itertools
import os
import socket

# Below the ports that Linux gives to outgoing connections, and a block for each test process.
_FIRST, _BLOCK, _BLOCKS = 16_000, 1000, 16
_NUMBER = int(os.environ.get("PYTEST_XDIST_WORKER", f"gw{os.getpid()}").removeprefix("gw"))
_START = _FIRST + _NUMBER % _BLOCKS * _BLOCK
_PORTS = itertools.cycle(range(_START, _START + _BLOCK))


def free_port():
    for port in itertools.islice(_PORTS, _BLOCK):
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise RuntimeError(f"no free port from {_START} on")
