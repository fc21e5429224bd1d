"""The kernel behind `presence`: a background for each region, and how far a frame stands out.

A frame is modelled as gain * background + offset + noise, and goes through four steps:

    light     fit the gain and the offset to the pixels that still look like the background
    compare   turn what is left into z-scores, and find the 3x3 window that stands out most
    learn     move the background and its noise towards the frame, except where something is
    tidy      now and then, take in ghosts and changes that have lasted

Frames are flat and float32, and the loops that run for every frame have no branches, so that they
vectorise. The steps share a file because numba's cache watches only one.
"""

from typing import Any, NamedTuple, cast

import numba
import numpy as np
from numpy import float32 as f32
from numpy.typing import NDArray

from unflap.arrays import Floats, Ints, Memory
from unflap.compiled import Function, kernel

WARM_UP = 8  # frames
SETTLING = 256  # frames for which a background is as doubtful as what contradicts it
LIFETIME = 100  # ticks in `absorb_after`
RATE = f32(0.005)  # of learning, per frame
FREEZE = f32(0.4)  # the share of the threshold's energy at which a window stops learning
# Pairs are for one polarity and for any, which also sees shadows and reflections.
AREA, AREA_ANY = f32(3.5), f32(4.25)  # fewer pixels cannot reach the threshold
FLOOR, FLOOR_ANY = f32(0.05), f32(0.165)  # the least spread, as a share of the scene's contrast
SURE = f32(3.0)  # the most evidence that one frame gives
SHARP, BLUNT = f32(40.0), f32(8.0)  # evidence per threshold exceeded, without noise and with it
# In z-scores:
INLIER = f32(4.0)  # beyond this, a pixel has no say in the light
OUTLIER = f32(3.0)
HELD = f32(5.0)  # beyond this, even a lone pixel stops learning
WILD = f32(40.0)  # beyond this, a value may be a failed read

ZERO, ONE, TINY, HUGE = f32(0), f32(1), f32(1e-30), f32(1e12)
MAX_GAIN, LEEWAY = f32(64), f32(0.6)

STATE = np.dtype(
    [
        ("seen", "i8"),  # frames since the background was started
        ("distinct", "i8"),  # those of them that did not repeat the one before
        ("lost", "i8"),  # frames in a row that have had nothing to do with the background
        ("ticked", "f8"),  # when the pixels last aged
        ("votes", "f8"),  # for what stands out being a ghost
        ("checksum", "f4"),
        ("low", "f4"),  # the last frame's range
        ("high", "f4"),
        ("gain", "f4"),
        ("offset", "f4"),
        ("explained", "f4"),  # the share of the last frame that looked like the background
        ("level", "f4"),  # the background's mean
        ("noise", "f4"),  # its mean variance
        ("step", "f4"),  # the least difference seen between neighbours: the sensor's resolution
        ("floor", "f4"),  # the least spread that a pixel is given
    ]
)
HEADER = STATE.itemsize // 4


class Region(NamedTuple):
    """Views of a region's memory, then of the frame in hand."""

    state: Any  # a STATE record
    mean: Memory
    variance: Memory  # 0 until the pixel has had a value
    run: NDArray[np.int8]  # frames in a row as an outlier; negative below the background
    age: NDArray[np.int8]  # ticks for which the pixel has been kept from learning
    value: Memory  # 0 where missing
    valid: Memory  # 1 or 0
    change: Memory  # the value less what was expected
    held: Memory  # 1 where the pixel must not learn, else 0
    window: Memory  # the energy of the 3x3 pixels around: 1 at the threshold


class Light(NamedTuple):
    """Copied out of the state, so that the compiler sees that a loop cannot change it."""

    gain: f32
    offset: f32
    floor: f32


def memory_size(pixels: int) -> int:
    return HEADER + 2 * pixels + (pixels + 1) // 2


def step(function: Function) -> Function:
    """A part of the kernel that is never given NaN, and may add up in any fixed order."""
    flags = {"reassoc", "nnan", "nsz", "arcp"}
    compiler = numba.njit(
        error_model="numpy",
        fastmath=flags,
        no_cpython_wrapper=True,
        no_cfunc_wrapper=True,
        _nrt=False,
    )
    return cast(Function, compiler(function))


