"""`unflap tune`."""

import json
import time
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from unflapd.cli import options


def tune(
    recordings: options.Recordings = None,
    history: options.History = None,
    region: Annotated[str | None, Option(metavar="NAME", help="Tune this region only.")] = None,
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
    by: options.RegionColumns = None,
    time_column: options.TimeColumn = None,
    only: options.Only = None,
    intervals: options.Intervals = None,
    encoding: options.Encoding = None,
    as_json: options.AsJson = False,
) -> None:
    """Choose the delays, the band and the threshold from labels, and show the trade-off.

    With no recording, uses the 24 training sequences. A setting that is given on the command line
    is kept as it is.
    """
    from unflap import InputError, coverage
    from unflapd.text.terminal import show, some
    from unflapd.tools.replay.limits import DelayLimit
    from unflapd.tools.replay.loading import Loader
    from unflapd.tools.train import pasting, plot, report, steps, summaries
    from unflapd.tools.train.advice import advice_for
    from unflapd.tools.train.subject import (
        NOTHING_TO_TUNE,
        Subject,
        groups_of,
        is_tunable,
        subject_of,
    )

    if history and (recordings or label or columns or by or time_column or only or intervals):
        raise InputError("--history brings its own readings and labels; give no recording with it")
    options.protect([*(recordings or []), config_file, intervals], model=out, plot=plot_file)
    limit = DelayLimit.parse(max_delay)
    if plot_file:
        plot.check(plot_file)
    selection = options.selection(label, columns, encoding, by, time_column, only)
    if not (config_file or model):
        model = options.model_for(recordings, settings, selection)
    config = options.configure(config_file, None, settings, model=model, penalty=penalty, lag=lag)
    if not config_file:
        config = options.timed_if_switch(config, recordings, selection)
    start = time.time() - options.span("--history", history)
    loader = Loader(config, [source.load_model() for source in config.sources])
    loader.keep_frames = loader.keep_items = True
    loader.configured = config_file is not None
    if recordings:
        loader.load_files(recordings, selection, intervals)
    elif history:
        loader.load_history(start)
    else:
        loader.load_examples(coverage.sequences(coverage.TRAINING))

    def show_tuned(subject: Subject) -> None:
        fixed = options.asked_for(settings, penalty=penalty, lag=lag)
        result = steps.tune(subject, fixed, limit, bool(out))
        pasted = pasting.for_source(result.settings, subject)
        advice = None
        if history:
            subject, advice = advice_for(subject, pasted)
        if out:
            result.model.save(out)
        if plot_file:
            plot.save(result, plot_file)
        if as_json:
            typer.echo(json.dumps(summaries.tuned(result, subject, pasted, advice)))
        elif advice:
            report.advised(result, subject, pasted, advice, out)
        else:
            report.tuned(result, subject, pasted, out)

    groups = groups_of(loader, region, from_history=bool(history))
    if len(groups) == 1:
        show_tuned(subject_of(loader, groups[0], from_history=bool(history)))
        return
    if not history or as_json or out or plot_file:  # these hold one result
        names = some(track.run.region for tracks in groups for track in tracks)
        raise InputError(
            f"these regions have different settings: {names}; choose one with --region"
        )
    for tracks in groups:
        show(f"For {some(track.run.region for track in tracks)}:")
        if is_tunable(tracks):
            show_tuned(subject_of(loader, tracks, from_history=True))
        else:
            show(f"{NOTHING_TO_TUNE}.")
        show("")
