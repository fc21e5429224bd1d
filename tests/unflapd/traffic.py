"""What devices send as they leave the factory, and a way to play it in simulated time.

Traffic is a list of (seconds, topic, payload). The payloads have the devices' forms; their values
are made up.
"""

import json

from unflapd.engine import Alert, Engine, Rejected
from unflapd.payloads.messages import Message, Time

MINUTE, HOUR = 60, 3600
MIDNIGHT = 1_800_000_000.0


def encoded(payload):
    text = payload if isinstance(payload, str | bytes) else json.dumps(payload)
    return text.encode() if isinstance(text, str) else text


def play(config, traffic, until, retained=()):
    """Each region's alerts as (state, seconds at which it was decided), and what was refused."""
    engine = Engine(config)
    first = [Message(topic, encoded(p), MIDNIGHT, 0.0, True) for topic, p in dict(retained).items()]
    events = engine.process(first)
    for at, topic, payload in sorted(traffic, key=lambda message: message[0]):
        events += engine.process([Message(topic, encoded(payload), MIDNIGHT + at, at)])
    events += engine.process([Time(MIDNIGHT + until, until)])
    alerts = {}
    for alert in (event for event in events if isinstance(event, Alert)):
        alerts.setdefault(alert.region, []).append((alert.state, alert.decided - MIDNIGHT))
    return alerts, [event for event in events if isinstance(event, Rejected)]


def assert_episodes(alerts, *episodes):
    """Each episode is (start, how late its alert may be, end, how late that may be)."""
    assert [state for state, _ in alerts] == ["active", "idle"] * len(episodes), alerts
    for (start, start_slack, end, end_slack), (_, began), (_, ended) in zip(
        episodes, alerts[::2], alerts[1::2], strict=True
    ):
        assert start - 0.01 <= began <= start + start_slack, alerts
        assert end - 0.01 <= ended <= end + end_slack, alerts


def held(movements, hold):
    """The (seconds, state) changes of a motion sensor that stays on for `hold` after the last."""
    changes = []
    for at in sorted(movements):
        if changes and at <= changes[-1][0]:
            changes.pop()
        else:
            changes.append((at, True))
        changes.append((at + hold, False))
    return changes


def spans(*pairs):
    return [change for start, end in pairs for change in ((start, True), (end, False))]


def zigbee(name, field, changes, until=0, **others):
    """zigbee2mqtt repeats the whole state in each report, such as an hourly battery's."""
    repeats = [(at, value_at(changes, at)) for at in range(HOUR, until, HOUR)]
    state = {"battery": 91, "linkquality": 120, **others}
    return [(at, f"zigbee2mqtt/{name}", state | {field: v}) for at, v in [*changes, *repeats]]


def value_at(changes, moment):
    return next((value for at, value in reversed(changes) if at <= moment), changes[-1][1])


def on_off(topic, changes):
    return [(at, topic, "ON" if state else "OFF") for at, state in changes]


def wash(start):
    """Watts over 80 minutes, with a soak of four minutes and a pause of two before the spin."""
    steps = [(0, 40), (3, 2000), (18, 150), (33, 2), (37, 160), (62, 2), (64, 450), (80, 0.6)]
    return [(start + minutes * MINUTE, watts) for minutes, watts in steps]


def tasmota(name, watts, until):
    """One sample every 300 s."""
    energy = ({"Total": 41.2, "Power": round(value_at(watts, at))} for at in range(0, until, 300))
    reports = ({"Time": "2027-01-15T08:00:00", "ENERGY": each} for each in energy)
    return [(300 * number, f"tele/{name}/SENSOR", each) for number, each in enumerate(reports)]


def shelly_status(name, **changed):
    params = {"ts": 1800000000.25, "switch:0": {"id": 0, **changed}}
    return {"src": name, "dst": f"{name}/events", "method": "NotifyStatus", "params": params}


def shelly(name, watts, until):
    """Only what has changed, and the energy counter every minute."""
    counter = shelly_status(name, aenergy={"total": 812.5, "by_minute": [0, 0, 0]})
    reports = [(at, shelly_status(name, apower=value)) for at, value in watts]
    reports += [(at, counter) for at in range(MINUTE, until, MINUTE)]
    return [(at, f"{name}/events/rpc", report) for at, report in reports]
