"""Learning `places` from frame labels, by expectation-maximisation (EM).

A label says that there was an event, but not in which window, nor whether it was faint or strong.
So each round first works out the chances of those under the present numbers, and then takes the
numbers that suit those chances best. A faint frame cannot be placed by itself, so the chances are
carried along each episode, in which an event mostly stays where it is.

All that a round needs of a frame is each window's sum of z-scores. Those are computed once.
"""

import math
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from unflap.arrays import Flags, Floats, Ints
from unflap.example import Example
from unflap.scorers.fitting import idle_sample, in_range, robust_spread, usable_indices
from unflap.scorers.windows import SMALLEST_SIDE, is_smallest, windows

MAX_LIFT = 1e4  # in spreads
_MAX_SUMS = 1_000_000  # frames times windows: five numbers need no more, so the rest is sampled
_RUN_LENGTH = 16  # frames are sampled in runs, so that episodes stay together
_MAX_ROUNDS = 40
# The variances of two estimates from n samples of standard normal noise, times n:
_MEDIAN_VARIANCE = 1.57
_LOG_SPREAD_VARIANCE = 1.36


class Mixture(NamedTuple):
    """The fields of `Places` that EM finds."""

    lifts: tuple[float, float]
    faint: float
    speck: float
    move: float


class _WindowSums(NamedTuple):
    z_scores: Floats  # (T, windows)
    value_counts: Floats  # (T, windows): how many pixels have a value
    follows: Flags  # (T,): the frame comes straight after the one before

    def log_ratios(self, lift: float) -> Floats:
        """The log likelihood ratios (T, windows) of a lift against none."""
        return lift * self.z_scores - lift**2 / 2 * self.value_counts


def fit_background(frames: Floats, truth: Ints) -> tuple[Floats, Floats]:
    """Each pixel's median (H, W) and robust spread (H, W) over the idle frames."""
    idle_frames = idle_sample(frames, truth)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # a dead pixel
        centre = np.nanmedian(idle_frames, axis=0)
        spread = robust_spread(idle_frames, axis=0)

    # Coarsely rounded pixels hardly vary, and a spread of 0 would make any change certain.
    usual_spread = float(np.nanmedian(spread))
    if usual_spread == 0:
        usual_spread = float(np.nanstd(idle_frames - centre))
    if usual_spread == 0:
        usual_spread = float(np.nanstd(frames) / 10)
    usual_spread = max(usual_spread, 1e-50)
    log_spread = np.log(spread.clip(min=usual_spread / 2))

    centre = _shrunk(centre, _MEDIAN_VARIANCE * usual_spread**2 / len(idle_frames))
    log_spread = _shrunk(log_spread, _LOG_SPREAD_VARIANCE / len(idle_frames))
    return centre, np.exp(log_spread)


def _shrunk(estimates: Floats, sampling_variance: float) -> Floats:
    """Pull the pixels' estimates together, as far as chance explains their differences."""
    mean = np.nanmean(estimates)
    variance = float(np.nanvar(estimates))
    trust = 1 - sampling_variance / max(variance, sampling_variance)
    shrunk: Floats = mean + trust * np.nan_to_num(estimates - mean)
    return shrunk


def fit_mixture(examples: Sequence[Example], centre: Floats, spread: Floats) -> Mixture:
    """`centre` (H, W) and `spread` (H, W) are the background's."""
    boxes = windows(centre.shape)
    smallest = is_smallest(boxes)
    active = _window_sums(examples, 1, centre, spread, boxes)
    idle = _window_sums(examples, 0, centre, spread, boxes[smallest])

    # Start from the typical active frame's most extreme window, be that a rise or a dip.
    means = active.z_scores[:, smallest] / SMALLEST_SIDE**2
    rise = np.median(means.max(axis=1))
    dip = np.median(means.min(axis=1))
    lift = float(max(rise, dip, key=abs))
    mixture = Mixture(lifts=(lift / 3, lift), faint=0.5, speck=0.1, move=0.05)

    for _ in range(_MAX_ROUNDS):
        previous = mixture
        mixture = _improve(previous, active, idle)
        if np.allclose(np.hstack(previous), np.hstack(mixture), rtol=1e-3, atol=1e-3):
            break
    return mixture


def _window_sums(
    examples: Sequence[Example], label: int, centre: Floats, spread: Floats, boxes: Ints
) -> _WindowSums:
    """The sums of the windows `boxes` (windows, 4), in a sample of the frames that have `label`."""
    frames, follows = _sample(examples, label, len(boxes))
    values = np.where(in_range(frames), frames, np.nan)
    z_scores = (values - centre) / spread
    has_value = 1.0 - np.isnan(z_scores)

    # Beyond twice a typical frame's peak is a failed read, which would become a lift.
    peaks = np.nanmax(np.abs(z_scores), axis=(1, 2))
    z_limit = min(2 * np.median(peaks), MAX_LIFT)
    z_scores = np.nan_to_num(z_scores.clip(-z_limit, z_limit))
    return _WindowSums(_sum_boxes(z_scores, boxes), _sum_boxes(has_value, boxes), follows)


