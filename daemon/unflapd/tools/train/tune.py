"""`unflap tune`, from the loaded recordings to the results."""

import json
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from unflap import InputError
from unflapd.text.terminal import show
from unflapd.tools.replay.limits import DelayLimit
from unflapd.tools.replay.loading import Loader
from unflapd.tools.replay.tracks import Track
from unflapd.tools.train import pasting, plot, report, summaries
from unflapd.tools.train.advice import advice_for
from unflapd.tools.train.groups import NOTHING_TO_TUNE, groups_of, is_tunable, region_names
from unflapd.tools.train.searching import search
from unflapd.tools.train.subject import subject_of


@dataclass(frozen=True)
class Request:
    region: str | None  # None for all that are labelled
    from_history: bool
    fixed: set[str]  # the settings that keep their values
    limit: DelayLimit | None
    model_file: Path | None
    plot_file: Path | None
    as_json: bool

    @property
    def takes_several_results(self) -> bool:
        """A model file, a plot and a JSON document each hold only one."""
        return self.from_history and not (self.model_file or self.plot_file or self.as_json)


def tune_regions(loader: Loader, request: Request) -> None:
    groups = groups_of(loader, request.region, request.from_history)
    if len(groups) == 1:
        _tune_group(loader, groups[0], request)
        return
    if not request.takes_several_results:
        names = region_names(list(chain.from_iterable(groups)))
        raise InputError(
            f"these regions have different settings: {names}; choose one with --region"
        )
    for tracks in groups:
        show(f"For {region_names(tracks)}:")
        if is_tunable(tracks):
            _tune_group(loader, tracks, request)
        else:
            show(f"{NOTHING_TO_TUNE}.")
        show("")


def _tune_group(loader: Loader, tracks: list[Track], request: Request) -> None:
    subject = subject_of(loader, tracks, request.from_history)
    tuning = search(subject, request.fixed, request.limit, for_file=bool(request.model_file))
    pasted = pasting.for_source(tuning.settings, subject)
    advice = None
    if request.from_history:
        subject, advice = advice_for(subject, pasted)

    if request.model_file:
        tuning.model.save(request.model_file)
    if request.plot_file:
        plot.save(tuning, request.plot_file)
    if request.as_json:
        print(json.dumps(summaries.tuned(tuning, subject, pasted, advice)), flush=True)
    elif advice:
        report.advised(tuning, subject, pasted, advice, request.model_file)
    else:
        report.tuned(tuning, subject, pasted, request.model_file)
