"""Why a region changed, or nearly did, in words. A reason names the input and its limit."""

from unflap.evidence import LONE_SHARE
from unflapd.config.duration import say_duration
from unflapd.engine.feed import INSTANT, Feed
from unflapd.engine.inputs import TimedInput
from unflapd.engine.level import Account, NearMiss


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
    return f"{tried}; it needs {say_duration(account.seconds / miss.peak)}"


def _was_interrupted(account: Account) -> bool:
    return account.span - account.seconds > 2 * INSTANT


def _subject(inputs: list[TimedInput], agree: int, account: Account) -> str:
    label, name = account.cause
    first = inputs[0]
    if agree > 1:
        return f"{agree} inputs on" if label else f"fewer than {agree} inputs on"
    if len(inputs) == 1:
        return first.feed.phrase(label, first.on_off)
    for input in inputs:
        if name and input.name == name:
            phrase = input.feed.phrase(label, input.on_off)
            field = input.feed.selector.rpartition(".")[2]  # the name has it already
            return f"{name}: {phrase.removeprefix(f'{field} ')}"
    if label or not first.feed.binary:
        return first.feed.phrase(label, first.on_off)
    if all(input.counts and not input.gave_way for input in inputs):
        return "every input off"
    return "every live input off"
