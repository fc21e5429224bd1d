"""The results of `train` and `tune`, for a person to read."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from unflap import Example, Model
from unflap.arrays import describe_shape
from unflap.judging.choosing import Choice, Settings
from unflap.judging.measures import Measures, Outcome
from unflap.judging.running import Timeline
from unflap.judging.tuning import DECODER, Tuning
from unflap.judging.validation import Folds, Validation
from unflap.model import NOMINAL_INTERVAL
from unflap.scorers.bayes import Bayes
from unflapd.config import Source
from unflapd.config.duration import say_duration
from unflapd.config.source import FRAME_SETTINGS
from unflapd.text.phrases import counted
from unflapd.text.terminal import show, some, table
from unflapd.tools.replay import wording
from unflapd.tools.replay.display import show_list
from unflapd.tools.replay.result import Baseline
from unflapd.tools.train import pasting, summaries
from unflapd.tools.train.advice import Advice
from unflapd.tools.train.subject import Subject
from unflapd.tools.train.summaries import Summary

_SHOWN_CORRECTIONS = 40
_OUTCOMES = {  # by whether it is mended before and after
    (False, True): "mended",
    (False, False): "not mended",
    (True, True): "right already",
    (True, False): "right now, but wrong with these",
}


def trained(
    model: Model, examples: Sequence[Example], validation: Validation | None, out: Path
) -> None:
    scorer = model.scorer
    show(f"Fitted {scorer.kind} to {_amount(examples)}.")
    show(f"Frames:   {describe_shape(scorer.shape or ())}")
    if scorer.columns:
        show(f"Columns:  {', '.join(scorer.columns)}")
    show(f"Labels:   {', '.join(scorer.labels)}")
    if isinstance(scorer, Bayes):
        show(f"Table:    {len(scorer.counts):,} entries, {scorer.levels} levels")
    show(f"Settings: {_listed(summaries.settings(model))}")
    if validation:
        show(f"\nHeld out, in {_folds(validation.folds)}:")
        _compare(validation.truth, {"frames alone": validation.alone, DECODER: validation.online})
        if (validation.online.measures.accuracy or 0) <= validation.majority:
            show(
                f"Always answering the commonest label is right {validation.majority:.1%} of the "
                "time, so this model has not learned enough. Try another scorer."
            )
        if validation.missing:
            show(f"{validation.missing:,} frames were missing, or impossible in every state.")
    _show_written(out)


def tuned(tuning: Tuning, subject: Subject, pasted: Summary, out: Path | None) -> None:
    show(f"Tuned on {_time(subject.examples) if subject.timing else _amount(subject.examples)}.")
    if subject.combined:
        show("Only the delays are tuned, and every input gets the same ones, apart from `never`.")
    show(f"Each of {_folds(tuning.folds)} is judged with settings that the others chose:")
    held_out = {method: choice.held_out for method, choice in tuning.choices.items()}
    alone = "readings alone" if subject.timing else "frames alone"
    _compare(tuning.truth, {alone: tuning.alone, "unflap, untuned": tuning.untuned} | held_out)
    if tuning.trade_off:
        show("\nEvent F1 / accuracy when tuned for a shorter delay:")
        rows = table("Delay at most", *tuning.choices)
        by_cells = {
            tuple(map(_cell, choices.values())): limit
            for limit, choices in reversed(tuning.trade_off.items())
        }
        for cells, limit in sorted(by_cells.items(), key=lambda row: row[1]):
            rows.add_row(say_duration(limit) if tuning.in_seconds else f"{limit:g}", *cells)
        show(rows)
    show("")
    for line in _verdict(tuning, " s" if subject.timing else " frames"):
        show(line)
    _show_written(out)
    if pasted:
        fitted = tuning.choices[DECODER].fitted.measures
        figures = f"event F1 {fitted.event_f1:.3f} and accuracy {fitted.accuracy:.4f}"
        show(f"\nOn all of these recordings, the settings below give {figures}.")
        _show_lines(tuning, subject, pasted)


def advised(
    tuning: Tuning, subject: Subject, pasted: Summary, advice: Advice, out: Path | None
) -> None:
    """For the history, whose labels are too few to compare methods on."""
    effects = advice.effects
    total = counted(len(effects), "correction")
    if pasted:
        newly = sum(effect.is_mended and not effect.was_mended for effect in effects)
        show(f"The settings below mend {newly:,} of {total}.\n")
    elif all(effect.was_mended for effect in effects):
        show(f"Keep your settings: they already agree with your {total}.\n")
    else:
        show(
            "Keep your settings: no others were found that mend more corrections without undoing "
            "most of the other alerts.\n"
        )
    rows = []
    for mark, was_mended, is_mended in effects:
        outcome = _OUTCOMES[was_mended, is_mended]
        rows.append((mark.region, wording.moment(mark.start), wording.correction(mark), outcome))
    show_list(("region", "from", "your correction", ""), rows, _SHOWN_CORRECTIONS, "--json")
    if pasted:
        show(wording.difference(Baseline("your present settings", [], advice.difference)))
        if not tuning.choices[DECODER].in_time:
            show("These come nearest to --max-delay, but do not keep to it.")
        _show_lines(tuning, subject, pasted)
    else:
        show(f"It tried other settings for {_named(subject.sources)}.")
    unmended = {effect.mark.region for effect in effects if not effect.is_mended}
    for track in subject.loader.tracks:
        if track.run.region in unmended and track.voters != track.feeds:
            show(f"The condition of {track.run.region} was left alone; try its delays on the page.")
            unmended.remove(track.run.region)
    _show_written(out)


def _show_written(out: Path | None) -> None:
    if out:
        show(f"\nWrote {out}. Use it with --model, or as `model` in a [[source]].")


def _show_lines(tuning: Tuning, subject: Subject, pasted: Summary) -> None:
    show("For your [[source]]:")
    if subject.loader.configured:
        show(f"    # In {_named(subject.sources)}.")
        tuned = {origin.region for origin in subject.origins}
        reached = (track.run.region for track in subject.reached_tracks)
        if others := some(region for region in reached if region not in tuned):
            show(f"    # That also changes {others}.")
    for line in _paste(tuning, subject.source, pasted):
        show(f"    {line}")


def _named(sources: Sequence[Source]) -> str:
    """By the lines that tell them apart in the file."""
    names = []
    for source in sources:
        keys = "entity" if source.entity else "topic", "field", "select", "name"
        lines = {key: getattr(source, key) for key in keys}
        written = (f"{key} = {_quoted(value)}" for key, value in lines.items() if value)
        names.append(f"the source with {', '.join(written)}")
    return "; and ".join(names)


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _paste(tuning: Tuning, source: Source, pasted: Summary) -> list[str]:
    lines = [f"{name} = {json.dumps(value)}" for name, value in pasted.items()]
    if "on_after" not in pasted:
        return lines
    changed = pasting.applied(source, pasted)
    given = [name for name in (*FRAME_SETTINGS, "scale") if getattr(source, name) is not None]
    if replaced := [name for name in given if getattr(changed, name) is None]:
        lines.append(f"# Remove {' and '.join(replaced)}.")
    if not tuning.in_seconds and (tuning.settings["on_after"] or tuning.settings["off_after"]):
        rate = f"{1 / NOMINAL_INTERVAL:g} frames a second"
        lines.append(f"# The recording has no times, so the delays are for {rate}.")
        lines.append("# For a device that sends half as many, double them.")
    return lines


def _verdict(tuning: Tuning, unit: str) -> list[str]:
    ours, baselines = tuning.choices[DECODER], [name for name in tuning.winners if name != DECODER]
    named = " and ".join(
        f"{name} ({_listed(tuning.choices[name].settings, unit)})" for name in baselines
    )
    if not baselines:
        lines = ["Best on event F1 plus accuracy: unflap."]
    elif DECODER in tuning.winners:
        lines = [f"Level on event F1 plus accuracy: unflap and {named}."]
    else:
        lines = [f"Best on event F1 plus accuracy: {named}, ahead of unflap on these recordings."]
    if not ours.in_time:
        lines.append("No setting alerts within --max-delay; these come nearest.")
    if tuning.kept:
        lines.append(
            "No other settings were clearly better than the untuned ones, so they are kept."
        )
    return lines


def _compare(truth: Measures, outcomes: dict[str, Outcome]) -> None:
    rows = table("", "Event F1", "Accuracy", "Flips", "Episodes", "Matched", "Delay")
    rows.add_row("truth", "", "", f"{truth.flips:,}", f"{truth.episodes:,}")
    for name, outcome in outcomes.items():
        found = outcome.measures
        counts = (f"{count:,}" for count in (found.flips, found.episodes, found.matched))
        delay = "-" if outcome.delay is None else f"{outcome.delay:.1f}"
        delay = delay if outcome.seconds is None else say_duration(outcome.seconds)
        rows.add_row(name, f"{found.event_f1:.3f}", f"{found.accuracy:.4f}", *counts, delay)
    show(rows)
    in_seconds = any(outcome.seconds is not None for outcome in outcomes.values())
    unit = "time" if in_seconds else "number of frames"
    show(f"Delay is the mean {unit} from a true onset until its alert goes out.")


def _cell(choice: Choice) -> str:
    found = choice.held_out.measures
    return f"{found.event_f1:.3f} / {found.accuracy:.4f}" if choice.in_time else "out of reach"


def _amount(examples: Sequence[Example]) -> str:
    frames = sum(int((example.labels >= 0).sum()) for example in examples)
    return f"{frames:,} labelled frames in {len(examples):,} sequence{'s' * (len(examples) > 1)}"


def _time(examples: Sequence[Example]) -> str:
    seconds = Timeline.of(examples).seconds
    labelled = np.concatenate([example.labels for example in examples]) >= 0
    return f"{say_duration(float(seconds[labelled].sum()))} of labelled time"


def _folds(folds: Folds) -> str:
    pieces = f"{folds.blocks:,} contiguous blocks" if folds.blocks else "whole sequences"
    return f"{folds.number} folds ({pieces})"


def _listed(settings: Settings, unit: str = "") -> str:
    """`unit` is that of a baseline's delays."""
    return ", ".join(
        f"{name} {value:g}{unit * (name in ('on', 'off'))}" for name, value in settings.items()
    )
