"""Penalties against lags."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from unflapd.tools.replay.comparison import Comparison
from unflapd.tools.replay.rerun import Rerun
from unflapd.tools.replay.tracks import Track

# Multiples of the model's penalty. From 0.15 they give 0, 0.05, 0.15, 0.4, 1 and 4.
_FACTORS = (0, 1 / 3, 1, 8 / 3, 20 / 3, 80 / 3)
_EVERY_LAG = range(12)
_LONG_LAGS = (16, 32, 64, 128)


def sweep(tracks: Sequence[Track], comparison: Comparison) -> list[dict[str, Any]]:
    """A row for each penalty, with its lags up to the first at which nothing is forced."""
    rows = []
    own = tracks[0].model.penalty if 0 < tracks[0].model.penalty < np.inf else 0.15
    for penalty in (float(f"{own * factor:.4g}") for factor in _FACTORS):
        rerun, paths = Rerun(tracks, penalty), []
        for track, path in zip(tracks, rerun.offline, strict=True):
            places = np.array([*map(comparison.names.index, track.model.scorer.labels)])
            paths += [places[path[at]] for at in track.spans]
        measures, lags = comparison.judge(paths), []
        for lag in (*_EVERY_LAG, *_LONG_LAGS):
            outcome = rerun.at(lag)
            lags.append({"lag": lag, **outcome._asdict()})
            if not outcome.forced:
                break
        accuracy, event_f1 = (
            figure and round(figure, 4) for figure in (measures.accuracy, measures.event_f1)
        )
        rows.append(
            {"penalty": penalty, "accuracy": accuracy, "flips": measures.flips,
             "event_f1": event_f1, "lags": lags}
        )  # fmt: skip
    return rows
