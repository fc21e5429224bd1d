"""Running every candidate of every method once, on the same scores, thresholds and folds.

The daemon can be set in frames (`penalty`, `lag`) or in seconds (`on_after`, `off_after`,
`hysteresis`). Both are the same decoder, but only the second can wait longer one way than the
other, or ignore a band. So there are two searches:

    TimedSearch   for a source that is set in seconds. Only settings in seconds are tried.
    FrameSearch   for a source that is set in frames. It is tried both ways.

A threshold changes the scores and the other settings do not. So each threshold is one job, which
scores the frames and then runs all the methods on them.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from unflap.arrays import Floats, Ints
from unflap.judging import baselines, grids, running
from unflap.judging.choosing import Grid, Settings
from unflap.judging.jobs import Progress, Spread
from unflap.judging.measures import Outcome
from unflap.judging.running import MISSING, Stream
from unflap.judging.timing import TimedRunner, Timing, is_binary
from unflap.judging.trial import Trial
from unflap.model import Model
from unflap.scorers.score import Score

LONGEST_LAG = 64
MANY_FRAMES = 50_000  # beyond these, the work that seldom changes the result is left out

_Scalar = TypeVar("_Scalar", bound=np.generic)


@dataclass
class Tallied:
    """The grids of a search. One that was not tried is empty."""

    # The decoder's, from the simplest on.
    penalties: Grid = field(default_factory=list)  # in frames
    bands: Grid = field(default_factory=list)  # in seconds, without any delay
    delays: Grid = field(default_factory=list)  # in seconds
    # The baselines'.
    hysteresis: Grid = field(default_factory=list)
    on_off_delays: Grid = field(default_factory=list)

    @property
    def of_decoder(self) -> list[Grid]:
        return [grid for grid in (self.penalties, self.bands, self.delays) if grid]

    def add(self, other: "Tallied", threshold: Settings) -> None:
        """Take in the candidates that were tried at one threshold."""
        for name, grid in vars(self).items():
            for settings, tally in getattr(other, name):
                grid.append((settings | threshold, tally))


class Search(ABC):
    """`chosen` settings are those of a candidate, and are empty if the given ones stay."""

    def __init__(self, given: Model, trial: Trial, fixed: Collection[str], timing: Timing) -> None:
        self._given = given
        self._trial = trial
        self._fixed = fixed
        self._timing = timing
        self._is_binary = is_binary(given)
        self._model = given  # where the search starts from
        if not trial.corrections:  # with corrections, the given model made the labels itself
            self._model = grids.in_the_readings_units(given, trial.examples, fixed)

        self._margin = grids.margins(self._model, trial.examples)
        self._runner = TimedRunner(trial, has_reading=~np.isnan(self._margin))
        self._verdicts = self._verdicts_of(self._model)
        self._has_levels = self._is_binary and not _is_switch(self._margin)
        self._bands = self._bands_to_try()
        self._delays = self._delays_to_try()

    @abstractmethod
    def given_tally(self) -> Floats:
        """Of the settings as they were given."""

    @abstractmethod
    def given_settings(self) -> Settings:
        """Under the names that candidates use."""

    @abstractmethod
    def complete(self, chosen: Settings) -> dict[str, Any]:
        """The chosen settings with those that they rest on, as a [[source]] names them."""

    @abstractmethod
    def model_with(self, chosen: Settings) -> Model:
        """The model, with those of the settings that a model can hold."""

    @abstractmethod
    def _delays_to_try(self) -> list[float]:
        """In seconds."""

    @abstractmethod
    def _in_force(self, values: NDArray[_Scalar]) -> NDArray[_Scalar]:
        """Of the frames' own values, the one that counts at each frame."""

    @abstractmethod
    def _try_decoder(self, model: Model, margin: Floats) -> Tallied: ...

    @abstractmethod
    def _try_on_off_delays(self, verdicts: Ints) -> Grid: ...

    def run(self, spread: Spread, progress: Progress) -> Tallied:
        thresholds = self._thresholds_to_try()
        results = spread(self._try_threshold, thresholds, progress)
        tallied = Tallied()
        for threshold, result in zip(thresholds, results, strict=True):
            tallied.add(result, threshold)
        return tallied

    def alone(self) -> Outcome:
        """At the given threshold, or at one in the readings' units if that does better."""
        outcome = self._judge_alone(self._verdicts)
        if self._given is not self._model:
            given_outcome = self._judge_alone(self._verdicts_of(self._given))
            if given_outcome.objective > outcome.objective:
                return given_outcome
        return outcome

    def _judge_alone(self, verdicts: Ints) -> Outcome:
        labels = running.held(verdicts, self._trial.timeline.opens)
        stream = Stream(labels, sent=np.arange(len(labels)))
        return Outcome.of(self._trial.tally(stream))

    def _verdicts_of(self, model: Model) -> Ints:
        verdicts, _ = running.alone(model, self._trial.examples)
        return self._in_force(verdicts)

    def _bands_to_try(self) -> list[float]:
        bands = [0.0]
        if self._has_levels:
            bands = grids.bands(self._margin)
        if self._trial.corrections:
            return list(dict.fromkeys([self._timing.hysteresis, *bands]))
        return bands

    def _thresholds_to_try(self) -> list[Settings]:
        is_free = "threshold" in self._model.scorer.settings and "threshold" not in self._fixed
        if not (is_free and self._has_levels):
            return [{}]
        return [{"threshold": value} for value in self._threshold_values()]

    def _threshold_values(self) -> list[float]:
        return grids.thresholds(self._model, self._trial.examples, self._margin, self._trial.truth)

    def _unless_fixed(self, name: str, values: Sequence[float]) -> Sequence[Any]:
        """The values to try for a field of `Timing`. One that is None stays so."""
        given_value = getattr(self._timing, name)
        if name in self._fixed or given_value is None:
            return [given_value]
        return values

    def _try_threshold(self, threshold: Settings) -> Tallied:
        model = self._model.replace(**threshold)
        margin = grids.margins(model, self._trial.examples)
        tallied = self._try_decoder(model, margin)
        verdicts = self._verdicts
        if self._is_binary:
            margin = self._in_force(margin)
            verdicts = np.where(np.isnan(margin), MISSING, margin > 0)
            tallied.hysteresis = self._try_hysteresis(margin)
        tallied.on_off_delays = self._try_on_off_delays(verdicts)
        return tallied

    def _try_in_seconds(self, model: Model, margin: Floats) -> Tallied:
        scores = self._runner.scores(model, margin)
        bands = self._unless_fixed("hysteresis", self._bands)
        # Bands together with delays are most of the work, and seldom win.
        few_bands = bands[:9:4]  # none, narrow and wide
        if len(margin) > MANY_FRAMES:
            few_bands = bands[:1]
        return Tallied(
            bands=self._try_timings(model, scores, bands, delays=[0]),
            delays=self._try_timings(model, scores, few_bands, self._delays),
        )

    def _try_timings(
        self, model: Model, scores: Floats, bands: Sequence[float], delays: Sequence[float]
    ) -> Grid:
        on_delays = self._unless_fixed("on_after", delays)
        off_delays = self._unless_fixed("off_after", delays)
        grid = []
        for band, on_after, off_after in product(bands, on_delays, off_delays):
            timing = self._timing._replace(on_after=on_after, off_after=off_after, hysteresis=band)
            stream = self._runner.decode(model, scores, timing)
            grid.append((_settings_of(timing), self._trial.tally(stream)))
        return grid

    def _try_hysteresis(self, margin: Floats) -> Grid:
        grid = []
        for band in self._bands:
            stream = baselines.hysteresis(margin, band, self._trial.timeline.opens)
            grid.append(({"band": band}, self._trial.tally(stream)))
        return grid

    def _scorer_settings(self, model: Model, with_scale: bool) -> dict[str, Any]:
        settings: dict[str, Any] = {}
        scorer = model.scorer
        if self._is_binary and "threshold" in scorer.settings:
            settings["threshold"] = grids.threshold_of(model)
        if isinstance(scorer, Score):
            if with_scale:
                settings["scale"] = scorer.scale
            elif scorer.scale < 0:
                settings["invert"] = True
        return settings