def _sample(examples: Sequence[Example], label: int, window_count: int) -> tuple[Floats, Flags]:
    """Evenly spaced runs of the frames (T, H, W) with `label`, and which (T,) follow the last."""
    positions = []
    for number, example in enumerate(examples):
        indices = usable_indices(example)
        for index in indices[example.labels[indices] == label]:
            positions.append((number, index))

    spacing = math.ceil(len(positions) * window_count / _MAX_SUMS)
    runs = np.arange(len(positions)) // _RUN_LENGTH
    sampled = np.array(positions)[runs % spacing == 0]
    frames = np.array([examples[number].frames[index] for number, index in sampled])

    same_example = np.diff(sampled[:, 0]) == 0
    next_index = np.diff(sampled[:, 1]) == 1
    return frames, np.r_[False, same_example & next_index]


def _sum_boxes(values: Floats, boxes: Ints) -> Floats:
    """The sums (T, windows) of `values` (T, H, W), by a summed-area table."""
    top, left, height, width = boxes.T
    bottom = top + height
    right = left + width
    table = np.pad(values.cumsum(axis=1).cumsum(axis=2), ((0, 0), (1, 0), (1, 0)))
    down_to_top = table[:, top, right] - table[:, top, left]
    down_to_bottom = table[:, bottom, right] - table[:, bottom, left]
    return np.ascontiguousarray(down_to_bottom - down_to_top)


def _improve(mixture: Mixture, active: _WindowSums, idle: _WindowSums) -> Mixture:
    """One round of EM."""
    faint, strong, moves = _event_chances(mixture, active)
    specks = _speck_chances(mixture, idle)

    # A lift is the mean z-score of the pixels that have it. Specks have the strong one.
    faint_lift = np.vdot(faint, active.z_scores) / np.vdot(faint, active.value_counts)
    strong_sum = np.vdot(strong, active.z_scores) + np.vdot(specks, idle.z_scores)
    strong_count = np.vdot(strong, active.value_counts) + np.vdot(specks, idle.value_counts)
    return Mixture(
        lifts=(float(faint_lift), float(strong_sum / strong_count)),
        faint=_share(faint.sum(), len(faint)),
        speck=_share(specks.sum(), len(specks)),
        move=min(_share(moves, int(active.follows.sum())), 0.5),
    )


def _share(count: float, total: int) -> float:
    """With half a count more either way, so that it is never 0 or 1."""
    return float(count + 0.5) / (total + 1)


def _event_chances(mixture: Mixture, active: _WindowSums) -> tuple[Floats, Floats, float]:
    """The chances (T, windows) of a faint event and of a strong one, and the expected moves."""
    faint_lift, strong_lift = mixture.lifts
    faint_logs = active.log_ratios(faint_lift) + np.log(mixture.faint)
    strong_logs = active.log_ratios(strong_lift) + np.log(1 - mixture.faint)
    peak = np.maximum(faint_logs, strong_logs).max(axis=1, keepdims=True)
    faint = _exp(faint_logs - peak)
    strong = _exp(strong_logs - peak)
    likelihoods = faint + strong
    window_chances, moves = _locate(likelihoods, active.follows, mixture.move)
    scale = window_chances / likelihoods
    return faint * scale, strong * scale, moves


def _speck_chances(mixture: Mixture, idle: _WindowSums) -> Floats:
    """The chances (T, windows) of a speck. They add up to less than 1: there may be none."""
    _, strong_lift = mixture.lifts
    window_count = idle.z_scores.shape[1]
    prior_odds = mixture.speck / (1 - mixture.speck) / window_count
    log_odds = idle.log_ratios(strong_lift) + np.log(prior_odds)
    peak = log_odds.max(axis=1, keepdims=True).clip(min=0)
    specks = _exp(log_odds - peak)
    no_speck = _exp(-peak)
    specks /= specks.sum(axis=1, keepdims=True) + no_speck
    return specks


def _exp(logs: Floats) -> Floats:
    """Never so small that it divides by zero, or is slow to multiply."""
    return np.exp(np.maximum(logs, -100))


def _locate(likelihoods: Floats, follows: Flags, move: float) -> tuple[Floats, float]:
    """Forward-backward: the chances (T, windows) of each window, and the expected moves."""
    frame_count, window_count = likelihoods.shape
    chances = np.empty_like(likelihoods)
    totals = np.empty(frame_count)
    for frame in range(frame_count):
        if follows[frame]:
            prior = (1 - move) * chances[frame - 1] + move / window_count
        else:
            prior = 1 / window_count
        joint = prior * likelihoods[frame]
        totals[frame] = joint.sum()
        chances[frame] = joint / totals[frame]

    backward = np.ones(window_count)  # how well each window suits the rest of the episode
    moves = 0.0
    for frame in reversed(range(frame_count)):
        chances[frame] *= backward
        if follows[frame]:
            backward *= likelihoods[frame] / totals[frame]
            move_chance = move * backward.mean()
            backward = (1 - move) * backward + move_chance
            moves += move_chance
        else:
            backward = np.ones(window_count)
    return chances, moves
