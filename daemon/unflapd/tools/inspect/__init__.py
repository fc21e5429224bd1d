"""From the devices of a house to a config for them.

1. `listening` gathers messages.
2. `makes` turns what devices and Home Assistant say into one description, the `entity`. For any
   other topic, `guessing` makes one from the payloads, with `forms` and `raw`.
3. `kinds` decides what each entity senses and whether it is worth a source, with the help of
   `names` and `states`. The result is a `draft`, of which `twins` keeps one for each sensor.
4. `advice` gives a draft the settings of its kind, `rooms` its region and `house` its house.

`proposal` takes those steps. `writing` makes TOML of the result, and `findings` shows it.
"""
