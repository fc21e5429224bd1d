"""A house of 20 devices at factory settings: what the broker retains, and one day's traffic."""

from tests.unflapd import traffic
from tests.unflapd.traffic import HOUR, MINUTE, held, on_off, spans, value_at, wash, zigbee

DAY = 24 * HOUR
DRYER, HEATER, OLD_PLUG = "shellyplusplugs-0a1b2c", "shellyplus1pm-3d4e5f", "shellyplug-s-6A7B8C"


def binary(name, on=True, **more):
    expose = {"type": "binary", "name": name, "property": name, "access": 1}
    return expose | {"value_on": on, "value_off": not on} | more


def numeric(name, unit, **more):
    return {"type": "numeric", "name": name, "property": name, "access": 5, "unit": unit} | more


RELAY = {"type": "switch", "features": [binary("state", access=7)]}
USUAL = [
    numeric("battery", "%", category="diagnostic"),
    numeric("linkquality", "lqi", category="diagnostic"),
    binary("battery_low", category="diagnostic"),
    binary("tamper"),
]
ZIGBEE = {
    "Hall motion": [binary("occupancy"), numeric("illuminance", "lx"), *USUAL],
    "Kitchen motion": [binary("occupancy"), *USUAL],
    "Kitchen presence sensor": [binary("presence"), numeric("radar_sensitivity", "", access=3)],
    "Front door": [binary("contact", on=False), *USUAL],
    "Bedroom window": [binary("contact", on=False), *USUAL],
    "Sink leak": [binary("water_leak"), *USUAL],
    "Landing smoke": [binary("smoke"), binary("test"), *USUAL],
    "Dishwasher": [RELAY, numeric("power", "W"), numeric("voltage", "V"), numeric("energy", "kWh")],
    "Bathroom climate": [numeric("temperature", "°C"), numeric("humidity", "%"), *USUAL],
}
CLASSES = {"presence": "occupancy", "contact": "door", "water_leak": "moisture", "test": None}
CLASSES |= {"battery_low": "battery", "linkquality": None}


def zigbee_devices(devices):
    listed = [{"friendly_name": "Coordinator", "type": "Coordinator", "definition": None}]
    listed += [{"friendly_name": n, "definition": {"exposes": e}} for n, e in devices.items()]
    return {"zigbee2mqtt/bridge/devices": listed, "zigbee2mqtt/bridge/state": {"state": "online"}}


def zigbee_discovery(devices):
    """What zigbee2mqtt adds once its Home Assistant integration is switched on."""
    retained = {}
    bridge = {"topic": "zigbee2mqtt/bridge/state", "value_template": "{{ value_json.state }}"}
    for number, (name, exposes) in enumerate(devices.items()):
        for expose in (each for each in exposes if each.get("access") in (1, 5)):
            key = expose["name"]
            config = {
                "availability": [bridge],
                "device": {"identifiers": [f"zigbee2mqtt_0x{number:016x}"], "name": name},
                "device_class": CLASSES.get(key, key),
                "entity_category": expose.get("category"),
                "payload_on": expose.get("value_on"),
                "payload_off": expose.get("value_off"),
                "state_topic": f"zigbee2mqtt/{name}",
                "unit_of_measurement": expose.get("unit"),
                "value_template": f'{{{{ value_json["{key}"] }}}}',
            }
            platform = "binary_sensor" if expose["type"] == "binary" else "sensor"
            topic = f"homeassistant/{platform}/0x{number:016x}/{key}/config"
            retained[topic] = {key: value for key, value in config.items() if value is not None}
    return retained


def esphome(node, title, area, *entities):
    """Entities are (platform, name, retained state, further keys)."""
    retained = {f"{node}/status": "online"}
    device = {"ids": f"mac-{node}", "name": title, "mf": "Espressif"} | (
        {"sa": area} if area else {}
    )
    for platform, name, state, more in entities:
        path = f"{platform}/{name.lower().replace(' ', '_')}"
        config = {"name": name, "stat_t": f"{node}/{path}/state", "avty_t": f"{node}/status"}
        topic = f"homeassistant/{path.replace('/', f'/{node}/')}/config"
        retained |= {topic: config | {"dev": device} | more, config["stat_t"]: state}
    return retained


