"""`unflap tune`."""

import time
from pathlib import Path
from typing import Annotated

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
    from unflapd.tools.replay.limits import DelayLimit
    from unflapd.tools.replay.loading import Loader
    from unflapd.tools.train import plot
    from unflapd.tools.train.tune import Request, tune_regions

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
    models = [source.load_model() for source in config.sources]
    loader = Loader(config, models, keep_frames=True, keep_items=True)
    loader.configured = config_file is not None
    if recordings:
        loader.load_files(recordings, selection, intervals)
    elif history:
        loader.load_history(start)
    else:
        loader.load_examples(coverage.sequences(coverage.TRAINING))

    request = Request(
        region=region,
        from_history=bool(history),
        fixed=options.asked_for(settings, penalty=penalty, lag=lag),
        limit=limit,
        model_file=out,
        plot_file=plot_file,
        as_json=as_json,
    )
    tune_regions(loader, request)
