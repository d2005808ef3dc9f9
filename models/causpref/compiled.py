"""Loops compiled by Numba, for the steps of a request that would take NumPy many small calls.

A kernel's annotations are its one signature, so no request can set off a compilation. Numba is imported only
when a kernel is needed, and it keeps the machine code beside the bytecode or in `NUMBA_CACHE_DIR`.
"""

import atexit
import os
import shutil
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from inspect import iscode, isfunction
from pathlib import Path
from types import CodeType
from typing import Annotated, Any, TypeVar, cast
from zlib import crc32

from causpref.arrays import Floats, Rows

# What a kernel reads may be read-only. Layout C is contiguous, which lets a loop be vectorised.
Ints = Annotated[Rows, "Array(int64, 1, 'A', True)"]
Ints2 = Annotated[Rows, "Array(int64, 2, 'A', True)"]
Doubles = Annotated[Floats, "Array(float64, 1, 'A', True)"]
Doubles2 = Annotated[Floats, "Array(float64, 2, 'C', True)"]
StridedDoubles2 = Annotated[Floats, "Array(float64, 2, 'A', True)"]
Doubles3 = Annotated[Floats, "Array(float64, 3, 'A', True)"]
Singles = Annotated[Floats, "Array(float32, 1, 'C', True)"]
Singles2 = Annotated[Floats, "Array(float32, 2, 'C', True)"]
Bytes2 = Annotated[Rows, "Array(int8, 2, 'C', True)"]
Codes = Annotated[Rows, "Array(int32, 1, 'C', True)"]
WrittenInts = Annotated[Rows, "int64[::1]"]
WrittenInts2 = Annotated[Rows, "int64[:, ::1]"]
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
    """Marks a function that kernels call. Python may still call it too."""
    _SUBROUTINES.append(function)
    return function


def kernel(function: Function, *, nogil: bool = False) -> Function:
    """Compile a function when it is first called. Nothing checks its indices, so its caller must."""

    @cache
    def compiled() -> Any:
        return _compile(function, nogil)

    _LOADERS.append(compiled)
    return cast(Function, lambda *arguments: compiled()(*arguments))


def long_kernel(function: Function) -> Function:
    """A kernel that lets other threads run. A short one would lose more time in taking the lock back."""
    return kernel(function, nogil=True)


def load_kernels() -> None:
    """Compile or load all the kernels that have been imported, so that no request waits for one."""
    for load in _LOADERS:
        load()


def _compile(function: Callable[..., Any], nogil: bool) -> Any:
    with _LOADING:
        _make_cache_writable()
        from numba import njit
        from numba.extending import register_jitable

        while _SUBROUTINES:
            register_jitable(**_OPTIONS)(_SUBROUTINES.pop())

    kinds = [kind for name, kind in function.__annotations__.items() if name != "return"]
    signature = f"({', '.join(_SCALARS.get(kind) or kind.__metadata__[0] for kind in kinds)},)"
    # Numba renews a cached kernel when its own file changes, but not when one that it inlines does.
    # So the name that it is cached under has a checksum of those, which is the same in every process.
    options = sorted(_OPTIONS["fastmath"]), _OPTIONS["error_model"]
    fingerprint = repr((options, _contents(function.__code__, function.__globals__)))
    function.__qualname__ = f"{function.__name__}_{crc32(fingerprint.encode()):x}"
    try:
        dispatcher = njit(cache=True, nogil=nogil, **_OPTIONS)(function)
        try:
            dispatcher.compile(signature)
        except Exception:  # a damaged cache file is a damaged pickle, which can raise anything
            dispatcher.recompile()  # which empties this kernel's cache
            dispatcher.compile(signature)
    except (RuntimeError, OSError):  # no folder can be written, so each process compiles for itself
        return njit(signature, nogil=nogil, **_OPTIONS)(function)
    dispatcher.disable_compile()
    return dispatcher


def _contents(code: CodeType, namespace: dict[str, Any]) -> list[object]:
    """A function's code, with the constants and subroutines that it names. Its repr never varies."""
    contents: list[object] = [code.co_code, code.co_names]
    for constant in code.co_consts:
        if iscode(constant):  # such as a comprehension, whose repr holds an address
            contents.append(_contents(constant, namespace))
        else:
            contents.append(sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant)
    for named in map(namespace.get, code.co_names):
        if isfunction(named):
            contents.append(_contents(named.__code__, named.__globals__))
        elif isinstance(named, int | float):
            contents.append(named)
    return contents


@cache
def _make_cache_writable() -> None:
    """Numba ignores a cache that it cannot write to, such as an image's, so it is given a private copy."""
    folder = os.environ.get("NUMBA_CACHE_DIR")
    if not folder or not Path(folder).is_dir() or os.access(folder, os.W_OK):
        return
    with suppress(OSError):  # with no temporary folder either, each process compiles for itself
        copy = Path(tempfile.mkdtemp(prefix="causpref-kernels-"))
        atexit.register(shutil.rmtree, copy, ignore_errors=True)
        for file in Path(folder).glob("*/*.nb[ic]"):  # one by one, so as not to copy the permissions
            (copy / file.parent.name).mkdir(exist_ok=True)
            shutil.copyfile(file, copy / file.parent.name / file.name)
        os.environ["NUMBA_CACHE_DIR"] = str(copy)
