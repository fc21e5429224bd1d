import json

from tests.unflapd.entry_point import unflap

CONFIG = """
source = [
  { entity = "binary_sensor.hall", region = "landing", on_after = "2s", off_after = "1m" },
  { entity = "person.ann", on = "home", off_after = "1m" },
  { entity = "climate.den", field = "hvac_action", on = "heating", off_after = "0s" },
]
"""
EXPORT = """entity_id,state,last_changed,hvac_action
binary_sensor.hall,on,2026-01-01T10:01:00.000Z
binary_sensor.hall,unavailable,2026-01-01T10:02:00.000Z
binary_sensor.hall,off,2026-01-01T10:30:00.000Z
person.ann,home,2026-01-01T10:00:00.000Z
person.ann,not_home,2026-01-01T11:00:00.000Z
sensor.other,5,2026-01-01T10:00:00.000Z
climate.den,heat,2026-01-01T10:00:00.000Z,idle
climate.den,heat,2026-01-01T12:00:00.000Z,heating
"""


def test_each_entity_of_an_export_goes_to_the_source_that_names_it(tmp_path):
    config, export, published = (tmp_path / name for name in ("c.toml", "history.csv", "p.jsonl"))
    config.write_text(CONFIG)
    export.write_text(EXPORT)
    result = unflap("replay", str(export), "--config", str(config), "--published", str(published))
    assert result.status == 0
    lines = map(json.loads, published.read_text().splitlines())
    alerts = [line["payload"] for line in lines if line["topic"].endswith("/alert")]
    assert [(alert["region"], alert["state"], alert["time"][11:16]) for alert in alerts] == [
        ("ann", "active", "10:00"),
        ("landing", "active", "10:01"),
        ("landing", "idle", "10:30"),
        ("ann", "idle", "11:00"),
        ("den", "active", "12:00"),
    ]
