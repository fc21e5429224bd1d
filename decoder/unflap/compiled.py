"""Kernels: loops that run as plain Python until compiling them pays.

Loading numba takes over 100 MB and half a second, and compiling takes seconds more the first time.
A house never earns that back, and some boards have no numba at all. So a process starts out
interpreting its kernels, and switches to compiling the same source when one of these happens:

- One call is large, or is made inside `compile_now`. That call waits for the compiler.
- Interpreting takes a second of CPU within ten seconds. A thread then compiles while calls go on,
  because an event loop that waited would hold up every alert for seconds.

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
_LARGE_IN_EVENT_LOOP = 400_000  # more than the daemon's batches, which must not wait
_PERIOD = 10.0  # seconds
_BUDGET = 1.0  # seconds of CPU that interpreting may take in one period
_SWITCH_INTERVAL = 0.0002  # seconds; by default, a thread waits 5 ms after each system call

#: numba's options for each function that kernels may call, or for its substitute.
PARTS: dict[Callable[..., object], dict[str, Any]] = {}
#: What compiled kernels call in place of each of these functions.
SUBSTITUTES: dict[Callable[..., object], Callable[..., object]] = {}

_wait_for_compiler = ContextVar("wait_for_compiler", default=False)
_compiler_lock = threading.RLock()
if hasattr(os, "register_at_fork"):  # a child must not inherit a compiler that is half way through
    os.register_at_fork(
        before=_compiler_lock.acquire,
        after_in_parent=_compiler_lock.release,
        after_in_child=_compiler_lock.release,
    )


class _Policy:
    """Whether this process compiles. Once one kernel has loaded numba, all may as well use it."""

    def __init__(self) -> None:
        self.compiles = False
        self.forbidden = False
        self._period_end = 0.0
        self._spent = 0.0

    def charge(self, seconds: float) -> None:
        """Count CPU time that was spent interpreting."""
        now = time.monotonic()
        if now > self._period_end:
            self._period_end = now + _PERIOD
            self._spent = 0.0
        self._spent += seconds
        if self._spent > _BUDGET:
            self.compiles = True


_policy = _Policy()


class Kernel:
    """A function that is interpreted or compiled, as the process has decided."""

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        functools.update_wrapper(self, function)
        self.function = function
        self.recipe: str | tuple[Any, ...] = function.__qualname__  # how pickle finds it again
        self._options = options
        self._machine_code: Callable[..., Any] | None = None
        self._thread: threading.Thread | None = None

    def __call__(self, *arguments: Any) -> Any:
        if _policy.compiles and self._machine_code is not None:
            return self._machine_code(*arguments)
        return self._call_uncompiled(arguments)

    def __reduce__(self) -> str | tuple[Any, ...]:
        return self.recipe

    @property
    def compiled(self) -> bool:
        """Whether the next call runs compiled, however small it is."""
        return _policy.compiles and self._machine_code is not None

    def interpret(self, *arguments: Any) -> Any:
        with np.errstate(all="ignore"):  # compiled code is silent about inf and NaN too
            return self.function(*arguments)

    def _call_uncompiled(self, arguments: tuple[Any, ...]) -> Any:
        if _policy.forbidden:
            return self.interpret(*arguments)
        if _wait_for_compiler.get() or any(map(_is_large, arguments)):
            _policy.compiles = True
            self._compile(arguments)
            return (self._machine_code or self.interpret)(*arguments)
        if _policy.compiles and self._thread is None:
            self._thread = threading.Thread(target=self._compile_in_background, args=[arguments])
            self._thread.start()
        start = time.thread_time()
        result = self.interpret(*arguments)
        _policy.charge(time.thread_time() - start)
        return result

    def _compile_in_background(self, arguments: tuple[Any, ...]) -> None:
        with _compiler_lock:
            usual_interval = sys.getswitchinterval()
            sys.setswitchinterval(min(usual_interval, _SWITCH_INTERVAL))
            try:
                self._compile(arguments)
            finally:
                sys.setswitchinterval(usual_interval)

    def _compile(self, arguments: tuple[Any, ...]) -> None:
        """Does nothing where there is no numba."""
        with _compiler_lock:
            jit = _import_jit()
            if jit is not None and self._machine_code is None:
                self._machine_code = jit.build(self.function, self._options, arguments)


def _is_large(argument: object) -> bool:
    if not isinstance(argument, np.ndarray) or argument.size < _LARGE or argument.dtype != float:
        return False
    return argument.size >= _LARGE_IN_EVENT_LOOP or not _in_event_loop()


def _in_event_loop() -> bool:
    import asyncio  # here, because it is slow to import

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


@functools.cache
def _import_jit() -> ModuleType | None:
    try:
        return importlib.import_module("unflap.jit")
    except (ImportError, OSError) as error:
        if importlib.util.find_spec("numba"):
            warnings.warn(f"numba does not load, so unflap runs slowly: {error}", stacklevel=1)
        return None


@contextlib.contextmanager
def compile_now() -> Iterator[None]:
    """Inside this block, each kernel that is called is compiled first, if numba is installed."""
    token = _wait_for_compiler.set(True)
    try:
        yield
    finally:
        _wait_for_compiler.reset(token)


def never_compile() -> None:
    """Interpret from now on, to keep this process small, however slow that makes it."""
    _policy.compiles = False
    _policy.forbidden = True


def reset_compiling() -> None:
    """Interpret again until compiling pays, as a new process does. Undoes `never_compile`."""
    global _policy
    _policy = _Policy()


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
        variant_kernel = Kernel(function, _nrt=False)
        variant_kernel.recipe = variant, constants
        return variant_kernel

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


def compiled_as(
    substitute: Callable[..., object], **options: Any
) -> Callable[[Function], Function]:
    """A part for which compiled kernels call `substitute`, a builtin or a function of scalars."""

    def register(function: Function) -> Function:
        SUBSTITUTES[function] = substitute
        return part(_nrt=False, forceinline=True, **options)(function)

    return register


def on_stack(size: int, dtype: DTypeLike) -> NDArray[Any]:
    """Scratch space that lasts until the kernel returns. Not for use in a loop.

    With a small constant size, the compiler can keep the array in registers.
    """
    return np.empty(size, dtype)
