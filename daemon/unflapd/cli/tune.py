"""`unflap tune`."""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from unflapd.cli import options


def tune(
    recordings: options.Recordings = None,
    out: Annotated[
        Path | None, Option("--out", metavar="MODEL", help="Write the tuned model.")
    ] = None,
    max_delay: Annotated[
        str | None,
        Option(metavar="30s", help="Limit the mean delay: a time, or a number of frames."),
    ] = None,
    plot_file: Annotated[
        Path | None, Option("--plot", metavar="FILE", help="Draw the trade-off: .png, .svg, .pdf.")
    ] = None,
    model: options.ModelName = None,
    penalty: options.Penalty = None,
    lag: options.Lag = None,
    config_file: options.ConfigFile = None,
    settings: options.Settings = None,
    label: options.LabelColumn = None,
    columns: options.Columns = None,
    intervals: options.Intervals = None,
    as_json: options.AsJson = False,
) -> None:
    """Choose the delays, the band and the threshold from labels, and show the trade-off.

    With no recording, uses the 24 training sequences. A setting that is given on the command line
    is kept as it is.
    """
    from unflap import InputError
    from unflap.judging import tuning
    from unflapd.tools.train import plot, report, steps, summaries

    options.protect([*(recordings or []), config_file, intervals], model=out, plot=plot_file)
    frames, seconds = steps.parse_delay(max_delay)
    if plot_file:
        plot.check(plot_file)
    config = options.configure(config_file, None, settings, model=model, penalty=penalty, lag=lag)
    given, *others = (source.load_model() for source in config.sources)
    if any(other.to_json() != given.to_json() for other in others):
        raise InputError("the config's sources have different models; tune one source at a time")
    examples, _, _ = steps.load(config, recordings, label, columns, intervals, given.scorer)
    fixed = steps.asked_for(settings, penalty=penalty, lag=lag)
    with steps.progress("tuning") as advance:
        result = tuning.tune(
            given, examples, frames, fixed, advance, max_seconds=seconds, only_frames=bool(out)
        )
    source = config.sources[0]
    pasted = summaries.for_source(result, source)
    if out:
        result.model.save(out)
    if plot_file:
        plot.save(result, plot_file)
    if as_json:
        typer.echo(json.dumps(summaries.tuned(result, examples, pasted)))
    else:
        report.tuned(result, examples, source, pasted, out)