class TimedSearch(Search):
    def given_tally(self) -> Floats:
        margin = grids.margins(self._given, self._trial.examples)
        scores = self._runner.scores(self._given, margin)
        return self._trial.tally(self._runner.decode(self._given, scores, self._timing))

    def given_settings(self) -> Settings:
        return _settings_of(self._timing) | {"threshold": grids.threshold_of(self._given)}

    def complete(self, chosen: Settings) -> dict[str, Any]:
        if not chosen:  # delays that stay need no line
            return {}
        scorer_settings = self._scorer_settings(self._model, with_scale=self._timing.graded)
        return _settings_of(self._timing) | scorer_settings | chosen

    def model_with(self, chosen: Settings) -> Model:
        if not chosen:
            return self._given
        return self._model.replace(threshold=chosen.get("threshold"))

    def _delays_to_try(self) -> list[float]:
        trial = self._trial
        delays = grids.durations(self._verdicts, trial.truth, trial.timeline)
        if trial.corrections:  # what they are about may be unlike all the rest
            longest = max(delays)
            delays = [delay for delay in (0, *grids.DURATIONS) if delay <= longest]
            delays += grids.just_longer(trial.corrections, trial.timeline)
        for given_delay in (self._timing.on_after, self._timing.off_after):
            if given_delay and given_delay < np.inf:
                delays.append(given_delay)
        return sorted(set(delays))

    def _threshold_values(self) -> list[float]:
        values = super()._threshold_values()
        given_threshold = grids.threshold_of(self._given)
        if given_threshold not in values:
            values.append(given_threshold)
        return values

    def _in_force(self, values: NDArray[_Scalar]) -> NDArray[_Scalar]:
        return values[self._runner.standing]

    def _try_decoder(self, model: Model, margin: Floats) -> Tallied:
        return self._try_in_seconds(model, margin)

    def _try_on_off_delays(self, verdicts: Ints) -> Grid:
        timeline = self._trial.timeline
        backdate = len(verdicts)  # in seconds, the decoder has no lag to limit that either
        grid = []
        for on, off in product(self._delays, repeat=2):
            stream = baselines.delays(verdicts, on, off, backdate, timeline.opens, timeline.seconds)
            grid.append(({"on": on, "off": off}, self._trial.tally(stream)))
        return grid


