"""Learning `places` from frame labels, by EM over where each event was and how strong."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from unflap.arrays import Flags, Floats, Ints
from unflap.example import Example
from unflap.scorers.fitting import idle_sample, in_range, robust_spread, usable
from unflap.scorers.windows import SMALLEST_SIDE, windows

MAX_CELLS = 1_000_000  # frames times windows: five numbers need no more, so the rest is sampled
STRETCH = 16  # the frames are sampled in runs of this length, so that episodes stay together
MAX_ROUNDS = 40
MAX_LIFT = 1e4  # in spreads


class Mixture(NamedTuple):
    lifts: tuple[float, float]
    faint: float
    speck: float
    move: float


class _Sums(NamedTuple):
    """For T frames and W windows."""

    z: Floats  # (T, W): the sum of a window's z-scores
    pixels: Floats  # (T, W): how many of its pixels have a value
    follows: Flags  # (T,): the frame comes straight after the one before

    def ratios(self, lift: float) -> Floats:
        """The log likelihood ratio of a lift against none."""
        return lift * self.z - lift**2 / 2 * self.pixels


def background(frames: Floats, truth: Ints) -> tuple[Floats, Floats]:
    """Each pixel's median and robust spread over the idle frames."""
    idle = idle_sample(frames, truth)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # a dead pixel
        centre, spread = np.nanmedian(idle, axis=0), robust_spread(idle, axis=0)
    # Coarsely rounded pixels hardly vary, and a spread of 0 would make any change certain.
    usual = float(np.nanmedian(spread) or np.nanstd(idle - centre) or np.nanstd(frames) / 10)
    usual = max(usual, 1e-50)
    # The factors are the sampling variances of a median and of a log MAD, for normal noise.
    return (
        _pooled(centre, 1.57 * usual**2 / len(idle)),
        np.exp(_pooled(np.log(spread.clip(min=usual / 2)), 1.36 / len(idle))),
    )


def _pooled(estimates: Floats, noise: float) -> Floats:
    """Pull the pixels' estimates together, as far as `noise` explains their differences."""
    mean, variance = np.nanmean(estimates), float(np.nanvar(estimates))
    trust = 1 - noise / max(variance, noise)
    pooled: Floats = mean + trust * np.nan_to_num(estimates - mean)
    return pooled


def mixture(examples: Sequence[Example], centre: Floats, spread: Floats) -> Mixture:
    boxes = windows(centre.shape)
    smallest = (boxes[:, 2:] == SMALLEST_SIDE).all(axis=1)
    active = _window_sums(examples, 1, centre, spread, boxes)
    idle = _window_sums(examples, 0, centre, spread, boxes[smallest])
    means = active.z[:, smallest] / SMALLEST_SIDE**2
    guess = float(max(np.median(means.max(axis=1)), np.median(means.min(axis=1)), key=abs))
    fitted = Mixture((guess / 3, guess), faint=0.5, speck=0.1, move=0.05)
    for _ in range(MAX_ROUNDS):
        before, fitted = fitted, _improve(fitted, active, idle)
        if np.allclose(np.hstack(before), np.hstack(fitted), rtol=1e-3, atol=1e-3):
            break
    return fitted


def _window_sums(
    examples: Sequence[Example], label: int, centre: Floats, spread: Floats, boxes: Ints
) -> _Sums:
    """Over an even sample of the frames that have `label`."""
    found = [
        (number, frame)
        for number, example in enumerate(examples)
        for frame in np.intersect1d(usable(example), np.flatnonzero(example.labels == label))
    ]
    every = -(-len(found) * len(boxes) // MAX_CELLS)
    chosen = np.array(found)[np.arange(len(found)) // STRETCH % every == 0]
    frames = np.array([examples[number].frames[frame] for number, frame in chosen])
    z = (np.where(in_range(frames), frames, np.nan) - centre) / spread
    # Twice a typical frame's peak: beyond that is a failed read, which would become a lift.
    reach = min(2 * np.median(np.nanmax(np.abs(z), axis=(1, 2))), MAX_LIFT)
    top, left, height, width = boxes.T

    def summed(values: Floats) -> Floats:
        table = np.pad(values.cumsum(axis=1).cumsum(axis=2), ((0, 0), (1, 0), (1, 0)))
        bottom, right = top + height, left + width
        upper = table[:, top, right] - table[:, top, left]
        return np.ascontiguousarray(table[:, bottom, right] - table[:, bottom, left] - upper)

    follows = np.r_[False, (np.diff(chosen, axis=0) == (0, 1)).all(axis=1)]
    return _Sums(summed(np.nan_to_num(z.clip(-reach, reach))), summed(1.0 - np.isnan(z)), follows)


def _improve(old: Mixture, active: _Sums, idle: _Sums) -> Mixture:
    """One round of EM. Each share gets half a count either way, so that none is ever 0 or 1."""
    faint = active.ratios(old.lifts[0]) + np.log(old.faint)
    strong = active.ratios(old.lifts[1]) + np.log(1 - old.faint)
    peak = np.maximum(faint, strong).max(axis=1, keepdims=True)
    faint, strong = _exp(faint - peak), _exp(strong - peak)
    where, moves = _locate(faint + strong, active.follows, old.move)
    where /= faint + strong
    faint, strong = faint * where, strong * where

    specks = idle.ratios(old.lifts[1]) + np.log(old.speck / (1 - old.speck) / idle.z.shape[1])
    peak = specks.max(axis=1, keepdims=True).clip(min=0)
    specks = _exp(specks - peak)
    specks /= specks.sum(axis=1, keepdims=True) + _exp(-peak)

    faint_lift = np.vdot(faint, active.z) / np.vdot(faint, active.pixels)
    strong_lift = (np.vdot(strong, active.z) + np.vdot(specks, idle.z)) / (
        np.vdot(strong, active.pixels) + np.vdot(specks, idle.pixels)
    )
    return Mixture(
        (float(faint_lift), float(strong_lift)),
        faint=float(faint.sum() + 0.5) / (len(faint) + 1),
        speck=float(specks.sum() + 0.5) / (len(specks) + 1),
        move=min(float(moves + 0.5) / (int(active.follows.sum()) + 1), 0.5),
    )


def _exp(logs: Floats) -> Floats:
    """Never so small that it divides by zero, or is slow to multiply."""
    return np.exp(np.maximum(logs, -100))


def _locate(likelihood: Floats, follows: Flags, move: float) -> tuple[Floats, float]:
    """Forward-backward: the chances (T, W) of each window, and the expected number of moves."""
    count, places = likelihood.shape
    where, evidence = np.empty_like(likelihood), np.empty(count)
    for frame in range(count):
        prior = (1 - move) * where[frame - 1] + move / places if follows[frame] else 1 / places
        joint = prior * likelihood[frame]
        evidence[frame] = joint.sum()
        where[frame] = joint / evidence[frame]
    ahead, moves = np.ones(places), 0.0
    for frame in range(count - 1, -1, -1):
        where[frame] *= ahead
        if follows[frame]:
            ahead *= likelihood[frame] / evidence[frame]
            moved = move * ahead.mean()
            ahead, moves = (1 - move) * ahead + moved, moves + moved
        else:
            ahead = np.ones(places)
    return where, moves
