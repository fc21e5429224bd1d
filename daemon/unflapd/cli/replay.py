"""`unflap replay`."""

import json
import logging
import math
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from unflapd.cli import options

if TYPE_CHECKING:
    from unflap import Model
    from unflapd.config import Config
    from unflapd.tools.replay.loading import Loader

Against = Annotated[
    Path | None,
    Option("--against", metavar="FILE", help="Show which alerts differ from this config's."),
]
MinF1 = Annotated[
    float | None, Option("--min-f1", min=0, max=1, help="Fail if the event F1 is lower.")
]
Through = Annotated[
    str | None,
    Option("--broker", metavar="URL", help="Send the frames through this broker, or embedded."),
]
Sweep = Annotated[bool, Option("--sweep", help="Also show penalties against lags.")]
Decisions = Annotated[
    Path | None, Option("--decisions", metavar="FILE", help="Write a JSON line for each frame.")
]
PublishedFile = Annotated[
    Path | None,
    Option("--published", metavar="FILE", help="Write what a daemon would have published."),
]
Html = Annotated[
    Path | None, Option("--html", metavar="FILE", help="Write the timelines as one page.")
]


def replay(
    recordings: options.Recordings = None,
    history: options.History = None,
    config: options.ConfigFile = None,
    model: options.ModelName = None,
    penalty: options.Penalty = None,
    lag: options.Lag = None,
    settings: options.Settings = None,
    label: options.LabelColumn = None,
    columns: options.Columns = None,
    by: options.RegionColumns = None,
    time_column: options.TimeColumn = None,
    intervals: options.Intervals = None,
    encoding: options.Encoding = None,
    against: Against = None,
    min_f1: MinF1 = None,
    broker: Through = None,
    sweep: Sweep = False,
    decisions: Decisions = None,
    published: PublishedFile = None,
    html: Html = None,
    as_json: options.AsJson = False,
) -> None:
    """Run recordings or the history through the engine, and check it against an offline pass.

    With neither, uses the 36 test sequences.
    """
    from unflap import InputError, coverage
    from unflapd import terminal
    from unflapd.replay.differences import difference
    from unflapd.runtime.publications import Topics
    from unflapd.tools.replay import display
    from unflapd.tools.replay.comparison import compare
    from unflapd.tools.replay.loading import Loader
    from unflapd.tools.replay.outputs import Transcript, write_decisions
    from unflapd.tools.replay.rerun import Rerun

    if history and (recordings or label or columns or by or time_column or intervals or broker):
        raise InputError(
            "--history takes the place of a recording, and does not go with one, "
            "nor with --label, --columns, --by, --time, --intervals or --broker"
        )
    selection = options.selection(label, columns, encoding, by, time_column)
    if not (config or model):
        model = options.model_for(recordings, settings, selection)
    configured = options.configure(config, broker, settings, model=model, penalty=penalty, lag=lag)
    if not config:
        configured = options.timed_if_switch(configured, recordings, selection)
    earlier = options.configure(against) if against else None
    model_files = (Path(source.model) for source in configured.sources)
    inputs = [*(recordings or []), config, against, intervals, *model_files]
    options.protect(inputs, decisions=decisions, published=published, html=html)

    asked = options.span("--history", history)
    start = time.time() - asked

    def load(loader: "Loader") -> "Loader":
        if history:
            loader.load_history(start, configured)
        elif recordings:
            loader.load_files(recordings, selection, intervals)
        else:
            loader.load_examples(coverage.sequences(coverage.TEST))
        return loader

    with Transcript(Topics.of(configured), published) as transcript:
        loader = Loader(configured, _models(configured, bool(broker)), listener=transcript)
        loader.keep_frames = bool(broker)
        loader.keep_series = bool(html)
        loader.keep_order = bool(published)
        loader.configured = config is not None
        _check_options(load(loader), broker, sweep, min_f1)
    if broker:
        _send_through(configured, loader)

    comparison = compare(loader)
    alerts = [alert for alert in loader.alerts if alert.decided >= loader.start]
    summary = _summary(comparison.summary, [alert.region for alert in alerts], transcript.rejected)
    if history:
        span = loader.start, loader.end, loader.covered
        summary["covered"] = display.coverage_document(*span, asked)
    differing = None
    if earlier:
        rival = load(Loader(earlier, _models(earlier, bool(broker)), note=lambda _: None))
        for region in sorted(rival.left_out - loader.left_out):
            terminal.note(f"{region} is not compared: its grids were not scored as in {against}")
        left_out = rival.left_out | loader.left_out
        before, after = (
            [alert for alert in each.alerts if alert.region not in left_out]
            for each in (rival, loader)
        )
        differing = difference(before, after, loader.start)
    elif history:
        differing = difference(loader.published, loader.alerts, loader.start)
    if differing:
        summary["difference"] = display.difference_document(differing)
    if summary["mismatches"]:
        summary["sufficient_lag"] = Rerun(loader.tracks).sufficient_lag()
    if sweep:
        summary["sweep"] = comparison.sweep()
    if decisions:
        write_decisions(comparison, decisions)
    if html:
        from unflapd.web import report
        from unflapd.web.page import write_report

        title = _title(recordings, history, config, configured)
        write_report(report.document(title, summary, comparison, alerts), html)

    if as_json:
        typer.echo(json.dumps(summary))
    else:
        display.show_report(comparison, summary, alerts, differing, against)
    too_low = min_f1 is not None and not summary["online"]["event_f1"] >= min_f1
    if too_low:
        typer.echo(f"unflap: event F1 {summary['online']['event_f1']} is under {min_f1}", err=True)
    raise typer.Exit(1 if summary["mismatches"] or too_low else 0)


def _models(config: "Config", at_full_speed: bool) -> list["Model"]:
    models = [source.load_model() for source in config.sources]
    return [
        each.replace(absorb_after=math.inf)
        if at_full_speed and "absorb_after" in each.scorer.settings
        else each
        for each in models
    ]


def _check_options(loader: "Loader", broker: str | None, sweep: bool, min_f1: float | None) -> None:
    """Some can only be judged once the recordings have been read."""
    from unflap import InputError

    timed = [track.region for track in loader.tracks if track.timed]
    if broker and timed:
        raise InputError(
            f"--broker sends frames at full speed, so it does not apply to {timed[0]!r}, "
            "which is timed"
        )
    if sweep and len(timed) == len(loader.tracks):
        raise InputError(
            "--sweep tries penalties and lags, which timed regions do not have; "
            "`unflap tune` searches their delays"
        )
    labelled = any(track.is_labelled for track in loader.tracks)
    if min_f1 is not None and not labelled:
        raise InputError("--min-f1 needs labels: a label column, --intervals, or marks on the page")


def _send_through(config: "Config", loader: "Loader") -> None:
    from unflapd.loop import run_loop
    from unflapd.runtime.logs import configure_logs
    from unflapd.tools.replay.round_trip import send_through

    configure_logs(logging.WARNING)
    run_loop(send_through(config.broker, loader.tracks))


def _summary(figures: dict[str, Any], alerted: list[str], rejected: int) -> dict[str, Any]:
    for own in figures["regions"].values():
        own["alerts"] = 0
    for region in alerted:
        if own := figures["regions"].get(region):
            own["alerts"] += 1
    return figures | {"alerts": len(alerted), "rejected": rejected}


def _title(
    recordings: list[Path] | None, history: str | None, file: Path | None, config: "Config"
) -> str:
    names = [path.name for path in recordings or []]
    what = ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
    what = what or (f"The history of the last {history}" if history else "The test sequences")
    return f"{what}, {file.name if file else Path(config.sources[0].model).name}"
