"""Choosing a source's settings from labels, beside baselines that get the same scores and folds.

The daemon can be set in frames (`penalty`, `lag`) or in seconds (`on_after`, `off_after`,
`hysteresis`). Both are the same decoder, but only the second can wait longer one way than the
other, or ignore a band. So a source that is set in frames is tried both ways. Every candidate is
run once over all the examples, and `validation.Candidates` chooses among them.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from unflap.arrays import Flags, Floats, Ints
from unflap.compiled import compile_now
from unflap.decoding.series import decode_sequences
from unflap.errors import InputError
from unflap.evidence import NO_LABEL, Delays, Weighing, reads_scores, scores_from_costs
from unflap.example import Example
from unflap.judging import baselines, grids, running
from unflap.judging.corrections import Correction
from unflap.judging.measures import (
    FRAMES,
    RIGHT,
    SECONDS,
    TIE,
    Judge,
    Measures,
    Outcome,
    idle_label,
    summarise,
)
from unflap.judging.running import MISSING, Stream
from unflap.judging.validation import (
    Candidates,
    Choice,
    Folds,
    Grid,
    Limit,
    Mending,
    Progress,
    Settings,
    Spread,
    deal,
    in_turn,
)
from unflap.model import Model
from unflap.scorers.classes import Classes
from unflap.scorers.score import Score

DECODER, HYSTERESIS, DELAYS = "unflap", "hysteresis", "on/off delays"
LONGEST_LAG = 64
_FRAME_LIMITS = (0.25, 0.5, *grids.WAITS[1:])
_LONG = 50_000  # frames
_FEW_LIMITS = 3

Runs = Iterator[tuple[Settings, Stream]]


class Timing(NamedTuple):
    """The settings of a source that is set in seconds."""

    on_after: float = 0.0
    off_after: float | None = 0.0  # None where it follows `on_after`, as for classes
    hysteresis: float = 0.0
    samples: bool = False  # reports = "samples"
    graded: bool = False  # it has a `scale`; without one, any reading of a `score` counts fully
    triggers: bool = False  # they are forgotten over `off_after`


@dataclass(frozen=True)
class Readings(Example):
    """The input of a timed region. A missing frame leaves the reading before it standing."""

    offline: Flags | None = None  # from these frames on nothing counts, until the next reading


class Confirmed(NamedTuple):
    """What the real thing decided in one sequence, in T rows that need not be the frames."""

    truth: Ints  # (T,)
    places: Ints  # (T,): the frame in which each row begins, among those of all the examples
    stream: Stream  # its `sent` counts those frames too
    seconds: Floats | None  # (T,): how long each row lasts, if that is what it weighs

    def part(self, rows: slice) -> "Confirmed":
        labels, sent, late = self.stream
        stream = Stream(labels[rows], sent[rows], None if late is None else late[rows])
        seconds = None if self.seconds is None else self.seconds[rows]
        return Confirmed(self.truth[rows], self.places[rows], stream, seconds)


@dataclass(frozen=True)
class Tuning:
    model: Model  # with the best settings that a model can hold, which are those in frames
    settings: dict[str, Any]  # the best of all, as a [[source]] names them; delays in seconds
    kept: bool  # the given settings stay, since no others were clearly better
    choices: dict[str, Choice]  # for DECODER, DELAYS and, with two labels, HYSTERESIS
    trade_off: dict[float, dict[str, Choice]]  # the same under tighter limits on the delay
    in_seconds: bool  # the unit of those limits, which is otherwise frames
    truth: Measures
    alone: Outcome  # each frame judged by itself
    untuned: Outcome  # the settings as they were given
    folds: Folds

    @property
    def winners(self) -> list[str]:
        """The methods that did best on held-out frames, preferring those that were in time."""
        timely = [method for method, choice in self.choices.items() if choice.in_time]
        methods = timely or list(self.choices)
        objectives = {method: self.choices[method].held_out.objective for method in methods}
        best = max(objectives.values())
        return [method for method in methods if objectives[method] >= best - TIE]


def tune(
    model: Model,
    examples: Sequence[Example],
    max_delay: float | None = None,
    fixed: Collection[str] = (),
    progress: Progress = lambda _: None,
    *,
    max_seconds: float | None = None,
    timing: Timing | None = None,
    only_frames: bool = False,
    corrections: Sequence[Correction] = (),
    confirm: Callable[[dict[str, Any]], list[Confirmed]] | None = None,
    confirming: Progress = lambda _: None,
    spread: Spread = in_turn,
) -> Tuning:
    """Maximise event F1 plus accuracy. The scorer is not refitted.

    `max_delay` limits the mean number of frames from a true onset to its alert, and `max_seconds`
    the mean time. The settings named in `fixed` keep their values. With `timing`, only settings in
    seconds are tried, and each reading weighs as much as it lasts. With `corrections`, the
    other labels are taken to be the given settings' own, and those stay unless others mend more.

    `confirm` runs the examples through the real thing, with some settings changed as in
    `Tuning.settings`. All of the decoder's results are then its results. It is called in several
    batches, and `confirming` follows each. `spread` may run a batch, or the search, in parallel.
    """
    has_times = running.times(examples) is not None
    limit = _limit(max_delay, max_seconds, has_times)
    _check(model, examples, bool(corrections))
    progress(0.0)
    with compile_now():
        search = _Search(model, examples, fixed, timing, corrections)
        given = search.tally(confirm({})) if confirm else search.untuned()
        only_frames = only_frames or bool({"penalty", "lag"} & {*fixed})
        in_frames, in_seconds, by_baseline = search.run(only_frames, spread, progress)

    def confirmed(chosen: Settings) -> Floats:
        assert confirm
        return search.tally(confirm(search.complete(chosen)))

    def all_confirmed(batch: list[Settings]) -> list[Floats]:
        confirming(0.0)
        return spread(confirmed, batch, confirming)

    own = [*in_frames, *in_seconds]
    methods = {DECODER: search.candidates(own, given, all_confirmed if confirm else None)}
    methods |= {name: Candidates([grid]) for name, grid in by_baseline.items()}

    choices = {method: candidates.choose(limit) for method, candidates in methods.items()}
    limits = _tighter_limits(choices, has_times)
    if confirm and len(search.truth) > _LONG:  # each limit costs a whole replay or two
        limits = limits[:: math.ceil(len(limits) / _FEW_LIMITS) or 1]
    trade_off: dict[float, dict[str, Choice]] = {each.most: {} for each in limits}
    for method, candidates in methods.items():
        for tighter, choice in zip(limits, candidates.choose_each(limits), strict=True):
            trade_off[tighter.most][method] = choice

    settings = choices[DECODER].settings
    if not in_frames:
        tuned = (search.model if settings else model).replace(threshold=settings.get("threshold"))
    elif "on_after" in settings:
        tuned = search.in_frames(search.candidates(in_frames, given).choose(limit).settings)
    else:
        tuned = search.in_frames(settings)
    return Tuning(
        tuned,
        search.complete(settings),
        not settings,
        choices,
        trade_off,
        has_times,
        truth=summarise(search.judge.tally(search.truth).sum(axis=0)),
        alone=Outcome.of(search.alone()),
        untuned=Outcome.of(given),
        folds=search.folds,
    )


def _limit(frames: float | None, seconds: float | None, has_times: bool) -> Limit:
    if seconds is not None and not has_times:
        raise InputError("the recording has no times, so give the delay as a number of frames")
    limit = (
        Limit(np.inf if frames is None else frames) if seconds is None else Limit(seconds, SECONDS)
    )
    if not limit.most >= 0:
        raise InputError(f"the delay must be 0 or more, found {limit.most}")
    return limit


def _tighter_limits(choices: dict[str, Choice], has_times: bool) -> list[Limit]:
    fitted = [choice.fitted for choice in choices.values()]
    if not has_times:
        slowest = max(each.delay or 0 for each in fitted)
        return [Limit(most) for most in _FRAME_LIMITS if most < slowest]
    slowest = max(each.seconds or 0 for each in fitted)
    return [Limit(most, SECONDS) for most in grids.DURATIONS if most < slowest][-6:]


def _check(model: Model, examples: Sequence[Example], has_corrections: bool) -> None:
    names = model.scorer.labels
    for example in examples:
        model.scorer.check(example.frames.shape[1:])
    present = {label for example in examples for label in np.unique(example.labels) if label >= 0}
    if not present:
        raise InputError("tuning needs labelled frames, and there are none")
    if max(present) >= len(names):
        raise InputError(f"label {max(present)} is beyond the model's {list(names)}")
    if len(present) == 1 and not has_corrections:
        raise InputError(
            f"every labelled frame is {names[present.pop()]!r}; tuning needs a second label"
        )


def _with_shortest_lag(model: Model, examples: Sequence[Example]) -> Model:
    """A longer lag does not slow alerts down, so take the power of two that forces no frame."""
    sent = running.online([model.replace(lag=LONGEST_LAG)], examples)[0].sent
    longest = int((sent - np.arange(len(sent))).max())
    return model.replace(lag=min(1 << longest.bit_length(), LONGEST_LAG))


class _Search:
    """Each method's candidates, tallied on the same scores, thresholds and folds."""

    def __init__(
        self,
        model: Model,
        examples: Sequence[Example],
        fixed: Collection[str],
        timing: Timing | None,
        corrections: Sequence[Correction],
    ) -> None:
        self._given, self._examples, self._fixed = model, examples, fixed
        self._corrections = corrections
        if not corrections:  # or else it made the labels itself
            model = grids.in_the_readings_units(model, examples, fixed)
        self.model = model
        self._timed = timing is not None
        self._timing = timing or Timing(samples=True, graded="scale" in fixed)
        self._lag = model.lag if "lag" in fixed else LONGEST_LAG
        self._timeline = timeline = running.Timeline.of(examples)
        labels, scorer = [example.labels for example in examples], model.scorer
        self.truth, self.folds = np.concatenate(labels), deal(examples)
        self._rest = idle_label(scorer.labels)
        self._times = running.times(examples)
        weights = timeline.seconds if timing else None
        self.judge = self._judge_of(labels, weights)
        self._weight = self.judge.tally(self.truth)[:, FRAMES].sum()
        self._two_labels = len(scorer.labels) == 2 and not isinstance(scorer, Classes)
        self._margin = grids.margins(model, examples)

        self._fresh = ~np.isnan(self._margin)
        self._samples = self._fresh if self._timing.samples else self._fresh[:0]
        # With only two readings, no threshold or band between them differs from another.
        readings = np.unique(self._margin[self._fresh])
        self._varies = self._two_labels and not (len(readings) == 2 and readings.prod() < 0)
        self._bands = grids.bands(self._margin) if self._varies else [0.0]
        if corrections:
            self._bands = list(dict.fromkeys([self._timing.hysteresis, *self._bands]))

        # In seconds, a reading stands through the missing frames that follow it.
        offline = np.concatenate([_offline(example) for example in examples])
        news = np.flatnonzero(self._fresh | offline | timeline.opens)
        self._standing = np.repeat(news, np.diff(news, append=len(offline)))
        self._verdicts = running.alone(model, examples)[0]
        if timing:
            self._verdicts = self._verdicts[self._standing]
            own = {each for each in (timing.on_after, timing.off_after) if each and each < np.inf}
            waits = grids.durations(self._verdicts, self.truth, timeline)
            if corrections:  # what they are about may be unlike all the rest
                waits = [0, *(wait for wait in grids.DURATIONS if wait <= max(waits))]
                waits += grids.just_longer(corrections, timeline)
            self._waits = sorted({*waits, *own})
        else:
            pauses = timeline.seconds[timeline.seconds > 0]
            self._waits = grids.frame_durations(float(np.median(pauses)) if pauses.size else 0)

    def _judge_of(
        self, truth: Sequence[Ints], weights: Floats | None, places: Ints | None = None
    ) -> Judge:
        folds = self.folds.of_frame
        return Judge(truth, self._rest, folds, self._times, weights, places, self._corrections)

    def candidates(
        self,
        tallied: Sequence[Grid],
        given: Floats,
        confirm: Callable[[list[Settings]], list[Floats]] | None = None,
    ) -> Candidates:
        """The decoder's, against the `given` settings."""
        if not self._corrections:
            return Candidates(tallied, given, confirm)
        in_use = self._timing._asdict() if self._timed else {"penalty": self._given.penalty}
        in_use["threshold"] = getattr(self._given.scorer, "threshold", 0.0)
        return Mending(tallied, given, in_use, confirm)

    def tally(self, sequences: list[Confirmed]) -> Floats:
        truth, places, streams, seconds = zip(*sequences, strict=True)
        weights = None if seconds[0] is None else np.concatenate(seconds)
        judge = self._judge_of(truth, weights, np.concatenate(places))
        tally = judge.tally(*map(np.concatenate, zip(*streams, strict=True)))
        # Held-out figures add up folds of several candidates, so seconds and frames must not mix.
        tally[:, [RIGHT, FRAMES]] *= self._weight / tally[:, FRAMES].sum()
        return tally

    def alone(self) -> Floats:
        """At the given threshold, or at one in the readings' units if that does better."""
        options = [self._verdicts]
        if self._given is not self.model:
            given = running.alone(self._given, self._examples)[0]
            options.append(given[self._standing] if self._timed else given)
        frames, opens = np.arange(len(self.truth)), self._timeline.opens
        tallies = (self.judge.tally(running.held(each, opens), frames) for each in options)
        return max(tallies, key=lambda tally: Outcome.of(tally).objective)

    def untuned(self) -> Floats:
        given = self._given
        if not self._timed:
            return self.judge.tally(*running.online([given], self._examples)[0])
        timing = self._timing
        scores = self._scores(given, grids.margins(given, self._examples))
        stream = self._decode(given, scores, timing.hysteresis, timing.on_after, timing.off_after)
        return self.judge.tally(*stream)

    def in_frames(self, chosen: Settings) -> Model:
        """The model with these settings in frames."""
        if not chosen:
            return self._given
        tuned = self.model.replace(**chosen)
        return tuned if "lag" in self._fixed else _with_shortest_lag(tuned, self._examples)

    def complete(self, chosen: Settings) -> dict[str, Any]:
        """The chosen settings, with those that they rest on. Delays that stay need no change."""
        if self._timed and not chosen:
            return {}
        scorer = (self.model if chosen else self._given).scorer
        timing = self._timing
        in_frames = not self._timed and "on_after" not in chosen
        found: dict[str, Any]
        if in_frames:
            tuned = self.in_frames(chosen)
            found = {"penalty": tuned.penalty, "lag": tuned.lag}
        else:
            found = {
                name: getattr(timing, name) for name in ("on_after", "off_after", "hysteresis")
            }
            found["reports"] = None if self._timed else "samples"
        if self._two_labels and "threshold" in scorer.settings:
            found["threshold"] = scorer.threshold  # type: ignore[attr-defined]
        if isinstance(scorer, Score) and (in_frames or timing.graded):
            found["scale"] = scorer.scale
        elif isinstance(scorer, Score) and scorer.scale < 0:
            found["invert"] = True
        return {name: value for name, value in (found | chosen).items() if value is not None}

    def run(
        self, only_frames: bool, spread: Spread, progress: Progress
    ) -> tuple[list[Grid], list[Grid], dict[str, Grid]]:
        """The grids of settings in frames, in seconds, and of each baseline."""

        def grids_at(threshold: Settings) -> dict[str, Grid]:
            tallied = {}
            for name, runs in self._methods(self.model.replace(**threshold), only_frames):
                tallied[name] = [(own | threshold, self.judge.tally(*run)) for own, run in runs]
            return tallied

        found: defaultdict[str, Grid] = defaultdict(list)
        for tallied in spread(grids_at, self._thresholds(), progress):
            for name, grid in tallied.items():
                found[name] += grid
        in_frames = [found.pop(name) for name in ["penalties"] if name in found]
        in_seconds = [found.pop(name) for name in ["bands", "delays"] if name in found]
        return in_frames, in_seconds, found

    def _methods(self, model: Model, only_frames: bool) -> Iterator[tuple[str, Runs]]:
        margin = grids.margins(model, self._examples)
        if not self._timed:
            yield "penalties", self._in_frames(model)
        if self._timed or (self._two_labels and not only_frames):
            bands = self._values("hysteresis", self._bands)
            yield "bands", self._in_seconds(model, margin, bands, [0])
            # Bands together with delays are most of the work, and seldom win.
            few = bands[:1] if len(margin) > _LONG else bands[:9:4]  # none, narrow and wide
            yield "delays", self._in_seconds(model, margin, few, self._waits)
        margin = margin[self._standing] if self._timed else margin
        if self._two_labels:
            yield HYSTERESIS, self._hysteresis(margin)
        yield DELAYS, self._delays(margin)

    def _thresholds(self) -> list[Settings]:
        free = "threshold" in self.model.scorer.settings and "threshold" not in self._fixed
        if not (free and self._varies):
            return [{}]
        values = grids.thresholds(self.model, self._examples, self._margin, self.truth)
        given = self._given.scorer.threshold  # type: ignore[attr-defined]
        if self._timed and given not in values:
            values.append(given)
        return [{"threshold": value} for value in values]

    def _values(self, name: str, values: Sequence[float]) -> Sequence[Any]:
        own = getattr(self._timing, name)
        return [own] if name in self._fixed or own is None else values

    def _in_frames(self, model: Model) -> Runs:
        penalties = [model.penalty] if "penalty" in self._fixed else grids.penalties(model)
        models = [Model(model.scorer, penalty, self._lag) for penalty in penalties]
        for penalty, stream in zip(penalties, running.online(models, self._examples), strict=True):
            yield {"penalty": penalty}, stream

    def _in_seconds(
        self, model: Model, margin: Floats, bands: Sequence[float], waits: Sequence[float]
    ) -> Runs:
        scores = self._scores(model, margin)
        on_delays = self._values("on_after", waits)
        off_delays = self._values("off_after", waits)
        for band, on, off in product(bands, on_delays, off_delays):
            settings = {"on_after": on, "off_after": off, "hysteresis": band}
            given = {name: value for name, value in settings.items() if value is not None}
            yield given, self._decode(model, scores, band, on, off)

    def _scores(self, model: Model, margin: Floats) -> Floats:
        """Those of the reading that stands at each frame."""
        if reads_scores(model):
            scores = np.concatenate([each.frames for each in self._examples], dtype=np.float64)
        elif self._two_labels:
            scores = margin
        else:
            costs = np.concatenate([model.costs(each.frames) for each in self._examples])
            scores = scores_from_costs(model, costs)
        return np.ascontiguousarray(scores.reshape(len(scores), -1)[self._standing])

    def _decode(
        self, model: Model, scores: Floats, band: float, on_after: float, off_after: float | None
    ) -> Stream:
        idle = 0 if self._two_labels else self._rest
        delays = Delays.net(
            on_after,
            on_after if off_after is None else off_after,
            NO_LABEL if idle is None else idle,
        )
        if self._timing.triggers and on_after:
            delays = delays._replace(forget_after=delays.off_after)
        weighing = Weighing.of(model, band, self._timing.graded)
        _, seconds, opens = self._timeline
        return Stream(*decode_sequences(scores, seconds, opens, self._samples, weighing, delays))

    def _hysteresis(self, margin: Floats) -> Runs:
        for band in self._bands:
            yield {"band": band}, baselines.hysteresis(margin, band, self._timeline.opens)

    def _delays(self, margin: Floats) -> Runs:
        verdicts, (_, seconds, opens) = self._verdicts, self._timeline
        if self._two_labels:
            verdicts = np.where(np.isnan(margin), MISSING, margin > 0)
        for on, off in product(self._waits if self._timed else grids.WAITS, repeat=2):
            if self._timed:
                stream = baselines.delays(verdicts, on, off, len(verdicts), opens, seconds)
            else:
                stream = baselines.delays(verdicts, on, off, self._lag, opens)
            yield {"on": on, "off": off}, stream


def _offline(example: Example) -> Flags:
    marked = example.offline if isinstance(example, Readings) else None
    return np.zeros(len(example.frames), np.bool_) if marked is None else marked
