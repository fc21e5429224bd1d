"""From what is on a broker to a config for it.

`listening` gathers messages. `discovery` and `makes` turn what devices say about themselves into
entities, and `guessing` makes one from the payloads of any other topic, with `forms` and `raw`.
`entities` knows what settings suit each kind. `proposal` gathers entities into regions, `writing`
makes TOML of those, and `findings` shows a person what was found.
"""
