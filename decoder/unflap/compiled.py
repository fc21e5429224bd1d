"""numba's decorator, with the project's options and the function's types kept."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

Function = TypeVar("Function", bound=Callable[..., object])

_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """Compile on first use and cache on disk.

    Never with fastmath: it would let online and offline round differently, and it drops NaN.
    numba's cache only watches a kernel's own file, so kernels that call each other share one.
    """
    return cast(Function, numba.njit(cache=True, **_OPTIONS)(function))


def inlined(function: Function) -> Function:
    """A part of a kernel, compiled into its callers."""
    return cast(Function, numba.njit(inline="always", **_OPTIONS)(function))


def bare_kernel(*constants: int) -> Callable[[Function], Function]:
    """A kernel that allocates and returns no arrays, and so need not count references to them.

    Counting can cost more than the arithmetic on a row. A closure names the `constants` that it
    closes over, because its variants must not share a symbol or a cache file.
    """

    def decorate(function: Function) -> Function:
        function.__qualname__ = "_".join([function.__name__, *map(str, constants)])
        return cast(Function, numba.njit(cache=True, _nrt=False, **_OPTIONS)(function))

    return decorate


def bare_part(function: Function) -> Function:
    """A part of a bare kernel. It compiles faster than `inlined`, but is optimised on its own."""
    options = {"_nrt": False, "forceinline": True, "no_cpython_wrapper": True}
    return cast(Function, numba.njit(**options, **_OPTIONS)(function))


@intrinsic  # type: ignore[untyped-decorator]
def on_stack(typing_context: Any, size: Any, dtype: Any) -> Any:
    """`np.empty(size, dtype)` that lasts until the kernel returns. Not for use in a loop.

    With a small constant size, the compiler can keep the array in registers.
    """
    array_type = numba.types.Array(dtype.instance_type, 1, "C")

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        item, length = context.get_data_type(array_type.dtype), arguments[0]
        array, width = (
            context.make_array(array_type)(context, builder),
            context.get_abi_sizeof(item),
        )
        stride = length.type(width)
        populate_array(array, builder.alloca(item, length), [length], [stride], stride, None)
        return array._getvalue()

    return array_type(numba.intp, dtype), generate


@intrinsic  # type: ignore[untyped-decorator]
def rarely(typing_context: Any, condition: Any) -> Any:
    """`condition`, with the hint that its branch is not worth computing in advance."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        flag = arguments[0].type
        expect = builder.module.declare_intrinsic(
            "llvm.expect", [flag], ir.FunctionType(flag, [flag, flag])
        )
        return builder.call(expect, [arguments[0], flag(0)])

    return numba.boolean(numba.boolean), generate
