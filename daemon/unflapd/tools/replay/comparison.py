"""Online against offline, and both against the labels."""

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

# Multiples of the model's penalty. From 0.15 they give 0, 0.05, 0.15, 0.4, 1 and 4.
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
        """The region's numbers for them. A timed region's frames are its readings."""
        if (readings := self.track.readings) is None:
            return range(self.start, self.start + len(self.online))
        return range(readings[self.at.start], readings[-1])

    @property
    def places(self) -> Ints:
        """For each of `frames`, the row that it fell in."""
        if (readings := self.track.readings) is None:
            return np.arange(len(self.online))
        starts, frames = readings[self.at], np.array(self.frames, np.int64)
        return np.minimum(
            np.searchsorted(starts, frames), np.searchsorted(starts, frames, "right") - 1
        )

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
        own = defaultdict(list)
        for sequence in self.sequences:
            own[sequence.region].append(sequence)
        return {name: Comparison(self.names, sequences) for name, sequences in own.items()}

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
        """By each of `VERDICTS`. Those that need labels are None without them."""
        measures = dict[str, Measures | None].fromkeys(VERDICTS)
        measures |= {verdict: self.judge(verdict) for verdict in VERDICTS[2:]}
        if self._judge:
            truth = self.column("truth")
            weights = self.column("seconds")[truth >= 0] if self.timed else None
            usual = np.bincount(truth[truth >= 0], weights).argmax()
            measures["truth"] = self.judge("truth")
            measures["majority"] = summarise(self._judge.tally(np.full_like(truth, usual))[0])
        return measures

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
        sequences = [each for each in self.sequences if not each.track.timed]
        tracks = list(dict.fromkeys(each.track for each in sequences))
        own, rows = tracks[0].model.penalty if 0 < tracks[0].model.penalty < np.inf else 0.15, []
        for penalty in (float(f"{own * factor:.4g}") for factor in _SWEPT_FACTORS):
            rerun = Rerun(tracks, penalty)
            paths = {
                track: _places(track, self.names)[path]
                for track, path in zip(tracks, rerun.offline, strict=True)
            }
            other = [replace(each, offline=paths[each.track][each.at]) for each in sequences]
            figures, lags = _rounded(Comparison(self.names, other).judge("offline")), []
            for lag in _SWEPT_LAGS:
                lags.append({"lag": lag, **rerun.at(lag)._asdict()})
                if not lags[-1]["forced"]:
                    break
            shown = {key: figures[key] for key in ("accuracy", "flips", "event_f1")}
            rows.append({"penalty": penalty, **shown, "lags": lags})
        return rows


def compare(loader: Loader) -> Comparison:
    labels = (name for track in loader.tracks for name in track.model.scorer.labels)
    names, sequences = list(dict.fromkeys(labels)), list[Compared]()
    many = sum(track.length for track in loader.tracks) > _WORTH_COMPILING
    with compile_now() if many else nullcontext():
        for track in loader.tracks:
            sequences += _compare(track, loader.relabel(track, track.model.scorer.labels), names)
    return Comparison(names, sequences, loader.missing)


def _compare(track: Track, truth: Ints, names: Sequence[str]) -> Iterator[Compared]:
    margin, alone = _alone(track)
    path = offline(track, track.model)
    online, delay, forced = verdicts(track, path).T
    labels = _places(track, names)[np.stack([truth, alone, path, online])]
    seconds = track.seconds
    for span in track.spans:
        if span.stop > track.lead_in:
            at = slice(max(span.start, track.lead_in), span.stop)
            truth, alone, off, on = labels[:, at]
            alone = through_gaps(alone, np.isnan(margin[at]))
            yield Compared(
                track,
                at,
                track.first_frame + at.start,
                truth,
                alone,
                off,
                on,
                delay[at],
                forced[at] > 0,
                margin[at],
                seconds[at],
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
    """Of its model's labels among `names`. A negative label stays negative."""
    return np.array([*map(names.index, track.model.scorer.labels), -1])


def _rounded(measures: Measures | None) -> dict[str, float | None]:
    figures = asdict(measures) if measures else dict.fromkeys(Measures.__annotations__)
    return {key: None if value is None else round(value, 4) for key, value in figures.items()}