def tasmota(topic, name, mac, sensors=None, **more):
    config = {"dn": name, "hn": f"{topic}-1234", "mac": mac, "t": topic, "ver": 1}
    config |= {"ft": "%prefix%/%topic%/", "tp": ["cmnd", "stat", "tele"], "rl": [1, 0]}
    config |= {"onln": "Online", "ofln": "Offline", "state": ["OFF", "ON", "TOGGLE", "HOLD"]}
    energy = {"TotalStartTime": "2026-03-01T10:00:00", "Total": 41.2, "Power": 0}
    energy |= {"ApparentPower": 0, "Factor": 0, "Voltage": 231}
    sample = {"Time": "2027-01-15T00:00:00"} | (sensors or {"ENERGY": energy})
    return {
        f"tasmota/discovery/{mac}/config": config | {"swc": [-1, -1], "swn": [None, None]} | more,
        f"tasmota/discovery/{mac}/sensors": {"sn": sample, "ver": 1},
        f"tele/{topic}/LWT": "Online",
    }


def frigate(*cameras):
    switches = ("detect", "motion", "recordings", "snapshots")
    retained = {f"frigate/{camera}/{name}/state": "ON" for camera in cameras for name in switches}
    retained |= {f"frigate/{camera}/motion_threshold/state": "30" for camera in cameras}
    return retained | {"frigate/available": "online"}


WIFI = "sensor", "WiFi", "-61", {"dev_cla": "signal_strength", "ent_cat": "diagnostic"}
RETAINED = {
    **zigbee_devices(ZIGBEE),
    **esphome(
        "radar-1",
        "LD2410",
        "Study",
        ("binary_sensor", "Presence", "OFF", {"dev_cla": "occupancy"}),
        ("binary_sensor", "Moving Target", "OFF", {"dev_cla": "motion"}),
        ("sensor", "Still Distance", "0", {"dev_cla": "distance", "unit_of_meas": "cm"}),
        WIFI,
    ),
    **esphome("pir-2", "Desk", "Study", ("binary_sensor", "PIR", "OFF", {"dev_cla": "motion"})),
    **esphome(
        "air",
        "Bedroom",
        None,
        ("sensor", "CO2", "620", {"dev_cla": "carbon_dioxide", "unit_of_meas": "ppm"}),
        WIFI,
    ),
    **esphome(
        "garage",
        "Garage",
        None,
        ("cover", "Door", "closed", {"dev_cla": "garage", "cmd_t": "garage/cover/door/command"}),
    ),
    **tasmota("tasmota_A1B2C3", "Washer", "C45BBEA1B2C3"),
    **tasmota("tasmota_D4E5F6", "TV", "C45BBED4E5F6"),
    f"{DRYER}/online": "true",
    f"{HEATER}/online": "true",
    **frigate("porch", "drive"),
}
# The older Shelly retains nothing, so it is known only from a report that comes while listening.
REPORT = f"shellies/{OLD_PLUG}/relay/0/power", "0.00"


def at(hours, minutes=0):
    return hours * HOUR + minutes * MINUTE


# Whoever leaves a room passes through the hall.
HALL_PASSES = at(7, 40) + 5, at(8) - 20, at(12) + 5, at(17) + 3