@kernel
def weigh(
    frames: Floats, width: int, rows: Ints, times: Floats, memory: Memory,
    sign: int, threshold: float, absorb_after: float, costs: Floats,
) -> None:  # fmt: skip
    """Fill `costs` (N, 2) for `frames` (N, pixels). `sign` is the polarity: 1, -1, or 0 for any."""
    n = frames.shape[1]
    work = np.zeros((7, n + 2 * width), np.float32)
    for index in range(len(frames)):
        own = memory[rows[index]]
        counts = own[HEADER + 2 * n :].view(np.int8)
        region = Region(
            own[:HEADER].view(STATE)[0], own[HEADER : HEADER + n], own[HEADER + n : HEADER + 2 * n],
            counts[:n], counts[n : 2 * n],
            work[0, :n], work[1, :n], work[2, :n], work[3, :n], work[4, :n],
        )  # fmt: skip
        frame, value, valid = frames[index], region.value, region.valid
        for i in range(n):
            usable = abs(frame[i]) < HUGE
            value[i], valid[i] = (f32(frame[i]), ONE) if usable else (ZERO, ZERO)
        known = region.state.seen >= WARM_UP
        peak = _advance(region, width, sign, f32(threshold), work[5], work[6])
        if peak >= 0:
            _grow_old(region, times[index], absorb_after / LIFETIME)
        if peak >= 0 and known:
            costs[index, 0], costs[index, 1] = _evidence(region.state, peak), 0
        else:
            costs[index, 0] = costs[index, 1] = np.nan


@step
def _advance(
    region: Region,
    width: int,
    sign: int,
    threshold: f32,
    energy: Memory,
    columns: Memory,
) -> f32:
    """Take in one frame. Returns its highest window energy, or -1 if it is no evidence."""
    state = region.state
    count, unknown, fresh = _survey(region)
    if count == 0:
        return -ONE
    # Repeated frames say nothing of the noise, unless they go on for so long that there is none.
    young = state.distinct < WARM_UP and state.seen < 4 * WARM_UP
    noisy = young and fresh and state.seen > 0 and _guess_noise(region)
    blank_start = noisy and state.step == HUGE
    if state.seen == 0 or state.lost >= 2 * WARM_UP or blank_start:
        _restart(region)
    if state.seen == 0 or unknown:
        _adopt_unknown(region)
    if young or state.seen % 32 == 0:
        _measure_scene(region, sign)
    if not _follow_light(region):
        state.lost += 1
        return -ONE
    if _compare(region, sign, threshold, energy[width:]) < count / 2:
        return -ONE
    peak = _sum_windows(energy, width, columns, region.window)
    state.lost, state.seen, state.distinct = 0, state.seen + 1, state.distinct + fresh
    _learn(region, fresh)
    _tidy(region, width, sign)
    return peak


@step
def _evidence(state: Any, peak: f32) -> f32:
    """How much cheaper the frame is with someone there than without."""
    excess = np.sqrt(peak) - ONE
    noisy = 4 * state.noise > state.floor * state.floor
    # Noise can hide someone faint, so a low peak says little. Not so in the frames that made the
    # background, or an early arrival would be dated back to the start.
    slope = SHARP if not noisy else BLUNT if excess > 0 or state.seen < 2 * WARM_UP else ONE
    return min(max(slope * excess, -SURE), SURE)


@step
def _survey(region: Region) -> tuple[f32, bool, bool]:
    """How many pixels have values, whether any has its first, and whether the frame is new."""
    state, value, valid, variance = region.state, region.value, region.valid, region.variance
    top, bottom = _rank(HUGE), _rank(-HUGE)
    low, high, checksum, count, unknown = top, bottom, ZERO, ZERO, ZERO
    for i in range(len(value)):
        rank, usable = _rank(value[i]), valid[i] > 0
        low, high = min(low, rank if usable else top), max(high, rank if usable else bottom)
        checksum += (value[i] - value[0]) * f32(np.int32(i))
        count += valid[i]
        unknown += valid[i] * f32(variance[i] == 0)
    fresh = checksum != state.checksum or state.seen == 0
    state.low, state.high, state.checksum = _unrank(low), _unrank(high), checksum
    return count, unknown > 0, fresh


@step
def _rank(value: f32) -> np.int32:
    """An integer that sorts as the value does: only the maximum of integers vectorises."""
    bits = f32(value).view(np.int32)
    return np.int32(bits ^ 0x7FFFFFFF if bits < 0 else bits)


@step
def _unrank(rank: np.int32) -> f32:
    return np.int32(rank ^ 0x7FFFFFFF if rank < 0 else rank).view(np.float32)


# Starting


@step
def _restart(region: Region) -> None:
    state = region.state
    state.seen = state.distinct = state.lost = state.votes = 0
    state.gain, state.offset, state.explained, state.noise, state.step = ONE, ZERO, ZERO, TINY, HUGE
    for i in range(len(region.mean)):
        region.variance[i] = 0


