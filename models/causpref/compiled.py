"""Loops compiled by Numba, for the steps of a request that would take NumPy many small calls.

A kernel's annotations are its one signature, so no request can set off a compilation. Numba is imported only
when a kernel is needed, and it keeps the machine code beside the bytecode or in `NUMBA_CACHE_DIR`.
"""

import threading
from collections.abc import Callable
from functools import cache
from inspect import isfunction
from typing import Annotated, Any, TypeVar, cast
from zlib import crc32

from causpref.arrays import Floats, Rows

# What a kernel reads may be read-only. Layout C is contiguous, which lets a loop be vectorised.
Ints = Annotated[Rows, "Array(int64, 1, 'A', True)"]
Ints2 = Annotated[Rows, "Array(int64, 2, 'A', True)"]
Doubles = Annotated[Floats, "Array(float64, 1, 'A', True)"]
Doubles2 = Annotated[Floats, "Array(float64, 2, 'C', True)"]
Doubles3 = Annotated[Floats, "Array(float64, 3, 'A', True)"]
Singles = Annotated[Floats, "Array(float32, 1, 'C', True)"]
Singles2 = Annotated[Floats, "Array(float32, 2, 'C', True)"]
Bytes2 = Annotated[Rows, "Array(int8, 2, 'C', True)"]
Codes = Annotated[Rows, "Array(int32, 1, 'C', True)"]
WrittenInts = Annotated[Rows, "int64[::1]"]
WrittenDoubles = Annotated[Floats, "float64[::1]"]
WrittenDoubles2 = Annotated[Floats, "float64[:, ::1]"]
WrittenSingles2 = Annotated[Floats, "float32[:, ::1]"]
_SCALARS = {int: "int64", float: "float64"}

Function = TypeVar("Function", bound=Callable[..., Any])
_LOADERS: list[Callable[[], object]] = []
_SUBROUTINES: list[Callable[..., Any]] = []  # that Numba has not yet been told of
_LOADING = threading.Lock()
_OPTIONS: dict[str, Any] = {"fastmath": {"reassoc", "contract"}, "error_model": "numpy"}


def subroutine(function: Function) -> Function:
    """For kernels to call."""
    _SUBROUTINES.append(function)
    return function


def kernel(function: Function, *, nogil: bool = False) -> Function:
    """Nothing checks a kernel's indices, so its caller answers for them."""

    @cache
    def compiled() -> Any:
        from numba import njit
        from numba.extending import register_jitable

        with _LOADING:
            while _SUBROUTINES:
                register_jitable(**_OPTIONS)(_SUBROUTINES.pop())
        kinds = [kind for name, kind in function.__annotations__.items() if name != "return"]
        signature = f"({', '.join(_SCALARS.get(kind) or kind.__metadata__[0] for kind in kinds)},)"
        # Numba renews a cached kernel when its own file changes, but not when one that it inlines does.
        # The flags are sorted because a set's order differs from one process to the next.
        fingerprint = repr((sorted(_OPTIONS["fastmath"]), _OPTIONS["error_model"], _inlined(function)))
        function.__qualname__ = f"{function.__name__}_{crc32(fingerprint.encode()):x}"
        try:
            return njit(signature, cache=True, nogil=nogil, **_OPTIONS)(function)
        except (RuntimeError, OSError):  # no folder can be written, so each process compiles for itself
            return njit(signature, nogil=nogil, **_OPTIONS)(function)

    _LOADERS.append(compiled)
    return cast(Function, lambda *arguments: compiled()(*arguments))


def long_kernel(function: Function) -> Function:
    """Other threads run meanwhile. A short one would spend longer winning the interpreter back."""
    return kernel(function, nogil=True)


def _inlined(function: Callable[..., Any]) -> list[object]:
    """A function's code, with the constants and subroutines that it names."""
    code = function.__code__
    named = [function.__globals__.get(name) for name in code.co_names]
    parts = [
        _inlined(one) if isfunction(one) else one
        for one in named
        if isfunction(one) or isinstance(one, int | float)
    ]
    return [code.co_code, code.co_consts, code.co_names, *parts]


def load_kernels() -> None:
    """All that have been imported, now rather than in the first request that needs each."""
    for load in _LOADERS:
        load()