def day():
    breakfast = [at(7) + 150 * step for step in range(10)]  # a seated person stirs now and then
    door = spans((at(8), at(8) + 6), (at(8) + 6.3, at(8) + 7), (at(17), at(17) + 9))  # it rattles
    window = spans((at(6, 50), at(7, 20)))
    tv = [(0, 1), (at(20), 85), (at(22), 1)]
    heater = [(0, 0), (at(6), 1500), (at(6, 30), 0)]
    old_plug = [(0, 0), (at(12), 900), (at(12, 45), 0)]
    air = [(0, 620), (at(1), 1150), (at(2), 1300), (at(3), 1090), (at(3, 5), 1250), (at(7), 700)]
    garage = [(at(8, 2), "opening"), (at(8, 2) + 15, "open"), (at(8, 4), "closing")]
    person = [(at(17) - 40, 1), (at(17) - 25, 0), (at(17) - 20, 2), (at(17) + 5, 0)]
    walking = held(range(at(17) - 42, at(17) + 5), 30)
    return [
        *zigbee("Hall motion", "occupancy", held(HALL_PASSES, 90), DAY),
        *zigbee("Kitchen motion", "occupancy", held(breakfast, 90), DAY),
        *zigbee("Kitchen presence sensor", "presence", spans((at(7) + 2, at(7, 40))), DAY),
        *zigbee("Front door", "contact", [(t, not is_open) for t, is_open in door], DAY),
        *zigbee("Bedroom window", "contact", [(t, not is_open) for t, is_open in window], DAY),
        *zigbee("Sink leak", "water_leak", spans((at(19), at(19) + 4), (at(19) + 9, at(19, 9)))),
        *zigbee("Landing smoke", "smoke", [(0, False)], DAY),
        *zigbee("Dishwasher", "power", [(0, 0), *wash(at(21))], DAY, state="ON"),
        *zigbee("Bathroom climate", "humidity", [(0, 55), (at(6, 40), 90), (at(7), 60)], DAY),
        *on_off(
            "radar-1/binary_sensor/presence/state", spans((at(9), at(10)), (at(10, 1), at(12)))
        ),
        *on_off("radar-1/binary_sensor/moving_target/state", spans((at(9), at(9, 1)))),
        *on_off("pir-2/binary_sensor/pir/state", spans((at(3), at(3) + 0.01))),  # a glitch
        *on_off("pir-2/binary_sensor/pir/state", held([at(9), at(10, 30)], 3)),
        *((t, "air/sensor/co2/state", str(value_at(air, t))) for t in range(0, DAY, MINUTE)),
        *((t, "garage/cover/door/state", state) for t, state in garage),
        (at(8, 4) + 15, "garage/cover/door/state", "closed"),
        *traffic.tasmota("tasmota_A1B2C3", [(0, 0), *wash(at(9, 1))], DAY),
        *traffic.tasmota("tasmota_D4E5F6", tv, DAY),
        (at(9, 35), "tele/tasmota_A1B2C3/LWT", "Offline"),  # its Wi-Fi drops during the soak
        (at(9, 35) + 4, "tele/tasmota_A1B2C3/LWT", "Online"),
        *traffic.shelly(DRYER, wash(at(11)), DAY),
        *traffic.shelly(HEATER, heater[1:], DAY),
        *((t, REPORT[0], f"{value_at(old_plug, t):.2f}") for t in range(0, DAY, 30)),
        *((t, "frigate/porch/person", str(count)) for t, count in person),
        *on_off("frigate/porch/motion", walking),
        (at(2), "frigate/drive/person", "1"),  # a shadow, for half a second
        (at(2) + 0.5, "frigate/drive/person", "0"),
        *on_off("frigate/drive/motion", held([at(2), at(4), at(15)], 30)),  # headlights and leaves
    ]


# Each region's episodes: the true start, how late its alert may be, and the same for the end.
# An appliance that has never been seen before is given time: it might only be pausing.
LEARNING = HOUR + MINUTE
EPISODES = {
    "hall": [
        (at(7, 40) + 5, 1, at(8) + 70, 61),  # held until the front door opens
        (at(12) + 5, 1, at(12) + 95, HOUR + 61),  # nobody turns up elsewhere
        (at(17) + 3, 1, at(17) + 93, 61),
    ],
    "kitchen": [(at(7), 1, at(7, 40), 66)],
    "front-door": [(at(8), 1, at(8) + 7, 3), (at(17), 1, at(17) + 9, 3)],
    "bedroom-window": [(at(6, 50), 1, at(7, 20), 3)],
    "sink-leak": [(at(19), 0.1, at(19, 9), 61)],
    "dishwasher": [(at(21), 2 * MINUTE, at(22, 20), LEARNING)],
    "study": [(at(9), 1, at(12), 66)],
    "bedroom-co2": [(at(2), 121, at(7), 121)],
    "garage-door": [(at(8, 2), 1, at(8, 4) + 15, 3)],
    "washer": [(at(9, 1), 10 * MINUTE, at(10, 21), LEARNING)],
    "tv": [(at(20), 301, at(22), 331)],
    DRYER: [(at(11), 2 * MINUTE, at(12, 20), LEARNING)],
    HEATER: [(at(6), 2 * MINUTE, at(6, 30), LEARNING)],
    OLD_PLUG.lower(): [(at(12), 2 * MINUTE, at(12, 45), LEARNING)],
    "porch-person": [(at(17) - 40, 3, at(17) + 5, 31)],
    "porch-motion": [(at(17) - 42, 36, at(17) + 34, 31)],
}
