"""Reading Home Assistant's entities.

An entity's id is a topic that is never subscribed to, and each of its states is a message. So the
history and the page need to know nothing of Home Assistant.

client        a connection to its WebSocket API
states        its states, and the stream of their changes
recorded      what its recorder has
messages      states as the engine's messages
player        gives those to the engine, in the present or at their own times
bookmark      how far they have been read
catching_up   an outage, and the first week
following     keeps a connection, and the engine in step with it
listening     only the present, for `unflap record`
link          attaches all that to a daemon, without loading it for one that reads no entity
"""
