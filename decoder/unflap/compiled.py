"""numba's decorator, with the project's options and the function's types kept."""

from collections.abc import Callable
from typing import TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., object])


def kernel(function: Function) -> Function:
    """Compile on first use and cache on disk.

    Never with fastmath: it would let online and offline round differently, and it drops NaN.
    numba's cache only watches a kernel's own file, so kernels that call each other share one.
    """
    return cast(Function, numba.njit(cache=True, error_model="numpy")(function))


def inlined(function: Function) -> Function:
    """A part of a kernel, compiled into its callers."""
    return cast(Function, numba.njit(inline="always", error_model="numpy")(function))
