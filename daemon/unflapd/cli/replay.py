"""`unflap replay`."""

import json
import logging
import math
from pathlib import Path
from typing import Annotated, Any

import typer

from unflapd.cli import options

Through = Annotated[
    str | None,
    typer.Option(
        "--broker", metavar="URL", help="Send the frames through this broker, or embedded."
    ),
]
Sweep = Annotated[bool, typer.Option("--sweep", help="Also show penalties against lags.")]
Decisions = Annotated[
    Path | None,
    typer.Option("--decisions", metavar="FILE", help="Write a JSON line for each frame."),
]
Published = Annotated[
    Path | None,
    typer.Option("--published", metavar="FILE", help="Write what a daemon would have published."),
]
Html = Annotated[
    Path | None,
    typer.Option("--html", metavar="FILE", help="Write the sequences as strips, in one page."),
]


def replay(
    recordings: options.Recordings = None,
    config: options.ConfigFile = None,
    model: options.ModelName = None,
    penalty: options.Penalty = None,
    lag: options.Lag = None,
    settings: options.Settings = None,
    label: options.LabelColumn = None,
    columns: options.Columns = None,
    intervals: options.Intervals = None,
    broker: Through = None,
    sweep: Sweep = False,
    decisions: Decisions = None,
    published: Published = None,
    html: Html = None,
    as_json: options.AsJson = False,
) -> None:
    """Check that online decisions equal offline ones. Uses the 36 test sequences by default."""
    from unflap import coverage
    from unflapd.runtime.publications import Topics
    from unflapd.tools.replay import report
    from unflapd.tools.replay.comparison import compare
    from unflapd.tools.replay.loading import Loader
    from unflapd.tools.replay.outputs import Transcript, write_decisions
    from unflapd.tools.replay.rerun import Rerun
    from unflapd.tools.replay.sweep import sweep as run_sweep

    configured = options.configure(config, broker, settings, model=model, penalty=penalty, lag=lag)
    inputs = [*(recordings or []), config, intervals, *(Path(s.model) for s in configured.sources)]
    options.protect(inputs, decisions=decisions, published=published, html=html)
    models = [source.load_model() for source in configured.sources]
    if broker:  # the frames cross at full speed, not at the recording's
        models = [
            each.replace(absorb_after=math.inf) if "absorb_after" in each.scorer.settings else each
            for each in models
        ]
    with Transcript(Topics.of(configured), published) as transcript:
        loader = Loader(configured, models, keep_frames=bool(broker), listener=transcript)
        if recordings:
            loader.load_files(recordings, label, columns, intervals)
        else:
            loader.load_examples(coverage.sequences(coverage.TEST))
    if broker:
        from unflapd.loop import run_loop
        from unflapd.runtime.logs import configure_logs
        from unflapd.tools.replay.crossing import cross

        configure_logs(logging.WARNING)
        run_loop(cross(configured.broker, loader.tracks))

    comparison = compare(loader)
    summary: dict[str, Any] = comparison.summary | {
        "alerts": len(transcript.alerts),
        "rejected": transcript.rejected,
    }
    if summary["mismatches"]:
        shortest = min(each.lag for each in models)
        summary["sufficient_lag"] = Rerun(loader.tracks).sufficient_lag(shortest)
    if sweep:
        summary["sweep"] = run_sweep(loader.tracks, comparison)
    if decisions:
        write_decisions(comparison, decisions)
    if html:
        from unflapd.web.report import write_report

        write_report(comparison, html)

    if as_json:
        typer.echo(json.dumps(summary))
    else:
        if not comparison.measures["truth"]:
            report.show_alerts(transcript.alerts)
        report.show_comparison(comparison)
        if sweep:
            report.show_sweep(summary["sweep"])
        else:
            report.show_differences(comparison)
        report.show_verdict(summary)
    raise typer.Exit(1 if summary["mismatches"] else 0)
