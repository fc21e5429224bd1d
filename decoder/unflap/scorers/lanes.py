"""The sum and the minimum of an array, for kernels.

In a plain loop, each step waits for the result of the one before. Without fastmath the compiler may
not reorder them, so these keep four results side by side. The order is fixed, and every machine
gets the same bits, compiled or not.
"""

from unflap.arrays import Floats
from unflap.compiled import inlined


@inlined
def sum_of(values: Floats, count: int) -> float:
    """The sum of the first `count` values."""
    rounds = count // 4
    a = b = c = d = 0.0
    for i in range(rounds):
        a += values[4 * i]
        b += values[4 * i + 1]
        c += values[4 * i + 2]
        d += values[4 * i + 3]
    for i in range(4 * rounds, count):
        a += values[i]
    return a + b + c + d


@inlined
def minimum_of(values: Floats) -> float:
    """NaN if the first value is. Any other NaN is passed over."""
    rounds = len(values) // 4
    a = b = c = d = values[0]
    for i in range(rounds):
        a = lower(a, values[4 * i])
        b = lower(b, values[4 * i + 1])
        c = lower(c, values[4 * i + 2])
        d = lower(d, values[4 * i + 3])
    for i in range(4 * rounds, len(values)):
        a = lower(a, values[i])
    return lower(lower(a, b), lower(c, d))


@inlined
def lower(first: float, second: float) -> float:
    """The first, if either is NaN."""
    return second if second < first else first


@inlined
def higher(first: float, second: float) -> float:
    """The first, if either is NaN."""
    return second if second > first else first
