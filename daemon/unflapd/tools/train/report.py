"""The results of `train` and `tune`, for a person to read."""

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
from unflap.scorers.bayes import Bayes
from unflapd.config.duration import say_duration
from unflapd.text.phrases import counted
from unflapd.text.terminal import show, table
from unflapd.tools.replay import wording
from unflapd.tools.replay.display import show_list
from unflapd.tools.replay.result import Baseline
from unflapd.tools.train import snippet, summaries
from unflapd.tools.train.advice import Advice, Effect
from unflapd.tools.train.examples import count_labelled
from unflapd.tools.train.pasting import Pasted
from unflapd.tools.train.subject import Subject

_SHOWN_CORRECTIONS = 40
_EFFECT_WORDS = {  # by whether a correction is mended before and after
    (False, True): "mended",
    (False, False): "not mended",
    (True, True): "right already",
    (True, False): "right now, but wrong with these",
}


def trained(
    model: Model, examples: Sequence[Example], validation: Validation | None, out: Path
) -> None:
    scorer = model.scorer
    show(f"Fitted {scorer.kind} to {_say_frames(examples)}.")
    show(f"Frames:   {describe_shape(scorer.shape or ())}")
    if scorer.columns:
        show(f"Columns:  {', '.join(scorer.columns)}")
    show(f"Labels:   {', '.join(scorer.labels)}")
    if isinstance(scorer, Bayes):
        show(f"Table:    {len(scorer.counts):,} entries, {scorer.levels} levels")
    show(f"Settings: {_say_settings(summaries.settings(model))}")
    if validation:
        _show_validation(validation)
    _show_written(out)


def tuned(tuning: Tuning, subject: Subject, pasted: Pasted, out: Path | None) -> None:
    if subject.timing:
        amount = _say_time(subject.examples)
        inputs = "readings"
        delay_unit = " s"
    else:
        amount = _say_frames(subject.examples)
        inputs = "frames"
        delay_unit = " frames"
    show(f"Tuned on {amount}.")
    if subject.combined:
        show("Only the delays are tuned, and every input gets the same ones, apart from `never`.")

    show(f"Each of {_say_folds(tuning.folds)} is judged with settings that the others chose:")
    outcomes = {f"{inputs} alone": tuning.alone, "unflap, untuned": tuning.untuned}
    for method, choice in tuning.choices.items():
        outcomes[method] = choice.held_out
    _show_outcomes(tuning.truth, outcomes)
    if tuning.trade_off:
        _show_trade_off(tuning)

    show("")
    show(_say_winners(tuning, delay_unit))
    choice = tuning.choices[DECODER]
    if not choice.in_time:
        show("No setting alerts within --max-delay; these come nearest.")
    if tuning.kept:
        show("No other settings were clearly better than the untuned ones, so they are kept.")
    _show_written(out)
    if pasted:
        fitted = choice.fitted.measures
        figures = f"event F1 {fitted.event_f1:.3f} and accuracy {fitted.accuracy:.4f}"
        show(f"\nOn all of these recordings, the settings below give {figures}.")
        _show_snippet(tuning, subject, pasted)


def advised(
    tuning: Tuning, subject: Subject, pasted: Pasted, advice: Advice, out: Path | None
) -> None:
    """For the history, whose labels are too few to compare methods on."""
    show(f"{_say_advice(advice, pasted)}\n")
    _show_effects(advice.effects)
    if pasted:
        show(wording.difference(Baseline("your present settings", [], advice.difference)))
        if not tuning.choices[DECODER].in_time:
            show("These come nearest to --max-delay, but do not keep to it.")
        _show_snippet(tuning, subject, pasted)
    else:
        show(f"It tried other settings for {snippet.name_sources(subject.sources)}.")
    _show_untried_conditions(subject, advice)
    _show_written(out)


def _show_validation(validation: Validation) -> None:
    show(f"\nHeld out, in {_say_folds(validation.folds)}:")
    _show_outcomes(validation.truth, {"frames alone": validation.alone, DECODER: validation.online})
    accuracy = validation.online.measures.accuracy or 0
    if accuracy <= validation.majority:
        show(
            f"Always answering the commonest label is right {validation.majority:.1%} of the "
            "time, so this model has not learned enough. Try another scorer."
        )
    if validation.missing:
        show(f"{validation.missing:,} frames were missing, or impossible in every state.")


