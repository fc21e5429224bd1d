"""The results as plain data, for `--json`."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from unflap import Example, Model
from unflap.judging.choosing import Choice
from unflap.judging.measures import Measures, Outcome
from unflap.judging.tuning import Tuning
from unflap.judging.validation import Folds, Validation
from unflap.scorers.bayes import Bayes
from unflapd.tools.replay.result import correction_document, difference_document
from unflapd.tools.train.advice import Advice
from unflapd.tools.train.examples import count_labelled
from unflapd.tools.train.pasting import Pasted
from unflapd.tools.train.subject import Subject

Summary = dict[str, Any]

_DIGITS = 4


def settings(model: Model) -> Summary:
    """The settings that tuning may change, by their names in a `[[source]]`."""
    summary: Summary = {"penalty": model.penalty, "lag": model.lag}
    if len(model.scorer.labels) == 2:
        for name in ("threshold", "scale"):
            if name in model.scorer.settings:
                summary[name] = getattr(model.scorer, name)
    return summary


def trained(model: Model, examples: Sequence[Example], validation: Validation | None) -> Summary:
    scorer = model.scorer
    summary: Summary = {
        "scorer": scorer.kind,
        "labels": scorer.labels,
        "shape": scorer.shape,
        "columns": scorer.columns,
        "states": model.transitions.states,
    }
    if isinstance(scorer, Bayes):
        summary["table_entries"] = len(scorer.counts)
    summary |= settings(model)
    summary |= _size(examples)
    summary["held_out"] = _validation(validation)
    return summary


def tuned(tuning: Tuning, subject: Subject, pasted: Pasted, advice: Advice | None) -> Summary:
    summary: Summary = {}
    if subject.timing is None:
        summary |= settings(tuning.model)
    summary["settings"] = pasted
    summary["sources"] = [source.topic for source in subject.sources]
    if advice:
        summary |= _advice(advice)
    return summary | {
        **_size(subject.examples),
        **_reference(tuning.truth, tuning.alone, tuning.folds),
        "untuned": _outcome(tuning.untuned),
        "methods": _choices(tuning.choices),
        "kept": tuning.kept,
        "winners": tuning.winners,
        "trade_off": _trade_off(tuning),
    }


def _validation(validation: Validation | None) -> Summary | None:
    if validation is None:
        return None
    return {
        **_reference(validation.truth, validation.alone, validation.folds),
        "online": _outcome(validation.online),
        "majority_accuracy": round(validation.majority, _DIGITS),
        "missing": validation.missing,
    }


def _trade_off(tuning: Tuning) -> list[Summary]:
    limit_key = "max_delay_s" if tuning.in_seconds else "max_delay"
    rows = []
    for limit, choices in tuning.trade_off.items():
        rows.append({limit_key: limit, "methods": _choices(choices)})
    return rows


def _advice(advice: Advice) -> Summary:
    corrections = []
    for span, was_mended, is_mended in advice.effects:
        corrections.append(correction_document(span, is_mended) | {"was_mended": was_mended})
    return {"corrections": corrections, "difference": difference_document(advice.difference)}


def _size(examples: Sequence[Example]) -> Summary:
    return {"sequences": len(examples), "frames": count_labelled(examples)}


def _reference(truth: Measures, alone: Outcome, folds: Folds) -> Summary:
    """What held-out results are to be compared with."""
    return {
        "folds": folds.number,
        "blocks": folds.blocks,
        "truth": {"flips": truth.flips, "episodes": truth.episodes},
        "independent": _outcome(alone),
    }


def _choices(choices: dict[str, Choice]) -> Summary:
    summary = {}
    for method, choice in choices.items():
        summary[method] = {
            "settings": choice.settings,
            "in_time": choice.in_time,
            "held_out": _outcome(choice.held_out),
            "fitted": _outcome(choice.fitted),
        }
    return summary


def _outcome(outcome: Outcome) -> Summary:
    figures = asdict(outcome.measures)
    figures["onset_delay"] = outcome.delay
    figures["onset_delay_s"] = outcome.seconds
    for name, value in figures.items():
        if value is not None:
            figures[name] = round(value, _DIGITS)
    return figures
