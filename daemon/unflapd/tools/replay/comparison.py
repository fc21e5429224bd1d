"""Online against offline, and both against the truth."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from unflap.arrays import Flags, Floats, Ints
from unflap.compiled import compile_now
from unflap.evidence import NO_LABEL
from unflap.judging.measures import Judge, Measures, idle_label, measure, summarise
from unflap.judging.running import through_gaps
from unflapd.engine import TimedRun
from unflapd.tools.replay.loading import Loader
from unflapd.tools.replay.rerun import Rerun, offline, verdicts
from unflapd.tools.replay.tracks import Track

VERDICTS = ("truth", "majority", "independent", "offline", "online")

_USUAL_PENALTY = 0.15
# Multiples of the model's penalty. From the usual one they give 0, 0.05, 0.15, 0.4, 1 and 4.
_SWEPT_FACTORS = (0, 1 / 3, 1, 8 / 3, 20 / 3, 80 / 3)
_SWEPT_LAGS = (*range(12), 16, 32, 64, 128)
_WORTH_COMPILING = 100_000  # frames in all, which no one call to a kernel can see


@dataclass(frozen=True)
class Compared:
    """One sequence. Labels are places in the comparison's `names`."""

    track: Track
    at: slice  # in the track
    start: int  # the region's frame at which it begins
    truth: Ints  # negative where unlabelled
    independent: Ints  # each frame judged alone
    offline: Ints
    online: Ints
    delay: Ints
    forced: Flags
    margin: Floats  # each frame's own evidence; NaN where it is missing
    seconds: Floats

    @property
    def region(self) -> str:
        return self.track.region

    @property
    def frames(self) -> range:
        """The region's numbers for its rows. A timed region's frames are its readings."""
        readings = self.track.readings
        if readings is None:
            return range(self.start, self.start + len(self.online))
        return range(readings[self.at.start], readings[-1])

    @property
    def places(self) -> Ints:
        """For each of `frames`, the row that it fell in."""
        if self.track.readings is None:
            return np.arange(len(self.online))
        starts = self.track.readings[self.at]
        frames = np.array(self.frames, np.int64)
        # A reading belongs to the first stretch that it began, or else to the one that was running.
        first_begun = np.searchsorted(starts, frames)
        running = np.searchsorted(starts, frames, "right") - 1
        return np.minimum(first_begun, running)

    @property
    def mismatches(self) -> Flags:
        differ: Flags = self.online != self.offline
        return differ


@dataclass(frozen=True)
class Comparison:
    names: list[str]
    sequences: list[Compared]
    missing: int = 0  # frames that were no evidence

    @cached_property
    def timed(self) -> bool:
        """Whether any region is. Accuracy is then a share of the time, not of the frames."""
        return any(sequence.track.timed for sequence in self.sequences)

    @cached_property
    def regions(self) -> dict[str, "Comparison"]:
        by_region = defaultdict(list)
        for sequence in self.sequences:
            by_region[sequence.region].append(sequence)
        return {name: Comparison(self.names, sequences) for name, sequences in by_region.items()}

    def column(self, name: str) -> Any:
        return np.concatenate([getattr(sequence, name) for sequence in self.sequences])

    @cached_property
    def _judge(self) -> Judge | None:
        if not (self.column("truth") >= 0).any():
            return None
        weights = self.column("seconds") + 1e-9 if self.timed else None
        truth = [sequence.truth for sequence in self.sequences]
        return Judge(truth, idle_label(self.names), weights=weights)

    def judge(self, verdict: str) -> Measures:
        if self._judge:
            return summarise(self._judge.tally(self.column(verdict))[0])
        paths = [getattr(sequence, verdict) for sequence in self.sequences]
        return measure(paths, None, idle_label(self.names))

    @cached_property
    def measures(self) -> dict[str, Measures | None]:
        """By each of `VERDICTS`. Those that need the truth are None without it."""
        measures = dict[str, Measures | None].fromkeys(VERDICTS)
        for verdict in ("independent", "offline", "online"):
            measures[verdict] = self.judge(verdict)
        if self._judge:
            measures["truth"] = self.judge("truth")
            measures["majority"] = summarise(self._judge.tally(self._majority_path())[0])
        return measures

    def _majority_path(self) -> Ints:
        """The commonest true label, in every row."""
        truth = self.column("truth")
        is_labelled = truth >= 0
        weights = self.column("seconds")[is_labelled] if self.timed else None
        commonest = np.bincount(truth[is_labelled], weights).argmax()
        return np.full(len(truth), commonest, np.int64)

    @cached_property
    def figures(self) -> dict[str, Any]:
        differ, forced, delay = map(self.column, ("mismatches", "forced", "delay"))
        figures = {name: _rounded(measures) for name, measures in self.measures.items()}
        return {
            "sequences": len(self.sequences),
            "frames": sum(len(sequence.frames) for sequence in self.sequences),
            "mismatches": int(differ.sum()),
            "unforced_mismatches": int((differ & ~forced).sum()),
            "forced": int(forced.sum()),
            "mean_delay": round(float(delay.mean()), 3),
            "max_delay": int(delay.max()),
            **figures,
            "truth": {key: figures["truth"][key] for key in ("flips", "episodes")},
        }

    def sweep(self) -> list[dict[str, Any]]:
        """A row for each penalty, with its lags up to the first at which nothing is forced."""
        sequences = [sequence for sequence in self.sequences if not sequence.track.timed]
        model_penalty = sequences[0].track.model.penalty
        if not 0 < model_penalty < np.inf:
            model_penalty = _USUAL_PENALTY
        rows = []
        for factor in _SWEPT_FACTORS:
            penalty = float(f"{model_penalty * factor:.4g}")
            rows.append(self._sweep_row(sequences, penalty))
        return rows

    def _sweep_row(self, sequences: list[Compared], penalty: float) -> dict[str, Any]:
        tracks = list(dict.fromkeys(sequence.track for sequence in sequences))
        rerun = Rerun(tracks, penalty)
        paths = {}
        for track, path in zip(tracks, rerun.offline, strict=True):
            paths[track] = _places(track, self.names)[path]
        decoded = []
        for sequence in sequences:
            decoded.append(replace(sequence, offline=paths[sequence.track][sequence.at]))
        figures = _rounded(Comparison(self.names, decoded).judge("offline"))

        lags = []
        for lag in _SWEPT_LAGS:
            differing = rerun.at(lag)
            lags.append({"lag": lag, **differing._asdict()})
            if not differing.forced:
                break
        return {
            "penalty": penalty,
            "accuracy": figures["accuracy"],
            "flips": figures["flips"],
            "event_f1": figures["event_f1"],
            "lags": lags,
        }


