"""Loops over pixels that are fast both interpreted and compiled.

    for i in every(len(value)):
        energy = add_up(energy, where(valid[i] > 0, value[i] * value[i], ZERO))

Compiled, that is an ordinary loop, which vectorises and allocates nothing. Interpreted, it runs
once, with `i` an array of all the indices, so each line is one numpy call. A thermal array then
takes a small share of a core without numba.

The body of such a loop must suit both. It uses `where`, `&` and `|` in place of `if`, `and` and
`or`. It accumulates with `add_up`, `lowest` or `highest`. No pixel reads what another has written
in the same loop.

These functions take numbers or arrays, which no annotation can say usefully.
"""

from typing import Any

import numpy as np

from unflap.compiled import compiled_as


@compiled_as(range)
def every(*bounds: int) -> Any:
    """The indices of `range(*bounds)`."""
    return [np.arange(*bounds)]


@compiled_as(lambda condition, if_true, if_false: if_true if condition else if_false)
def where(condition: Any, if_true: Any, if_false: Any) -> Any:
    return np.where(condition, if_true, if_false)


@compiled_as(min)
def minimum(first: Any, second: Any) -> Any:
    return np.minimum(first, second)


@compiled_as(max)
def maximum(first: Any, second: Any) -> Any:
    return np.maximum(first, second)


@compiled_as(lambda value, low, high: min(max(value, low), high))
def clip(value: Any, low: Any, high: Any) -> Any:
    return np.minimum(np.maximum(value, low), high)


@compiled_as(lambda total, value: total + value, fastmath={"reassoc"})
def add_up(total: Any, value: Any) -> Any:
    """Add the values to a total, in its precision and in any order.

    The order differs between the two forms, and must not show. So a total that is more than a count
    is a float64, and is rounded to float32 after the loop.
    """
    return total + np.add.reduce(value, dtype=type(total))


@compiled_as(lambda value: value)
def lowest(value: Any) -> Any:
    return np.minimum.reduce(value)


@compiled_as(lambda value: value)
def highest(value: Any) -> Any:
    return np.maximum.reduce(value)