def _show_outcomes(truth: Measures, outcomes: dict[str, Outcome]) -> None:
    rows = table("", "Event F1", "Accuracy", "Flips", "Episodes", "Matched", "Delay")
    rows.add_row("truth", "", "", f"{truth.flips:,}", f"{truth.episodes:,}")
    unit = "number of frames"
    for name, outcome in outcomes.items():
        measures = outcome.measures
        rows.add_row(
            name,
            f"{measures.event_f1:.3f}",
            f"{measures.accuracy:.4f}",
            f"{measures.flips:,}",
            f"{measures.episodes:,}",
            f"{measures.matched:,}",
            _say_delay(outcome),
        )
        if outcome.seconds is not None:
            unit = "time"
    show(rows)
    show(f"Delay is the mean {unit} from a true onset until its alert goes out.")


def _show_trade_off(tuning: Tuning) -> None:
    """Of the limits that give the same figures, only the tightest has a row."""
    show("\nEvent F1 / accuracy when tuned for a shorter delay:")
    rows = table("Delay at most", *tuning.choices)
    shown = set()
    for limit, choices in tuning.trade_off.items():
        cells = tuple(map(_say_held_out, choices.values()))
        if cells in shown:
            continue
        shown.add(cells)
        if tuning.in_seconds:
            rows.add_row(say_duration(limit), *cells)
        else:
            rows.add_row(f"{limit:g}", *cells)
    show(rows)


def _show_effects(effects: list[Effect]) -> None:
    rows = []
    for span, was_mended, is_mended in effects:
        words = _EFFECT_WORDS[was_mended, is_mended]
        rows.append((span.region, wording.moment(span.start), wording.correction(span), words))
    show_list(("region", "from", "your correction", ""), rows, _SHOWN_CORRECTIONS, "--json")


def _show_untried_conditions(subject: Subject, advice: Advice) -> None:
    """A condition is never tuned, and may be why a correction is not mended."""
    unmended_regions = {effect.span.region for effect in advice.effects if not effect.is_mended}
    for track in subject.loader.tracks:
        region = track.run.region
        has_condition = track.voters != track.feeds
        if has_condition and region in unmended_regions:
            show(f"The condition of {region} was left alone; try its delays on the page.")
            unmended_regions.remove(region)


def _show_snippet(tuning: Tuning, subject: Subject, pasted: Pasted) -> None:
    show("For your [[source]]:")
    for line in snippet.lines_for(tuning, subject, pasted):
        show(f"    {line}")


def _show_written(out: Path | None) -> None:
    if out:
        show(f"\nWrote {out}. Use it with --model, or as `model` in a [[source]].")


def _say_advice(advice: Advice, pasted: Pasted) -> str:
    effects = advice.effects
    total = counted(len(effects), "correction")
    if pasted:
        newly_mended = sum(effect.is_mended and not effect.was_mended for effect in effects)
        return f"The settings below mend {newly_mended:,} of {total}."
    if all(effect.was_mended for effect in effects):
        return f"Keep your settings: they already agree with your {total}."
    return (
        "Keep your settings: no others were found that mend more corrections without undoing "
        "most of the other alerts."
    )


def _say_winners(tuning: Tuning, delay_unit: str) -> str:
    baselines = []
    for method in tuning.winners:
        if method != DECODER:
            settings = _say_settings(tuning.choices[method].settings, delay_unit)
            baselines.append(f"{method} ({settings})")
    if not baselines:
        return "Best on event F1 plus accuracy: unflap."
    names = " and ".join(baselines)
    if DECODER in tuning.winners:
        return f"Level on event F1 plus accuracy: unflap and {names}."
    return f"Best on event F1 plus accuracy: {names}, ahead of unflap on these recordings."


def _say_delay(outcome: Outcome) -> str:
    if outcome.seconds is not None:
        return say_duration(outcome.seconds)
    if outcome.delay is not None:
        return f"{outcome.delay:.1f}"
    return "-"


def _say_held_out(choice: Choice) -> str:
    if not choice.in_time:
        return "out of reach"
    measures = choice.held_out.measures
    return f"{measures.event_f1:.3f} / {measures.accuracy:.4f}"


def _say_frames(examples: Sequence[Example]) -> str:
    return f"{count_labelled(examples):,} labelled frames in {counted(len(examples), 'sequence')}"


def _say_time(examples: Sequence[Example]) -> str:
    is_labelled = np.concatenate([example.labels for example in examples]) >= 0
    seconds = Timeline.of(examples).seconds[is_labelled].sum()
    return f"{say_duration(float(seconds))} of labelled time"


def _say_folds(folds: Folds) -> str:
    if folds.blocks:
        return f"{folds.number} folds ({folds.blocks:,} contiguous blocks)"
    return f"{folds.number} folds (whole sequences)"


def _say_settings(settings: Settings, delay_unit: str = "") -> str:
    """`delay_unit` is for a baseline's `on` and `off`."""
    phrases = []
    for name, value in settings.items():
        phrase = f"{name} {value:g}"
        if name in ("on", "off"):
            phrase += delay_unit
        phrases.append(phrase)
    return ", ".join(phrases)
