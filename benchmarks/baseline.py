"""The yardstick: a plain aiomqtt script that decodes the coverage frames with a fixed lag.

It stores nothing and checks nothing. With `relay` it does not even decode: it answers each frame
at once, which is the least latency that any MQTT client can have.

    python -m benchmarks.baseline PORT relay | WEIGHT WEIGHT WEIGHT WEIGHT
"""

import asyncio
import json
import sys
from collections import defaultdict, deque

import aiomqtt
import numpy as np

PENALTY, LAG = 0.15, 2


class Textbook:
    """Two states; the answer is where the cheapest path was `LAG` frames ago."""

    def __init__(self):
        self.totals = (0.0, 0.0)
        self.origins = deque(maxlen=LAG)
        self.published = 0

    def push(self, score):
        off, on = self.totals
        self.origins.appendleft((on + PENALTY < off, on < off + PENALTY))
        off, on = min(off, on + PENALTY) + score**2, min(on, off + PENALTY) + (1 - score) ** 2
        self.totals, state = (off, on), on < off
        for origin in self.origins:
            state = origin[state]
        return state


def features(grid):
    tall = grid[2:] + grid[1:-1] + grid[:-2]
    windows = tall[:, 2:] + tall[:, 1:-1] + tall[:, :-2]
    return 1.0, grid.mean(), max(0.0, windows.max() / 9), (grid > 0.55).mean()


async def decode(client, weights):
    decoders = defaultdict(Textbook)
    async for message in client.messages:
        region = message.topic.value.split("/")[1]
        decoder = decoders[region]
        grid = np.array(json.loads(message.payload)["pixels"])
        state = decoder.push(float(weights @ features(grid)))
        if state != decoder.published:
            decoder.published = state
            alert = json.dumps({"region": region, "state": "active" if state else "idle"})
            await client.publish(f"unflap/{region}/alert", alert, qos=1)


async def relay(client):
    async for message in client.messages:
        if message.payload.endswith(b" "):  # marks the frames that change a region's state
            await client.publish(message.topic.value.replace("/frame", "/alert"), b"{}", qos=1)


async def main(port, *arguments):
    relays = arguments == ("relay",)
    no_delay = [(6, 1, 1)] if relays else []  # TCP_NODELAY
    async with aiomqtt.Client("127.0.0.1", int(port), socket_options=no_delay) as client:
        await client.subscribe("unflap/+/frame", qos=1)
        await client.publish("unflap/status", "online", qos=1, retain=True)
        await (relay(client) if relays else decode(client, np.array(arguments, float)))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
