"""From a few of a device's messages to a config for it.

`listening` gathers the messages, `forms` and `raw` find how to read them, `scoring` chooses a
model, `proposal` puts a config together, and `report` shows a person what was found.
"""
