"""Talking to an MQTT broker.

client.py      a plain aiomqtt client from the config, and reconnecting; enough for the tools
connection.py  the daemon's connection, which acknowledges only when it is told to
handshake.py   opens one: chooses the protocol, and explains a broker that hangs up
packets.py     reads an incoming PUBLISH
pacing.py      reads a steady stream in batches
requests.py    what the broker has yet to answer, and what it refuses
embedded.py    a broker inside this process
"""