@step
def _adopt(region: Region, i: int) -> None:
    """Make a pixel's value its background."""
    if region.valid[i]:
        region.mean[i] = (region.value[i] - region.state.offset) / region.state.gain
        region.run[i] = region.age[i] = 0


@step
def _adopt_unknown(region: Region) -> None:
    for i in range(len(region.mean)):
        if region.valid[i] and region.variance[i] == 0:
            region.variance[i] = region.state.noise
            _adopt(region, i)


@step
def _guess_noise(region: Region) -> bool:
    """Raise the variances to what most of the frame shows, and say whether that is any noise.

    It goes by how neighbours differ in their change, which the light and people hardly affect.
    """
    mean, value, valid, gain = region.mean, region.value, region.valid, region.state.gain
    least = f32(1e-15)
    median, above = least, HUGE
    for _ in range(10):  # bisect the exponent
        middle, balance = np.sqrt(median * above), ZERO
        for i in range(len(mean) - 1):
            difference = abs(value[i + 1] - value[i] - gain * (mean[i + 1] - mean[i]))
            balance += valid[i] * valid[i + 1] * (ONE if difference > middle else -ONE)
        median, above = (middle, above) if balance > 0 else (median, middle)
    for i in range(len(mean)):
        if region.variance[i] > 0:
            region.variance[i] = max(region.variance[i], median * median / f32(2))
    return median > least


@step
def _measure_scene(region: Region, sign: int) -> None:
    """Set the floor, so that a sensor with next to no noise does not alert on next to nothing."""
    state, mean, value, valid = region.state, region.mean, region.value, region.valid
    count = total = noise = deviation = ZERO
    resolution = state.step
    for i in range(len(mean)):
        count += valid[i]
        total += valid[i] * mean[i]
        noise += valid[i] * region.variance[i]
    for i in range(len(mean)):
        deviation += valid[i] * abs(mean[i] - total / count)
    for i in range(len(mean) - 1):
        difference = valid[i] * valid[i + 1] * abs(value[i + 1] - value[i])
        resolution = min(resolution, difference if difference > 0 else HUGE)
    state.level, state.noise, state.step = total / count, noise / count, resolution
    size, contrast = abs(state.level), deviation / count
    nuisance = FLOOR * contrast if sign else max(FLOOR_ANY * contrast, min(0.02 * size, contrast))
    state.floor = max(nuisance, min(resolution / 2, 0.015 * size), 1e-6 * size)


# Light


@step
def _light(state: Any) -> Light:
    return Light(state.gain, state.offset, state.floor)


@step
def _spread_squared(light: Light, variance: f32) -> f32:
    gain2 = light.gain * light.gain
    return max(variance * max(gain2, ONE), light.floor * light.floor * gain2, TINY)


@step
def _plausible(gain: f32, before: f32, after: f32) -> f32:
    """Light changes contrast much as it changes brightness. A warm body coming or going does not."""
    brightening = min(max(abs(after) / max(abs(before), TINY), ONE / MAX_GAIN), MAX_GAIN)
    return min(max(gain, min(brightening, ONE) * LEEWAY), max(brightening, ONE) / LEEWAY)


@step
def _follow_light(region: Region) -> bool:
    """Fit the gain and the offset. False if the scene has suddenly become another one."""
    state = region.state
    light = _light(state)
    kept, moved = _refine_light(region)
    # While a tenth of the frame vouches for the old light, the rest may be someone close by.
    if kept < 0.5 and _search_light(region, light, kept if kept < 0.1 else ONE - kept / f32(2)):
        moved = ONE
    share = kept
    for _ in range(6):
        if moved < 0.25:
            break
        share, moved = _refine_light(region)
    if kept < 0.1 and share < state.explained - 0.4:
        state.gain, state.offset = light.gain, light.offset
        return False
    state.explained = share
    return True


