"""The one module that imports numba. `compiled.py` loads it when a kernel is to be compiled.

A kernel and its parts must stay plain functions, so numba is given copies of them, in whose
globals each part stands compiled.

Two things here are outside numba's documentation, and are the reason for the upper bound on its
version. `_nrt=False` turns off reference counting, without which `DecoderBank` takes six times as
long and `presence` twice. `on_stack` builds an array with numba's own helpers; with arrays on the
heap instead, two-state `viterbi` takes twice as long.
"""

import functools
import zlib
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

from unflap import compiled

Function = Callable[..., Any]


def build(function: Function, options: dict[str, Any], arguments: tuple[Any, ...]) -> Function:
    """Compile a kernel for arguments like these, or load it from the cache on disk."""
    copy = _with_compiled_parts(function)
    # numba's cache watches only the kernel's own file, so the others go into its name.
    sources = b"".join(Path(name).read_bytes() for name in sorted(_files(function)))
    copy.__qualname__ += f"_{zlib.crc32(sources):08x}"
    signature = tuple(map(numba.typeof, arguments))

    def attempt(cache: bool) -> Function:
        dispatcher: Any = numba.njit(cache=cache, error_model="numpy", **options)(copy)
        dispatcher.compile(signature)
        return dispatcher  # type: ignore[no-any-return]

    try:
        return attempt(cache=True)
    except Exception:  # no folder to write in, a full disk or a damaged file; other faults recur
        return attempt(cache=False)


def _parts(function: Function) -> dict[str, Function]:
    """The parts that a function calls, by the names that it uses."""
    if function in compiled.SUBSTITUTES:
        return {}
    parts: dict[str, Function] = {}
    for name in function.__code__.co_names:
        value = function.__globals__.get(name)
        if isinstance(value, FunctionType) and _is_part(value):
            parts[name] = value
    return parts


def _is_part(function: Function) -> bool:
    return function in compiled.PARTS or function is compiled.on_stack


def _files(function: Function) -> set[str]:
    """The source files that go into a function's machine code."""
    files = {__file__, compiled.__file__, function.__code__.co_filename}
    for part in _parts(function).values():
        files |= _files(part)
    return files


def _with_compiled_parts(function: Function) -> Function:
    parts = {name: _compiled_part(part) for name, part in _parts(function).items()}
    copy = FunctionType(
        function.__code__, function.__globals__ | parts, closure=function.__closure__
    )
    copy.__qualname__ = function.__qualname__
    return copy


@functools.cache
def _compiled_part(part: Function) -> Any:
    if part is compiled.on_stack:
        return _on_stack
    if part in compiled.SUBSTITUTES:
        substitute = compiled.SUBSTITUTES[part]
        if not isinstance(substitute, FunctionType):
            return substitute  # a builtin, which numba knows
        return numba.njit(**compiled.PARTS[part])(substitute)
    return numba.njit(error_model="numpy", **compiled.PARTS[part])(_with_compiled_parts(part))


@intrinsic  # type: ignore[untyped-decorator]
def _on_stack(typing_context: Any, size: Any, dtype: Any) -> Any:
    array_type = numba.types.Array(dtype.instance_type, 1, "C")

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        item = context.get_data_type(array_type.dtype)
        length = arguments[0]
        array = context.make_array(array_type)(context, builder)
        stride = length.type(context.get_abi_sizeof(item))
        populate_array(array, builder.alloca(item, length), [length], [stride], stride, None)
        return array._getvalue()

    return array_type(numba.intp, dtype), generate
