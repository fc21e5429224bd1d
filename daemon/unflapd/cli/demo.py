"""`unflap demo`."""

import logging
from typing import Annotated

import typer

_COMPILING = "The first run compiles the decoder, which takes a few seconds."

Live = Annotated[bool, typer.Option("--live", help="Keep streaming, with the web page.")]


def demo(live: Live = False) -> None:
    """Run a broker, a daemon and the 36 test sequences, with nothing else installed."""
    from unflapd.text.logs import configure_logs

    configure_logs(logging.ERROR if live else logging.WARNING)  # or it warns of a quiet room
    if live:
        _stream()
    else:
        _replay()


def _stream() -> None:
    from unflapd.runtime.loop import run_loop
    from unflapd.text.terminal import show
    from unflapd.tools.demo.live import stream

    show("Streaming made-up devices through an embedded broker and a daemon.")
    show(_COMPILING, style="dim")
    run_loop(stream())


def _replay() -> None:
    from unflap import coverage, load_model
    from unflap.training import train
    from unflapd.config import Broker, Config
    from unflapd.config.schema import EMBEDDED
    from unflapd.runtime.loop import run_loop
    from unflapd.text.terminal import show
    from unflapd.tools.replay import display, wording
    from unflapd.tools.replay.comparison import compare
    from unflapd.tools.replay.loading import Loader
    from unflapd.tools.replay.result import Result
    from unflapd.tools.replay.round_trip import send_through

    show("Sending the 36 test sequences through an embedded broker and a daemon.")
    show(f"{_COMPILING}\n", style="dim")
    sequences = coverage.sequences(coverage.TEST)
    plain = Loader(Config(), [load_model("coverage")], keep_frames=True)
    plain.load_examples(sequences)
    alerts = run_loop(send_through(Broker(url=EMBEDDED), plain.tracks))
    stabilized = compare(plain)
    result = Result(stabilized, alerts)
    show(f"{wording.headline(result)}\n")
    display.show_alerts(result)
    display.show_comparison(stabilized)

    show("\nA penalty removes flapping, but cannot bring back a faint frame.")
    show("The `places` scorer can, because it remembers where the event is:\n")
    placed = Loader(Config(), [train("places", coverage.sequences(coverage.TRAINING))])
    placed.load_examples(sequences)
    rows = {"coverage": stabilized.measures["online"], "places": compare(placed).measures["online"]}
    show(display.measures_table(rows))

    display.show_decoder_check(result)
    if result.summary["mismatches"]:
        raise typer.Exit(1)
