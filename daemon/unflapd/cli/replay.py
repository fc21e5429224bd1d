"""`unflap replay`."""

import json
import logging
import math
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from unflapd.cli import options

if TYPE_CHECKING:
    from unflap import Model
    from unflapd.config import Config
    from unflapd.tools.replay.loading import Loader

_FILES_IN_TITLE = 3

Against = Annotated[
    Path | None,
    Option("--against", metavar="FILE", help="Show which alerts differ from this config's."),
]
MinF1 = Annotated[
    float | None, Option("--min-f1", min=0, max=1, help="Fail if the event F1 is lower.")
]
MaxDelay = Annotated[
    str | None,
    Option(metavar="30s", help="Fail if an alert comes later than this after its labelled start."),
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
    only: options.Only = None,
    intervals: options.Intervals = None,
    encoding: options.Encoding = None,
    against: Against = None,
    min_f1: MinF1 = None,
    max_delay: MaxDelay = None,
    broker: Through = None,
    sweep: Sweep = False,
    decisions: Decisions = None,
    published: PublishedFile = None,
    html: Html = None,
    as_json: options.AsJson = False,
) -> None:
    """Run recordings or the history through the engine, and say what it would have alerted.

    With neither, uses the 36 test sequences.
    """
    from unflap import InputError, coverage
    from unflapd.runtime.publications import Topics
    from unflapd.text import terminal
    from unflapd.tools.replay import baselines, display
    from unflapd.tools.replay.comparison import compare
    from unflapd.tools.replay.limits import DelayLimit, shortfalls
    from unflapd.tools.replay.loading import Loader
    from unflapd.tools.replay.outputs import Transcript, write_decisions
    from unflapd.tools.replay.rerun import Rerun
    from unflapd.tools.replay.result import Coverage, Result

    for_files = label, columns, by, time_column, only, intervals, broker
    if history and (recordings or any(for_files)):
        raise InputError(
            "--history takes the place of a recording, and does not go with one, "
            "nor with --label, --columns, --by, --time, --only, --intervals or --broker"
        )
    delay_limit = DelayLimit.parse(max_delay)
    selection = options.selection(label, columns, encoding, by, time_column, only)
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

    def load(loader: "Loader") -> None:
        if history:
            loader.load_history(start, configured)
        elif recordings:
            loader.load_files(recordings, selection, intervals)
        else:
            loader.load_examples(coverage.sequences(coverage.TEST))

    notes = []

    def note(text: str) -> None:
        notes.append(text)
        terminal.note(text)

    transcript = Transcript()
    models = _models(configured, bool(broker))
    draws_columns = bool(html and not history) and any(map(_scores_vectors, models))
    loader = Loader(
        configured,
        models,
        keep_frames=bool(broker) or draws_columns,
        keep_series=bool(html),
        keep_order=bool(published),
        listener=transcript.hear,
        note=note,
        configured=config is not None,
    )
    load(loader)
    _check_options(loader, broker, sweep, {"--min-f1": min_f1, "--max-delay": delay_limit})
    if broker:
        _send_through(configured, loader)

    comparison = compare(loader)
    alerts = [alert for alert in loader.alerts if alert.decided >= loader.start]
    result = Result(comparison, alerts, loader.refusals)
    if delay_limit:
        delay_limit.check_unit(result.reviews.values())
    if history:
        result.coverage = Coverage(loader.start, loader.end, loader.covered, asked)
    if earlier:
        other = Loader(earlier, _models(earlier, bool(broker)), note=lambda _: None)
        load(other)
        result.baseline = baselines.of_other_config(loader, other, str(against))
    elif history:
        result.baseline = baselines.of_daemon(loader)
    if comparison.figures["mismatches"]:
        result.sufficient_lag = Rerun(loader.tracks).sufficient_lag()
    if sweep:
        result.sweep = comparison.sweep()
    if published:
        transcript.write(Topics.of(configured), published)
    if decisions:
        write_decisions(comparison, decisions)
    if html:
        from unflapd.web import report
        from unflapd.web.page import write_report

        title = _title(recordings, history, config, configured, settings)
        write_report(report.document(title, result, notes, loader.columns), html)

    if as_json:
        typer.echo(json.dumps(result.summary))
    else:
        display.show_report(result)
    failures = list(shortfalls(result, min_f1, delay_limit))
    for failure in failures:
        typer.echo(f"unflap: {terminal.printable(failure)}", err=True)
    if failures or comparison.figures["mismatches"]:
        raise typer.Exit(1)


def _models(config: "Config", at_full_speed: bool) -> list["Model"]:
    """At full speed the daemon's clock is not the recording's, so nothing may go by it."""
    models = []
    for source in config.sources:
        model = source.load_model()
        if at_full_speed and "absorb_after" in model.scorer.settings:
            model = model.replace(absorb_after=math.inf)
        models.append(model)
    return models


def _scores_vectors(model: "Model") -> bool:
    from unflap.evidence import reads_scores

    return len(model.scorer.shape or ()) == 1 and not reads_scores(model)


def _check_options(
    loader: "Loader", broker: str | None, sweep: bool, limits: dict[str, object]
) -> None:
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
    for option, limit in limits.items():
        if limit is not None and not labelled:
            raise InputError(
                f"{option} needs labels: a label column, --intervals, or marks on the page"
            )


def _send_through(config: "Config", loader: "Loader") -> None:
    from unflapd.runtime.loop import run_loop
    from unflapd.text.logs import configure_logs
    from unflapd.tools.replay.round_trip import send_through

    configure_logs(logging.WARNING)
    run_loop(send_through(config.broker, loader.tracks))


def _title(
    recordings: list[Path] | None,
    history: str | None,
    file: Path | None,
    config: "Config",
    settings: list[str] | None,
) -> str:
    """Of the page: what was replayed, and with which settings."""
    if recordings:
        subject = ", ".join(path.name for path in recordings[:_FILES_IN_TITLE])
        if len(recordings) > _FILES_IN_TITLE:
            subject += f" and {len(recordings) - _FILES_IN_TITLE} more"
    elif history:
        subject = f"The history of the last {history}"
    else:
        subject = "The test sequences"
    config_or_model = file or Path(config.sources[0].model)
    return ", ".join([subject, config_or_model.name, *(settings or [])])
