"""The steps that `train` and `tune` have in common."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console
from rich.progress import Progress as Bar

from unflap import Example, InputError, Scorer, coverage
from unflap.judging.tuning import Progress
from unflap.scorers.base import TWO_LABELS
from unflapd.config import Config


def load(
    config: Config,
    recordings: Sequence[Path] | None,
    label: str | None,
    columns: str | None,
    intervals: Path | None,
    scorer: Scorer | None = None,
) -> tuple[list[Example], tuple[str, ...], tuple[str, ...] | None]:
    """The examples, the names of their labels, and those of their columns."""
    if not recordings:
        return coverage.sequences(coverage.TRAINING), TWO_LABELS, None
    from unflapd.replay.examples import load_examples

    found = load_examples(config, recordings, label, columns, intervals, scorer)
    return found.examples, found.labels, found.columns


def asked_for(settings: Sequence[str] | None, **options: object) -> set[str]:
    """The settings named on the command line. Those in a config file are there to be improved."""
    named = {setting.partition("=")[0].strip() for setting in settings or ()}
    return named | {name for name, value in options.items() if value is not None}


def check_output(path: Path | None, inputs: Sequence[Path | None]) -> None:
    """Refuse now, not after a long run."""
    if path is None:
        return
    if path.is_dir():
        raise InputError(f"cannot write {path}: it is a folder")
    if not path.parent.is_dir():
        raise InputError(f"cannot write {path}: there is no folder {path.parent}")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise InputError(f"cannot write {path}: permission denied")
    if path.exists() and any(one and one.exists() and path.samefile(one) for one in inputs):
        raise InputError(f"{path} is one of the inputs; write to another file")


@contextmanager
def progress(doing: str) -> Iterator[Progress]:
    """A bar on a terminal. In a log, a line for each tenth once the run has taken a while."""
    console = Console(stderr=True)
    with Bar(console=console, transient=True, disable=not console.is_terminal) as bar:
        bar.add_task(doing, total=1)
        task, logged = bar.tasks[0], 0

        def advance(share: float) -> None:
            nonlocal logged
            bar.update(task.id, completed=share)
            if bar.disable and (task.elapsed or 0) > 3 and int(10 * share) > logged:
                logged = int(10 * share)
                console.print(f"{doing}: {share:.0%}")

        yield advance