@step
def _refine_light(region: Region) -> tuple[f32, f32]:
    """A step of Tukey's regression. Returns the share of inliers before it, and its size in z²."""
    state, mean, variance, value = region.state, region.mean, region.variance, region.value
    light, level, valid = _light(state), state.level, region.valid
    count = inliers = w = wb = wbb = wr = wbr = ZERO
    for i in range(len(mean)):
        precision = ONE / _spread_squared(light, variance[i])
        r, b = value[i] - (light.gain * mean[i] + light.offset), mean[i] - level
        fit = valid[i] * max(ONE - r * r * precision / (INLIER * INLIER), ZERO)
        weight = fit * fit * precision
        count += valid[i]
        inliers += f32(fit > 0)
        w += weight
        wb += weight * b
        wbb += weight * b * b
        wr += weight * r
        wbr += weight * b * r
    if w == 0:
        return ZERO, ZERO
    centre, shift, spread2 = wb / w, wr / w, inliers / w
    contrast2 = max(wbb / w - centre * centre, ZERO)
    ridge = spread2 / max(light.gain * light.gain, ONE)  # a flat scene keeps a gain of 1
    turn = (wbr / w - centre * shift + ridge * (ONE - light.gain)) / (contrast2 + ridge)
    lit = light.gain * (level + centre) + light.offset + shift
    turn = _plausible(light.gain + turn, level + centre, lit) - light.gain
    state.gain += turn
    state.offset += shift - turn * (level + centre)
    return inliers / count, (shift * shift + turn * turn * contrast2) / spread2


@step
def _search_light(region: Region, old: Light, to_beat: f32) -> bool:
    """Try offsets through single pixels, then lines through pairs, spread over the frame."""
    mean, variance, value, valid = region.mean, region.variance, region.value, region.valid
    found = False
    for trial in range(32):
        i = int(trial * 0.618034 % 1 * len(mean))
        j = int((0.5 + trial * 0.414214) % 1 * len(mean))
        pair = trial >= 8
        if pair and mean[i] == mean[j]:
            continue
        gain = (value[i] - value[j]) / (mean[i] - mean[j]) if pair else old.gain
        gain = _plausible(gain, mean[i], value[i])
        light = Light(gain, value[i] - gain * mean[i], old.floor)
        judge = light if gain < old.gain else old  # a high gain must not win by its wide spreads
        count = inliers = ZERO
        for k in range(len(mean)):
            change = value[k] - (gain * mean[k] + light.offset)
            count += valid[k]
            inliers += valid[k] * f32(
                change * change < INLIER * INLIER * _spread_squared(judge, variance[k])
            )
        if inliers / count > to_beat + 0.03 * pair:
            found, to_beat = True, inliers / count
            region.state.gain, region.state.offset = light.gain, light.offset
    return found


# Comparing and learning


@step
def _compare(region: Region, sign: int, threshold: f32, energy: Memory) -> f32:
    """Give each pixel its change, run and energy. Returns how many pixels are believable."""
    mean, variance, value, valid = region.mean, region.variance, region.value, region.valid
    light, runs, changes, held = _light(region.state), region.run, region.change, region.held
    low, high = region.state.low, region.state.high
    # On the coarsest grids a person is a pixel or two, but must then stay for a second frame.
    new_limit = ONE / (AREA if sign else AREA_ANY)
    old_limit = new_limit * max(f32(12) / np.sqrt(f32(len(mean))), ONE)
    scale, side, count = ONE / (f32(9) * threshold * threshold), f32(sign), ZERO
    for i in range(len(mean)):
        # A sensor saturates, so the light takes no pixel out of the frame's range.
        lit = light.gain * mean[i] + light.offset
        expected = min(max(lit, min(low, mean[i])), max(high, mean[i]))
        change = valid[i] * (value[i] - expected)
        z2 = min(change * change / _spread_squared(light, variance[i]), HUGE)
        run, direction = f32(runs[i]), ONE if change > 0 else -ONE
        new, flipped = run * direction <= 0, run * direction < 0
        longer = direction if new else min(max(run + direction, f32(-127)), f32(127))
        runs[i] = np.int8(longer if z2 > OUTLIER * OUTLIER else run * (ONE - valid[i]))
        # Failed reads are far off in value too, and rarely hit one pixel twice running.
        failed = new & (z2 > WILD * WILD) & (abs(change) > f32(0.9) * abs(expected))
        valid[i] *= ONE - f32(failed)
        count += valid[i]
        changes[i] = change
        held[i] = -ONE if flipped else f32(z2 > HELD * HELD)
        wanted = valid[i] * f32(direction * side >= 0)
        energy[i] = wanted * min(z2 * scale, new_limit if new else old_limit)
    return count


@step
def _sum_windows(energy: Memory, width: int, columns: Memory, window: Memory) -> f32:
    """Sum 3x3 windows of `energy`, which has a row of zeros at each end. Returns the highest."""
    middle, below, centre, right = energy[width:], energy[2 * width :], columns[1:], columns[2:]
    for i in range(len(window)):
        centre[i] = energy[i] + middle[i] + below[i]
    for i in range(len(window)):
        window[i] = columns[i] + centre[i] + right[i]
    for i in range(0, len(window), width):  # rows do not wrap round
        window[i] = centre[i] + centre[i + 1]
        window[i + width - 1] = centre[i + width - 1] + centre[i + width - 2]
    peak = _rank(ZERO)
    for i in range(len(window)):
        peak = max(peak, _rank(window[i]))
    return _unrank(peak)


