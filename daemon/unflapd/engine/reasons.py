"""Why a region changed, nearly did, or stays as it is. A reason names the input and its limit."""

import math

from unflap.evidence import LONE_SHARE, NO_LABEL
from unflapd.config.duration import say_duration
from unflapd.engine.conditions import without_conditions
from unflapd.engine.events import LIVE
from unflapd.engine.feed import INSTANT, Feed
from unflapd.engine.hold import Held
from unflapd.engine.inputs import TimedInput
from unflapd.engine.level import Account, Level, NearMiss

_MOST_NAMED = 3


def of_frames(feed: Feed, label: int, delay: int) -> str:
    """Some of the frames up to a decision may have spoken against it."""
    if not delay:
        return feed.phrase(label)
    return f"{feed.phrase(label)}, on balance, in {delay + 1} frames"


def of_change(inputs: list[TimedInput], agree: int, account: Account) -> str:
    reason = _subject(inputs, agree, account)
    if account.seconds > 2 * INSTANT:
        reason += f" for {say_duration(account.seconds)}"
    if account.had_help:
        return f"{reason}, together with other inputs"
    if not _was_interrupted(account):
        return reason
    span = say_duration(account.span)
    return (
        f"{reason}, with a brief break"
        if reason.endswith(f" {span}")
        else f"{reason} out of {span}"
    )


def of_guess(inputs: list[TimedInput], agree: int, account: Account) -> str:
    """For readings that queued up without their times."""
    return f"{_subject(inputs, agree, account)} while unflap was away or behind, perhaps for long"


def of_near_miss(inputs: list[TimedInput], agree: int, miss: NearMiss) -> str:
    account = miss.account
    if miss.peak >= LONE_SHARE - 1e-6:
        return f"{_subject(inputs, agree, account)} once; it needs a second reading that agrees"
    tried = of_change(inputs, agree, account)
    if account.had_help or _was_interrupted(account):
        return f"{tried}, which makes {int(100 * miss.peak + 1e-6)}% of a change"
    needed = say_duration(account.seconds / miss.peak)
    if needed == say_duration(account.seconds):
        return f"{_subject(inputs, agree, account)} for just under the {needed} that it needs"
    return f"{tried}; it needs {needed}"


def of_release(held: Held | None, account: Account) -> str:
    """To be added to the reason why a room has cleared."""
    if held is None:
        return ""
    if held.seen_in:
        return f", after movement in {held.seen_in}"
    if held.until - held.since <= account.span:
        return ""
    limit = say_duration(held.until - held.since)
    if held.by == "door":
        return f", after {limit} without a sign of anyone behind the closed door"
    return f", after {limit} in which nobody has been seen here or elsewhere"


def of_hold(held: Held, now: float) -> str:
    still = say_duration(max(now - held.since, 0.0))
    left = f"it is held for up to {say_duration(max(held.until - now, 0.0))} more"
    if held.by == "door":
        return f"somebody was seen behind the closed door {still} ago; {left}"
    return f"nobody has been seen elsewhere since the last movement here, {still} ago; {left}"


def of_wait(inputs: list[TimedInput], agree: int, level: Level, now: float) -> str:
    """Or nothing, if no change is on its way."""
    decoder = level.decoder
    if level.pending is None or decoder.due == math.inf:
        return ""
    label, _ = level.pending.cause
    if label in (NO_LABEL, decoder.label):
        return ""
    so_far = of_change(inputs, agree, level.pending.account(label, now))
    left = say_duration(max(decoder.due - now, 0.0))
    return f"{so_far}; {inputs[0].feed.labels[label]} in {left} if that lasts"


def of_condition(inputs: list[TimedInput], name: str) -> str:
    if any(input.name == name and input.side == 1 for input in inputs):
        return "its condition is not met yet"
    return f"its condition is not met: {_named(inputs, name, 0)}"


def of_condition_waits(inputs: list[TimedInput], now: float) -> list[str]:
    """Those whose own delay is running."""
    waits = []
    for input in inputs:
        if input.feed.is_condition and input.side == int(not input.is_met):
            so_far = say_duration(max(now - input.since, 0.0))
            wait = f"{_named(inputs, input.name, input.side)} for {so_far}"
            if input.weigh_at < math.inf:
                outcome = "ends" if input.is_met else "is met"
                left = say_duration(max(input.weigh_at - now, 0.0))
                wait += f", so that condition {outcome} in {left}"
            waits.append(wait)
    return waits


def of_inputs_off(inputs: list[TimedInput], now: float) -> str:
    """Or nothing, unless all that count are off."""
    voters = [input for input in without_conditions(inputs) if input.counts and not input.gave_way]
    if not voters or any(input.says_on or input.side == NO_LABEL for input in voters):
        return ""
    seconds = max(now - max(input.since for input in voters), 0.0)
    return of_change(inputs, 1, Account((0, ""), seconds, seconds, had_help=False))


def of_inputs_on(inputs: list[TimedInput], now: float) -> str:
    parts = []
    for input in inputs:
        if not input.is_on or input.gave_way or input.feed.is_condition:
            continue
        part = input.feed.phrase(1, input.on_off)
        if len(inputs) > 1:
            part = _named(inputs, input.name, 1)
        if input.health is LIVE:
            parts.append(f"{part} for {say_duration(max(now - input.since, 0.0))}")
        else:
            parts.append(f"{part} when it was last heard")
    if len(parts) > _MOST_NAMED:
        parts[_MOST_NAMED:] = [f"and {len(parts) - _MOST_NAMED} more"]
    return "; ".join(parts)


def _was_interrupted(account: Account) -> bool:
    return account.span - account.seconds > 2 * INSTANT


def _subject(inputs: list[TimedInput], agree: int, account: Account) -> str:
    label, name = account.cause
    if name:
        return _named(inputs, name, label)
    if agree > 1:
        return f"{agree} inputs on" if label else f"fewer than {agree} inputs on"
    voters = without_conditions(inputs) or inputs
    first = voters[0]
    if len(voters) == 1 or label or not first.feed.binary:
        return first.feed.phrase(label, first.on_off)
    if all(input.counts and not input.gave_way for input in voters):
        return "every input off"
    return "every live input off"


def _named(inputs: list[TimedInput], name: str, label: int) -> str:
    for input in inputs:
        if input.name == name:
            phrase = input.feed.phrase(label, input.on_off)
            field = input.feed.selector.rpartition(".")[2]  # the name has it already
            return f"{name}: {phrase.removeprefix(f'{field} ')}"
    return f"{name}: no reading"
