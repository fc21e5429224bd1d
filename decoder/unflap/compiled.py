"""Kernels: loops that run as plain Python until compiling them pays.

Loading numba takes about 100 MB and half a second, and compiling takes seconds more the first
time. A house of switches never earns that back, and some boards have no numba at all. So a kernel
starts out interpreted, and the same source is compiled when one of three things happens:

- Interpreting takes more than a small share of the CPU for a while. A thread then compiles, and
  calls stay interpreted until it has finished, so that an event loop is never held up.
- One call brings so many numbers that waiting for the compiler is the quicker way.
- The caller asks for it, with `compile_now`.

Both forms must give the same results. Interpreted, a kernel works on numpy's scalars, which differ
from numba's: two flags add up to a flag, and a small integer stays small. Convert with `int`.
"""

import contextlib
import functools
import importlib.util
import os
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from types import ModuleType
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

Function = TypeVar("Function", bound=Callable[..., object])

_LARGE = 40_000  # floats in one argument; interpreting them takes about as long as loading numba
_SHARE = 0.01  # of the CPU, which interpreting may take for ever
_BURST = 0.2  # seconds of CPU, which it may take beyond that
_TURN = 0.0002  # seconds; by default, a thread waits 5 ms for the other after each system call

#: numba's options for each function that kernels may call.
PARTS: dict[Callable[..., object], dict[str, Any]] = {}

_waiting = ContextVar("waiting", default=False)
_compiling = threading.RLock()
if hasattr(os, "register_at_fork"):  # a child must not inherit a compiler that is half way through
    os.register_at_fork(
        before=_compiling.acquire,
        after_in_parent=_compiling.release,
        after_in_child=_compiling.release,
    )


class _Load:
    """A leaky bucket of the CPU time that all kernels have spent interpreted."""

    def __init__(self) -> None:
        self.high = False  # once numba is loaded, there is nothing left to save
        self.forbidden = False
        self._seconds, self._updated = 0.0, time.monotonic()

    def add(self, seconds: float) -> None:
        now = time.monotonic()
        self._seconds = max(self._seconds - _SHARE * (now - self._updated), 0) + seconds
        self._updated = now
        self.high |= self._seconds > _BURST


_load = _Load()


class Kernel:
    """A function that replaces itself with its compiled form."""

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        functools.update_wrapper(self, function)
        self.function, self._options = function, options
        self.recipe: str | tuple[Any, ...] = function.__qualname__  # how pickle finds it again
        self._run: Callable[..., Any] = self._choose
        self._thread: threading.Thread | None = None

    def __call__(self, *arguments: Any) -> Any:
        return self._run(*arguments)

    def __reduce__(self) -> str | tuple[Any, ...]:
        return self.recipe

    @property
    def compiled(self) -> bool:
        return self._run not in (self._choose, self.interpret)

    def interpret(self, *arguments: Any) -> Any:
        with np.errstate(all="ignore"):  # compiled code is silent about inf and NaN too
            return self.function(*arguments)

    def _choose(self, *arguments: Any) -> Any:
        if _load.forbidden:
            return self.interpret(*arguments)
        if _waiting.get() or any(map(_is_large, arguments)):
            self._compile(arguments)
            return self._run(*arguments)
        if _load.high and not self._thread:
            self._thread = threading.Thread(target=self._compile_aside, args=[arguments])
            self._thread.start()
        start = time.thread_time()
        result = self.interpret(*arguments)
        _load.add(time.thread_time() - start)
        return result

    def _compile_aside(self, arguments: tuple[Any, ...]) -> None:
        with _compiling:
            usual = sys.getswitchinterval()
            sys.setswitchinterval(min(usual, _TURN))
            try:
                self._compile(arguments)
            finally:
                sys.setswitchinterval(usual)

    def _compile(self, arguments: tuple[Any, ...]) -> None:
        with _compiling:
            _load.high = True
            if self._run == self._choose:
                jit = _jit()
                self._run = (
                    jit.build(self.function, self._options, arguments) if jit else self.interpret
                )


def _is_large(argument: object) -> bool:
    if not isinstance(argument, np.ndarray) or argument.size < _LARGE or argument.dtype != float:
        return False
    import asyncio  # here, because it is slow to import

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return True
    return argument.size >= 10 * _LARGE  # an event loop must not risk the seconds of an empty cache


@functools.cache
def _jit() -> ModuleType | None:
    try:
        return importlib.import_module("unflap.jit")
    except (ImportError, OSError) as error:
        if importlib.util.find_spec("numba"):
            warnings.warn(f"numba does not load, so unflap runs slowly: {error}", stacklevel=1)
        return None


@contextlib.contextmanager
def compile_now() -> Iterator[None]:
    """Inside this block, each kernel that is called is compiled first, if numba is installed."""
    token = _waiting.set(True)
    try:
        yield
    finally:
        _waiting.reset(token)


def never_compile() -> None:
    """Keep this process small, however slow that makes it."""
    _load.forbidden = True


def kernel(function: Function) -> Function:
    """A function that Python calls, with positional arguments.

    Never with fastmath: it would let online and offline round differently, and it drops NaN.
    """
    return cast(Function, Kernel(function))


def bare_kernel(function: Function) -> Function:
    """A kernel that allocates and returns no arrays, and so need not count references to them."""
    return cast(Function, Kernel(function, _nrt=False))


def specialised(make: Function) -> Function:
    """For a function that makes a bare kernel with constants built in: one for each set of them."""

    @functools.cache
    @functools.wraps(make)
    def variant(*constants: int) -> Kernel:
        function = cast(Callable[..., Any], make(*constants))
        # Variants must not share a symbol or a cache file.
        function.__qualname__ = "_".join([function.__name__, *map(str, constants)])
        made = Kernel(function, _nrt=False)
        made.recipe = variant, constants
        return made

    return cast(Function, variant)


def part(**options: Any) -> Callable[[Function], Function]:
    """A function that only kernels call, with numba's options for it."""

    def register(function: Function) -> Function:
        PARTS[function] = options
        return function

    return register


def inlined(function: Function) -> Function:
    """A part that is compiled into its callers."""
    return part(inline="always")(function)


def bare_part(function: Function) -> Function:
    """A part of a bare kernel. It compiles faster than `inlined`, but is optimised on its own."""
    return part(_nrt=False, forceinline=True)(function)


def on_stack(size: int, dtype: DTypeLike) -> NDArray[Any]:
    """Scratch space that lasts until the kernel returns. Not for use in a loop.

    With a small constant size, the compiler can keep the array in registers.
    """
    return np.empty(size, dtype)
