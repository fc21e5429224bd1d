"""`unflap train`."""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from unflapd.cli import options


def train(
    scorer: Annotated[str, Option("--scorer", help="linear, bayes or places.")],
    out: Annotated[Path, Option("--out", metavar="MODEL", help="The model file to write.")],
    recordings: options.Recordings = None,
    levels: Annotated[
        int | None, Option(help="bayes: grey levels, from 2 to 256. Default: 5.")
    ] = None,
    epsilon: Annotated[
        float | None, Option(help="bayes: added to each pixel's probability. Default: 0.001.")
    ] = None,
    span: Annotated[
        tuple[float, float] | None,
        Option(metavar="LOW HIGH", help="bayes: the range to cut into levels."),
    ] = None,
    penalty: options.Penalty = None,
    lag: options.Lag = None,
    config_file: options.ConfigFile = None,
    settings: options.Settings = None,
    label: options.LabelColumn = None,
    columns: options.Columns = None,
    by: options.RegionColumns = None,
    time_column: options.TimeColumn = None,
    only: options.Only = None,
    intervals: options.Intervals = None,
    encoding: options.Encoding = None,
    as_json: options.AsJson = False,
) -> None:
    """Fit a model to labelled recordings, or to the 24 training sequences."""
    from collections.abc import Sequence

    from unflap import Example, InputError, Model, training
    from unflap.judging.validation import cross_validate
    from unflapd.tools.train import progress, report, summaries
    from unflapd.tools.train.examples import load_examples

    training.check_scorer(scorer)
    options.protect([*(recordings or []), config_file, intervals], model=out)
    config = options.configure(config_file, settings=settings, penalty=penalty, lag=lag)
    asked_for = options.asked_for(settings, penalty=penalty, lag=lag)
    overrides = {}
    for name in asked_for & {"penalty", "lag", "threshold"}:
        overrides[name] = getattr(config.sources[0], name)
    selection = options.selection(label, columns, encoding, by, time_column, only)
    examples, labels, column_names = load_examples(config, recordings or [], selection, intervals)

    def fit(sequences: Sequence[Example]) -> Model:
        fitted = training.train(
            scorer, sequences, labels, column_names, levels=levels, epsilon=epsilon, span=span
        )
        return fitted.replace(**overrides)

    with progress.showing("training") as advance:
        model = fit(examples)
        model.save(out)
        try:
            validation = cross_validate(fit, examples, advance)
        except InputError as error:
            validation = None
            typer.echo(f"Too little data for held-out results: without one fold, {error}", err=True)
    if as_json:
        typer.echo(json.dumps(summaries.trained(model, examples, validation)))
    else:
        report.trained(model, examples, validation, out)