class FrameSearch(Search):
    def __init__(
        self, given: Model, trial: Trial, fixed: Collection[str], only_frames: bool
    ) -> None:
        super().__init__(given, trial, fixed, Timing(samples=True, graded="scale" in fixed))
        must_count_frames = only_frames or "penalty" in fixed or "lag" in fixed
        self._tries_seconds = self._is_binary and not must_count_frames
        self._lag = given.lag if "lag" in fixed else LONGEST_LAG

    def given_tally(self) -> Floats:
        (stream,) = running.online([self._given], self._trial.examples)
        return self._trial.tally(stream)

    def given_settings(self) -> Settings:
        return {"penalty": self._given.penalty, "threshold": grids.threshold_of(self._given)}

    def complete(self, chosen: Settings) -> dict[str, Any]:
        if "on_after" in chosen:
            scorer_settings = self._scorer_settings(self._model, with_scale=self._timing.graded)
            return _settings_of(self._timing) | {"reports": "samples"} | scorer_settings | chosen
        model = self.model_with(chosen)
        scorer_settings = self._scorer_settings(model, with_scale=True)
        return {"penalty": model.penalty, "lag": model.lag} | scorer_settings | chosen

    def model_with(self, chosen: Settings) -> Model:
        """The settings must be in frames."""
        if not chosen:
            return self._given
        model = self._model.replace(**chosen)
        if "lag" in self._fixed:
            return model
        return model.replace(lag=self._shortest_lag(model))

    def _shortest_lag(self, model: Model) -> int:
        """A longer lag does not slow alerts down, so take the power of two that forces no frame."""
        (stream,) = running.online([model.replace(lag=LONGEST_LAG)], self._trial.examples)
        waits = stream.sent - np.arange(len(stream.sent))
        return min(1 << int(waits.max()).bit_length(), LONGEST_LAG)

    def _delays_to_try(self) -> list[float]:
        return grids.frame_durations(self._trial.timeline)

    def _in_force(self, values: NDArray[_Scalar]) -> NDArray[_Scalar]:
        return values

    def _try_decoder(self, model: Model, margin: Floats) -> Tallied:
        tallied = Tallied()
        if self._tries_seconds:
            tallied = self._try_in_seconds(model, margin)
        tallied.penalties = self._try_penalties(model)
        return tallied

    def _try_penalties(self, model: Model) -> Grid:
        penalties = [model.penalty]
        if "penalty" not in self._fixed:
            penalties = grids.penalties(model)
        models = [Model(model.scorer, penalty, self._lag) for penalty in penalties]
        streams = running.online(models, self._trial.examples)
        grid = []
        for penalty, stream in zip(penalties, streams, strict=True):
            grid.append(({"penalty": penalty}, self._trial.tally(stream)))
        return grid

    def _try_on_off_delays(self, verdicts: Ints) -> Grid:
        grid: Grid = []
        for on, off in product(grids.FRAME_DELAYS, repeat=2):
            stream = baselines.delays(verdicts, on, off, self._lag, self._trial.timeline.opens)
            grid.append(({"on": on, "off": off}, self._trial.tally(stream)))
        return grid


def _is_switch(margin: Floats) -> bool:
    """With only two readings, no threshold or band between them differs from another."""
    levels = np.unique(margin[~np.isnan(margin)])
    return bool(len(levels) == 2 and levels[0] < 0 < levels[1])


def _settings_of(timing: Timing) -> Settings:
    """The fields that are tuned."""
    settings = {"on_after": timing.on_after}
    if timing.off_after is not None:
        settings["off_after"] = timing.off_after
    settings["hysteresis"] = timing.hysteresis
    return settings
