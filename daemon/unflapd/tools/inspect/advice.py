"""The settings that suit each kind of entity."""

import re
from typing import NamedTuple

from unflapd.config.source import RUNNING_WATTS
from unflapd.tools.inspect.draft import CO2, MEASUREMENT, SCORE, STATES, WATTS, Draft
from unflapd.tools.inspect.entity import FRAMES
from unflapd.tools.inspect.names import ALARMS, CONTACTS, PEOPLE, mentions, words_in

WATTS_IN = {"W": 1, "kW": 1000, "mW": 0.001}
_STEADY_LOAD_WATTS = 5  # the threshold for a lamp or a television


class _Delays(NamedTuple):
    on_after: str
    off_after: str
    on_reason: str = ""
    off_reason: str = ""


_AT_ONCE = "at once, but not for an electrical glitch"
_WHILE_OPEN = 'active while open; "5m" would report it only when left open'
_FOR_PEOPLE = _Delays("250ms", "3m", _AT_ONCE, "bridges the time that somebody sits still")
_FOR_CONTACTS = _Delays("250ms", "2s", _WHILE_OPEN, "a rattle is one alert")
_FOR_ALARMS = _Delays("0s", "1m", "an alarm never waits", "an alarm that stutters is one alert")
_FOR_BURSTS = _Delays("250ms", "1m", _AT_ONCE, "joins bursts")
_FOR_MACHINES = _Delays("5s", "1m", off_reason="bridges a short pause")
_FOR_NUMBERS = _Delays("2s", "5s", "ignores a shorter blip", "bridges a shorter gap")
# For each kind of on/off entity.
DELAYS = {
    **dict.fromkeys(PEOPLE, _FOR_PEOPLE),
    **dict.fromkeys(CONTACTS, _FOR_CONTACTS),
    **dict.fromkeys(ALARMS, _FOR_ALARMS),
    **dict.fromkeys(("vibration", "sound", "moving"), _FOR_BURSTS),
    **dict.fromkeys(("running", "power", "plug"), _FOR_MACHINES),
    **dict.fromkeys(("problem", "cold", "light"), _Delays("30s", "1m")),
    "lock": _Delays("250ms", "2s", _AT_ONCE),
}

# The first that fits counts, so a washer-dryer is a washer.
_MACHINES = {
    "dishwasher": r"dish ?wash|geschirrsp|sp(ü|ue?)lmaschine|vaatwas|vaisselle|lavavajillas",
    "washer": r"(?<!pressure )\bwash(er|ing)|waschmaschine|wasmachine|lave linge|lavadora",
    "dryer": r"(?<!hair )\b(tumble ?)?dr[yi]er|tumble|(?<!haar)trockner|droger|s[eè]che linge",
}
_CYCLE_WORDS = "laundry oven printer"
_STEADY_WORDS = (
    "tv television lamp light lights kettle toaster microwave heater fan pump computer pc monitor "
    "desk charger stereo speaker console fridge freezer hair"
)


def advise(draft: Draft) -> None:
    """Add the model, thresholds and delays that the draft does not have yet."""
    unit = draft.entity.unit
    if not unit and draft.kind == WATTS:
        unit = "W"
    if unit and unit.isprintable():
        draft.suggest("unit", unit)
    if draft.kind == FRAMES:
        return  # its model is chosen already
    if draft.kind == WATTS:
        _advise_plug(draft)
        return
    if draft.kind == STATES:
        draft.suggest("model", "classes")
        draft.suggest("on_after", "2s", "a state must last this long")
        return
    draft.suggest("model", "score")
    if draft.kind == CO2:
        draft.suggest("threshold", 1100, "time to air the room")
        draft.suggest("hysteresis", 100, "on above 1,200, off below 1,000")
        _suggest_delays(draft, _Delays("2m", "2m", "not for one breath"))
    elif draft.kind in (MEASUREMENT, SCORE):
        _suggest_delays(draft, _FOR_NUMBERS)
    elif draft.kind in DELAYS:
        draft.suggest("device_class", draft.kind)
        _suggest_delays(draft, DELAYS[draft.kind])
    else:
        draft.doubts.append("cannot tell what this senses, so the delays are a guess")
        if mentions(f"{draft.entity.name} {draft.settings.get('on')}", "alarm"):
            _suggest_delays(draft, _FOR_ALARMS)
        else:
            _suggest_delays(draft, _Delays("1s", "10s"))


def names_a_load(title: str) -> bool:
    return _runs_cycles(title) or mentions(title, _STEADY_WORDS)


def _machine(title: str) -> str:
    text = " ".join(words_in(title))
    for kind, pattern in _MACHINES.items():
        if re.search(pattern, text):
            return kind
    return ""


def _runs_cycles(title: str) -> bool:
    return bool(_machine(title)) or mentions(title, _CYCLE_WORDS)


def _suggest_delays(draft: Draft, delays: _Delays) -> None:
    if draft.settings.get("reports") == "triggers":
        draft.suggest("on_after", "0s")
    else:
        draft.suggest("on_after", delays.on_after, delays.on_reason)
    draft.suggest("off_after", delays.off_after, delays.off_reason)


def _advise_plug(draft: Draft) -> None:
    """`cycle` suits an unknown load: at worst it reports an end late, and never cuts a wash."""
    title = draft.title
    unit = draft.settings["unit"]  # perhaps the user's: thresholds are in that
    per_unit = WATTS_IN.get(unit, 1)
    draft.suggest("device_class", "running")
    if names_a_load(title) and not _runs_cycles(title):
        draft.suggest("model", "score")
    if draft.settings.get("model") == "score":
        threshold = _STEADY_LOAD_WATTS / per_unit
        draft.suggest("threshold", threshold, "it must be above the standby draw")
        # Samples come minutes apart, and any delay would wait for the next one.
        on_after = "0s" if draft.settings.get("reports") == "samples" else "5s"
        _suggest_delays(draft, _Delays(on_after, "30s"))
        return

    if "model" not in draft.settings and not _runs_cycles(title):
        draft.doubts.append(
            "cannot tell what is plugged in; for a lamp or a television, "
            'use model = "score" with a threshold and an off_after'
        )
    draft.suggest("model", "cycle", "learns the appliance's pauses, and says when it is done")
    if machine := _machine(title):
        draft.suggest("kind", machine, "by its name")
    if per_unit != 1:
        draft.suggest("threshold", RUNNING_WATTS / per_unit, f"{RUNNING_WATTS:g} W in {unit}")
