"""Online against offline, and both against the labels."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from unflap.arrays import Flags, Ints
from unflap.judging.measures import Measures, measure
from unflap.scorers.base import IDLE
from unflapd.tools.replay.loading import Loader
from unflapd.tools.replay.rerun import offline

VERDICTS = ("truth", "majority", "independent", "offline", "online")


@dataclass(frozen=True)
class Compared:
    """One sequence. Labels are places in the comparison's `names`."""

    region: str
    start: int  # the region's frame at which it begins
    truth: Ints  # negative where unlabelled
    independent: Ints  # each frame judged alone
    offline: Ints
    online: Ints
    delay: Ints
    forced: Flags

    @property
    def mismatches(self) -> Flags:
        differ: Flags = self.online != self.offline
        return differ


@dataclass(frozen=True)
class Comparison:
    names: list[str]
    sequences: list[Compared]
    missing: int  # frames that were no evidence

    def column(self, name: str) -> Any:
        return np.concatenate([getattr(sequence, name) for sequence in self.sequences])

    def judge(self, paths: Sequence[Ints]) -> Measures:
        idle = self.names.index(IDLE) if IDLE in self.names else None
        return measure(paths, [sequence.truth for sequence in self.sequences], idle)

    @cached_property
    def measures(self) -> dict[str, Measures | None]:
        """By each of `VERDICTS`. Those that need labels are None without them."""
        truth = self.column("truth")
        measures = dict[str, Measures | None].fromkeys(VERDICTS)
        for name in ("truth",) * bool((truth >= 0).any()) + VERDICTS[2:]:
            measures[name] = self.judge([getattr(sequence, name) for sequence in self.sequences])
        if measures["truth"]:
            usual = np.bincount(truth[truth >= 0]).argmax()
            measures["majority"] = self.judge(
                [np.full_like(s.truth, usual) for s in self.sequences]
            )
        return measures

    @cached_property
    def summary(self) -> dict[str, Any]:
        """What `replay --json` prints."""
        differ, forced, delay = map(self.column, ("mismatches", "forced", "delay"))
        figures = {name: _rounded(measures) for name, measures in self.measures.items()}
        return {
            "sequences": len(self.sequences),
            "frames": len(differ),
            "missing": self.missing,
            "mismatches": int(differ.sum()),
            "unforced_mismatches": int((differ & ~forced).sum()),
            "forced": int(forced.sum()),
            "mean_delay": round(float(delay.mean()), 3),
            "max_delay": int(delay.max()),
            **figures,
            "truth": {key: figures["truth"][key] for key in ("flips", "episodes")},
        }


def compare(loader: Loader) -> Comparison:
    names = list(
        dict.fromkeys(name for track in loader.tracks for name in track.model.scorer.labels)
    )
    sequences, missing = [], 0
    for track in loader.tracks:
        model = track.model
        places = np.array([*map(names.index, model.scorer.labels), -1])
        alone = []
        for costs in track.costs():
            alone.append(model.alone(costs))
            missing += int((~np.isfinite(costs.min(axis=1))).sum())
        online, delay, forced = track.verdicts.array().T
        truth = loader.relabel(track, model.scorer.labels)
        labels = places[np.stack([truth, np.concatenate(alone), offline(track, model), online])]
        for at in track.spans:
            truth, independent, off, on = labels[:, at]
            sequences.append(
                Compared(
                    track.region, at.start, truth, independent, off, on, delay[at], forced[at] > 0
                )
            )
    return Comparison(names, sequences, missing)


def _rounded(measures: Measures | None) -> dict[str, float | None]:
    figures = asdict(measures) if measures else dict.fromkeys(Measures.__annotations__)
    return {key: None if value is None else round(value, 4) for key, value in figures.items()}
