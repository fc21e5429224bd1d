"""The steps that `train` and `tune` have in common."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from unflap import Scorer, coverage
from unflap.judging.validation import Progress
from unflap.scorers.base import TWO_LABELS
from unflapd import terminal
from unflapd.config import Config
from unflapd.config.duration import Delay
from unflapd.tools.replay.examples import Dataset, load_examples


def load(
    config: Config,
    recordings: Sequence[Path] | None,
    label: str | None,
    columns: str | None,
    intervals: Path | None,
    scorer: Scorer | None = None,
) -> Dataset:
    """The recordings, or without any the 24 training sequences."""
    if not recordings:
        return Dataset(coverage.sequences(coverage.TRAINING), TWO_LABELS, None)
    return load_examples(config, recordings, label, columns, intervals, scorer)


def asked_for(settings: Sequence[str] | None, **options: object) -> set[str]:
    """The settings named on the command line. Those in a config file are there to be improved."""
    named = {setting.partition("=")[0].strip() for setting in settings or ()}
    return named | {name for name, value in options.items() if value is not None}


def parse_delay(written: str | None) -> tuple[float | None, float | None]:
    """`--max-delay` as a number of frames, or as seconds."""
    if written is None:
        return None, None
    try:
        return float(written), None
    except ValueError:
        return None, float(Delay.parse(written))


@contextmanager
def progress(doing: str) -> Iterator[Progress]:
    """A bar on a terminal. In a log, a line for each tenth once the run has taken a while."""
    started, logged = time.monotonic(), 0
    in_a_log = not terminal.console(stderr=True).is_terminal
    with terminal.progress(doing) as bar:

        def advance(share: float) -> None:
            nonlocal logged
            bar(share)
            if in_a_log and time.monotonic() - started > 3 and int(10 * share) > logged:
                logged = int(10 * share)
                terminal.note(f"{doing}: {share:.0%}")

        yield advance