@step
def _learn(region: Region, fresh: bool) -> None:
    state, mean, variance, valid = region.state, region.mean, region.variance, region.valid
    light, changes, held, window = _light(state), region.change, region.held, region.window
    count = f32(state.distinct)
    rate = (max(ONE / count, RATE) if fresh else RATE / f32(8)) / max(light.gain, f32(0.25))
    noise_rate = max(ONE / (count + f32(4)), RATE) if fresh and count > 1 else ZERO
    if state.low == state.high:  # a blank frame would wipe the background
        rate = noise_rate = ZERO
    unlit, learners, moved = ONE / max(light.gain * light.gain, ONE), TINY, ZERO
    for i in range(len(mean)):
        limit = OUTLIER * np.sqrt(_spread_squared(light, variance[i]))
        change = min(max(changes[i], -limit), limit)
        # From one extreme straight to the other is noise, even where something seems to be.
        flipped = held[i] < 0
        held[i] = f32((held[i] != 0) | (window[i] > FREEZE))
        learns = valid[i] * (ONE - held[i])
        mean[i] += rate * learns * change
        share = noise_rate * (valid[i] if flipped else learns)
        variance[i] += share * (max(change * change * unlit, TINY) - variance[i])
        learners += learns
        moved += rate * learns * change
    # The background and the offset can creep in opposite directions; held pixels must keep up.
    for i in range(len(mean)):
        mean[i] += held[i] * (moved / learners)


# Tidying


@step
def _tidy(region: Region, width: int, sign: int) -> None:
    state = region.state
    if state.seen < 2 * WARM_UP:
        for i in range(len(region.run)):
            if 2 * abs(region.run[i]) > state.seen:  # outvoted: the first frames were the odd ones
                _adopt(region, i)
    elif state.seen % WARM_UP == 0:
        if sign:  # what has the wrong polarity cannot be a person, so little proof is needed
            _clear_ghosts(region, width, -sign, WARM_UP, 1 / 3, 0.0)
        # Earlier votes count, because someone may blend in for a while.
        needed = 1 / 2 if sign == 0 and state.seen < SETTLING else 3 / 4
        state.votes = _clear_ghosts(region, width, sign, 4 * WARM_UP, needed, 0.97 * state.votes)


@step
def _clear_ghosts(
    region: Region, width: int, side: int, wait: int, needed: float, votes: float
) -> float:
    """Adopt outliers that have lasted `wait` frames, if they only show that something has left.

    Each edge of the outliers on one `side` (0 for both) votes with the share of its sharpness that
    is in the background rather than the frame. Returns the votes still standing.
    """
    run, mean, value, valid = region.run, region.mean, region.value, region.valid
    light, lasting = _light(region.state), 0
    for i in range(len(run)):
        far = region.change[i] ** 2 > HELD * HELD * _spread_squared(light, region.variance[i])
        lasting += far & (abs(run[i]) >= wait) & (run[i] * side >= 0)
    if lasting == 0:
        return 0.0
    for i in range(len(run)):
        if abs(run[i]) < 2 or run[i] * side < 0 or not valid[i]:
            continue
        column = i % width
        for j in (i - width, i + width, i - (column > 0), i + (column < width - 1)):
            if 0 <= j < len(run) and run[j] == 0 and valid[j]:
                was, now = light.gain * (mean[i] - mean[j]), value[i] - value[j]
                votes += was * was / max(was * was + now * now, TINY) - needed
    if votes <= 0:
        return votes
    for i in range(len(run)):
        if abs(run[i]) >= wait and run[i] * side >= 0:
            _adopt(region, i)
    return 0.0


@step
def _grow_old(region: Region, time: float, tick: float) -> None:
    """Adopt the pixels that have been held for LIFETIME ticks."""
    state, age = region.state, region.age
    ticks = np.floor((time - state.ticked) / tick)
    if state.seen == 1 or ticks < 0:
        state.ticked = time
    elif ticks > 0:
        state.ticked += ticks * tick
        ticks = min(ticks, LIFETIME // 4)  # nobody saw what happened during a silence
        for i in range(len(age)):
            age[i] = min(age[i] + ticks, LIFETIME) if region.held[i] else age[i] // 2
            if age[i] == LIFETIME:
                _adopt(region, i)