def compare(loader: Loader) -> Comparison:
    names: list[str] = []
    for track in loader.tracks:
        names += [label for label in track.model.scorer.labels if label not in names]
    frames = sum(track.length for track in loader.tracks)
    sequences: list[Compared] = []
    with compile_now() if frames > _WORTH_COMPILING else nullcontext():
        for track in loader.tracks:
            truth = loader.relabel(track, track.model.scorer.labels)
            sequences += _compare(track, truth, names)
    return Comparison(names, sequences, loader.missing)


def _compare(track: Track, truth: Ints, names: Sequence[str]) -> Iterator[Compared]:
    margin, alone = _alone(track)
    path = offline(track, track.model)
    online, delay, forced = verdicts(track, path).T
    places = _places(track, names)
    seconds = track.seconds
    for span in track.spans:
        if span.stop <= track.lead_in:
            continue
        at = slice(max(span.start, track.lead_in), span.stop)
        yield Compared(
            track=track,
            at=at,
            start=track.first_frame + at.start,
            truth=places[truth[at]],
            independent=through_gaps(places[alone[at]], np.isnan(margin[at])),
            offline=places[path[at]],
            online=places[online[at]],
            delay=delay[at],
            forced=forced[at] > 0,
            margin=margin[at],
            seconds=seconds[at],
        )


def _alone(track: Track) -> tuple[Floats, Ints]:
    """Each frame's margin, which is NaN where it says nothing, and its own label."""
    if isinstance(track.run, TimedRun):
        has_rates = track.values.any(axis=1)
        alone = track.values.argmin(axis=1)
        if track.run.label != NO_LABEL:  # readings that agree with its start leave no rates
            at_rest = ~np.logical_or.accumulate(has_rates)
            has_rates |= at_rest
            alone[at_rest] = track.run.label
        return np.where(has_rates, 0.0, np.nan), alone
    margins, labels = zip(*map(track.model.judge, track.costs()), strict=True)
    return np.concatenate(margins), np.concatenate(labels)


def _places(track: Track, names: Sequence[str]) -> Ints:
    """Where each of its model's labels stands among `names`. The label -1 stays -1."""
    return np.array([*map(names.index, track.model.scorer.labels), -1])


def _rounded(measures: Measures | None) -> dict[str, float | None]:
    figures = dict[str, float | None].fromkeys(Measures.__annotations__)
    if measures:
        for key, value in asdict(measures).items():
            if value is not None:
                figures[key] = round(value, 4)
    return figures
