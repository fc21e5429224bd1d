"""Why a region changed, nearly did, or stays as it is. A reason names the input and its limit."""

import math

from unflap.evidence import LONE_SHARE, NO_LABEL
from unflapd.config.duration import say_duration
from unflapd.engine.conditions import without_conditions
from unflapd.engine.events import LIVE
from unflapd.engine.feed import Feed
from unflapd.engine.hold import Held
from unflapd.engine.inputs import OFF_SIDE, ON_SIDE, TimedInput
from unflapd.engine.level import AbortedChange, Account, Cause, Level

_MOST_NAMED = 3
_NOTICEABLE = 0.01  # seconds; anything shorter is only the spacing of messages sent together
_ROUNDING = 1e-6


def of_frames(feed: Feed, label: int, delay: int) -> str:
    """Some of the frames up to a decision may have spoken against it."""
    if not delay:
        return feed.phrase(label)
    return f"{feed.phrase(label)}, on balance, in {delay + 1} frames"


def of_change(inputs: list[TimedInput], agree: int, account: Account) -> str:
    reason = _subject(inputs, agree, account)
    if account.seconds > _NOTICEABLE:
        reason += f" for {say_duration(account.seconds)}"
    if account.had_help:
        return f"{reason}, together with other inputs"
    if not _was_interrupted(account):
        return reason
    span = say_duration(account.span)
    if reason.endswith(f" {span}"):  # both round to the same
        return f"{reason}, with a brief break"
    return f"{reason} out of {span}"


def of_guess(inputs: list[TimedInput], agree: int, account: Account) -> str:
    """For readings that queued up without their times."""
    return f"{_subject(inputs, agree, account)} while unflap was away or behind, perhaps for long"


def of_finish(length: float, reason: str, why_that_wait: str) -> str:
    """For the end of an appliance's cycle."""
    return f"finished after {say_duration(length)}: {reason}, since {why_that_wait}"


def of_near_miss(inputs: list[TimedInput], agree: int, miss: AbortedChange) -> str:
    account = miss.account
    if miss.peak >= LONE_SHARE - _ROUNDING:
        return f"{_subject(inputs, agree, account)} once; it needs a second reading that agrees"
    tried = of_change(inputs, agree, account)
    if account.had_help or _was_interrupted(account):
        percent = int(100 * miss.peak + _ROUNDING)
        return f"{tried}, which makes {percent}% of a change"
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
    ago = _say_between(held.since, now)
    left = f"it is held for up to {_say_between(now, held.until)} more"
    if held.by == "door":
        return f"somebody was seen behind the closed door {ago} ago; {left}"
    return f"nobody has been seen elsewhere since the last movement here, {ago} ago; {left}"


def of_wait(inputs: list[TimedInput], agree: int, level: Level, now: float) -> str:
    """Or nothing, if no change is on its way."""
    decoder = level.decoder
    if level.pending is None or decoder.due == math.inf:
        return ""
    label = level.pending.cause.label
    if label in (NO_LABEL, decoder.label):
        return ""
    so_far = of_change(inputs, agree, level.pending.account(label, now))
    left = _say_between(now, decoder.due)
    return f"{so_far}; {inputs[0].feed.labels[label]} in {left} if that lasts"


def of_condition(inputs: list[TimedInput], name: str) -> str:
    if any(input.name == name and input.side == ON_SIDE for input in inputs):
        return "its condition is not met yet"
    return f"its condition is not met: {_named(inputs, name, OFF_SIDE)}"


def of_condition_waits(inputs: list[TimedInput], now: float) -> list[str]:
    """Those whose own delay is running."""
    waits = []
    for input in inputs:
        if not input.feed.is_condition:
            continue
        if input.is_met and input.side == OFF_SIDE:
            outcome = "ends"
        elif not input.is_met and input.side == ON_SIDE:
            outcome = "is met"
        else:
            continue
        wait = f"{_named(inputs, input.name, input.side)} for {_say_between(input.since, now)}"
        if input.weigh_at < math.inf:
            wait += f", so that condition {outcome} in {_say_between(now, input.weigh_at)}"
        waits.append(wait)
    return waits


def of_inputs(inputs: list[TimedInput], is_active: bool, now: float) -> str:
    """For a region of two labels that is at rest. It may be nothing."""
    inputs_on = _of_inputs_on(inputs, now)
    if is_active and not inputs_on and not any(input.counts for input in inputs):
        return "no reading counts any more, so it waits for a new one"
    if is_active:
        return inputs_on
    if inputs_on:
        return f"{inputs_on}, which is not enough to start it"
    return _of_inputs_off(inputs, now)


def _of_inputs_off(inputs: list[TimedInput], now: float) -> str:
    """Or nothing, unless all that count are off."""
    voters = [input for input in without_conditions(inputs) if input.counts and not input.gave_way]
    if not voters or any(input.says_on or input.side == NO_LABEL for input in voters):
        return ""
    last_turned = max(input.since for input in voters)
    seconds = max(now - last_turned, 0.0)
    return of_change(inputs, 1, Account(Cause(OFF_SIDE), seconds, seconds))


def _of_inputs_on(inputs: list[TimedInput], now: float) -> str:
    parts = []
    for input in inputs:
        if not input.is_on or input.gave_way or input.feed.is_condition:
            continue
        if len(inputs) == 1:
            part = input.feed.phrase(ON_SIDE, input.on_off)
        else:
            part = _named(inputs, input.name, ON_SIDE)
        if input.health is LIVE:
            parts.append(f"{part} for {_say_between(input.since, now)}")
        else:
            parts.append(f"{part} when it was last heard")
    if len(parts) > _MOST_NAMED:
        parts[_MOST_NAMED:] = [f"and {len(parts) - _MOST_NAMED} more"]
    return "; ".join(parts)


def _say_between(earlier: float, later: float) -> str:
    return say_duration(max(later - earlier, 0.0))


def _was_interrupted(account: Account) -> bool:
    return account.span - account.seconds > _NOTICEABLE


def _subject(inputs: list[TimedInput], agree: int, account: Account) -> str:
    """What was read, such as "under 10 W" or "every input off"."""
    label = account.cause.label
    if account.cause.input:
        return _named(inputs, account.cause.input, label)
    if agree > 1 and label == OFF_SIDE:
        return f"fewer than {agree} inputs on"
    if agree > 1:
        return f"{agree} inputs on"
    voters = without_conditions(inputs) or inputs
    first = voters[0]
    if len(voters) == 1 or label != OFF_SIDE or not first.feed.binary:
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
