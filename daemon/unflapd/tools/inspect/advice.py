"""The settings that suit each kind of entity."""

import re

from unflapd.tools.inspect.draft import CO2, LEVEL, SCORE, STATES, WATTS, Draft
from unflapd.tools.inspect.entity import FRAMES
from unflapd.tools.inspect.names import ALARMS, CONTACTS, PEOPLE, mentions, words_in

Delay = tuple[str, str]  # with its reason

WATTS_IN = {"W": 1, "kW": 1000, "mW": 0.001}

_AT_ONCE = "250ms", "at once, but not for an electrical glitch"
_WHILE_OPEN = "250ms", 'active while open; "5m" would report it only when left open'
_NO_WAIT = "0s", "an alarm never waits"
# For each kind of on/off entity, on_after and off_after.
DELAYS: dict[str, tuple[Delay, Delay]] = {
    **dict.fromkeys(PEOPLE, (_AT_ONCE, ("3m", "bridges the time that somebody sits still"))),
    **dict.fromkeys(CONTACTS, (_WHILE_OPEN, ("2s", "a rattle is one alert"))),
    **dict.fromkeys(ALARMS, (_NO_WAIT, ("1m", "an alarm that stutters is one alert"))),
    **dict.fromkeys(("vibration", "sound", "moving"), (_AT_ONCE, ("1m", "joins bursts"))),
    **dict.fromkeys(("running", "power", "plug"), (("5s", ""), ("1m", "bridges a short pause"))),
    **dict.fromkeys(("problem", "cold", "light"), (("30s", ""), ("1m", ""))),
    "lock": (_AT_ONCE, ("2s", "")),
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
    unit = draft.entity.unit or ("W" if draft.kind == WATTS else "")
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
        _suggest_delays(draft, ("2m", "not for one breath"), ("2m", ""))
    elif draft.kind in (LEVEL, SCORE):
        _suggest_delays(draft, ("2s", "ignores a shorter blip"), ("5s", "bridges a shorter gap"))
    elif draft.kind in DELAYS:
        draft.suggest("device_class", draft.kind)
        _suggest_delays(draft, *DELAYS[draft.kind])
    else:
        draft.doubts.append("cannot tell what this senses, so the delays are a guess")
        if mentions(f"{draft.entity.name} {draft.settings.get('on')}", "alarm"):
            _suggest_delays(draft, *DELAYS["safety"])
        else:
            _suggest_delays(draft, ("1s", ""), ("10s", ""))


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


def _suggest_delays(draft: Draft, on: Delay, off: Delay) -> None:
    if draft.settings.get("reports") == "triggers":
        on = "0s", ""
    draft.suggest("on_after", *on)
    draft.suggest("off_after", *off)


def _advise_plug(draft: Draft) -> None:
    """`cycle` suits an unknown load: at worst it reports an end late, and never cuts a wash."""
    title = draft.title
    unit = draft.settings["unit"]  # perhaps the user's: thresholds are in that
    per_unit = WATTS_IN.get(unit, 1)
    draft.suggest("device_class", "running")
    if names_a_load(title) and not _runs_cycles(title):
        draft.suggest("model", "score")
    if draft.settings.get("model") == "score":
        draft.suggest("threshold", 5 / per_unit, "it must be above the standby draw")
        seldom = draft.settings.get("reports") == "samples"  # a delay would cost a whole period
        _suggest_delays(draft, ("0s" if seldom else "5s", ""), ("30s", ""))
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
        draft.suggest("threshold", 8 / per_unit, f"8 W in {unit}")
