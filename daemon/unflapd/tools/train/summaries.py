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
from unflapd.tools.train.subject import Subject

Summary = dict[str, Any]


def settings(model: Model) -> Summary:
    """The settings that tuning may change, by their names in a `[[source]]`."""
    names = ("threshold", "scale") if len(model.scorer.labels) == 2 else ()
    own = {name: getattr(model.scorer, name) for name in names if name in model.scorer.settings}
    return {"penalty": model.penalty, "lag": model.lag} | own


def trained(model: Model, examples: Sequence[Example], validation: Validation | None) -> Summary:
    scorer = model.scorer
    held_out = validation and _compared(validation.truth, validation.alone, validation.folds) | {
        "online": _outcome(validation.online),
        "majority_accuracy": round(validation.majority, 4),
        "missing": validation.missing,
    }
    return {
        "scorer": scorer.kind,
        "labels": scorer.labels,
        "shape": scorer.shape,
        "columns": scorer.columns,
        "states": model.transitions.states,
        **({"table_entries": len(scorer.counts)} if isinstance(scorer, Bayes) else {}),
        **settings(model),
        **_size(examples),
        "held_out": held_out,
    }


def tuned(tuning: Tuning, subject: Subject, pasted: Summary, advice: Advice | None) -> Summary:
    limit_key = "max_delay_s" if tuning.in_seconds else "max_delay"
    return {
        **(settings(tuning.model) if subject.timing is None else {}),
        "settings": pasted,
        "sources": [source.topic for source in subject.sources],
        **(_advice(advice) if advice else {}),
        **_size(subject.examples),
        **_compared(tuning.truth, tuning.alone, tuning.folds),
        "untuned": _outcome(tuning.untuned),
        "methods": _choices(tuning.choices),
        "kept": tuning.kept,
        "winners": tuning.winners,
        "trade_off": [
            {limit_key: limit, "methods": _choices(choices)}
            for limit, choices in tuning.trade_off.items()
        ],
    }


def _advice(advice: Advice) -> Summary:
    corrections = [
        correction_document(mark, is_mended) | {"was_mended": was_mended}
        for mark, was_mended, is_mended in advice.effects
    ]
    return {"corrections": corrections, "difference": difference_document(advice.difference)}


def _size(examples: Sequence[Example]) -> Summary:
    labelled = sum(int((example.labels >= 0).sum()) for example in examples)
    return {"sequences": len(examples), "frames": labelled}


def _compared(truth: Measures, alone: Outcome, folds: Folds) -> Summary:
    return {
        "folds": folds.number,
        "blocks": folds.blocks,
        "truth": {"flips": truth.flips, "episodes": truth.episodes},
        "independent": _outcome(alone),
    }


def _choices(choices: dict[str, Choice]) -> Summary:
    return {
        method: {
            "settings": choice.settings,
            "in_time": choice.in_time,
            "held_out": _outcome(choice.held_out),
            "fitted": _outcome(choice.fitted),
        }
        for method, choice in choices.items()
    }


def _outcome(outcome: Outcome) -> Summary:
    figures = asdict(outcome.measures) | {
        "onset_delay": outcome.delay,
        "onset_delay_s": outcome.seconds,
    }
    return {name: value and round(value, 4) for name, value in figures.items()}
