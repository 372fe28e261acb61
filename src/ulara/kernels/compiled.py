"""How a Python function becomes a kernel."""

import inspect
from collections.abc import Callable
from functools import cached_property
from typing import Annotated, Any, ClassVar, Generic, ParamSpec, TypeVar, get_origin

import numba
import numpy as np
from numba import types
from numba.extending import register_jitable
from numpy.typing import NDArray

from ulara.kernels.cache import CachedCode
from ulara.kernels.fingerprint import fingerprint
from ulara.kernels.numba_internals import OPTIONS, HelperCompiler, compiled, loaded

Bytes = Annotated[NDArray[np.uint8], types.uint8[::1]]
Flags = Annotated[NDArray[np.bool_], types.boolean[::1]]
Indexes = Annotated[NDArray[np.int32], types.int32[::1]]
Floats = Annotated[NDArray[np.float64], types.float64[::1]]
Matrix = Annotated[NDArray[np.float64], types.float64[:, ::1]]
Matrices = Annotated[NDArray[np.float64], types.float64[:, :, ::1]]

signed: Callable[[Any], int] = np.int64  # type: ignore[assignment]
unsigned: Callable[[Any], int] = np.uint64  # type: ignore[assignment]
"""Kernels index with `unsigned` numbers, which spares Numba's test for a negative index."""

_Args = ParamSpec("_Args")
_Result = TypeVar("_Result")

_PLAIN_TYPES = {bool: False, int: 0, float: 0.0, bytearray: bytearray()}


def _numba_type(annotation: Any) -> Any:
    if get_origin(annotation) is Annotated:
        return annotation.__metadata__[0]
    if annotation in _PLAIN_TYPES:
        return numba.typeof(_PLAIN_TYPES[annotation])
    members = [_numba_type(member) for member in annotation.__annotations__.values()]
    return types.BaseTuple.from_types(members, annotation)


class Kernel(Generic[_Args, _Result]):
    """A function compiled for its annotations on first use, and cached on disk.

    `run` is the machine code itself. Numba's dispatcher would cost more than a small request does,
    so nothing checks the arguments: arrays must be contiguous and of the annotated type.
    """

    every: ClassVar[list["Kernel[..., Any]"]] = []
    """All the kernels that have been imported."""

    def __init__(self, function: Callable[_Args, _Result]) -> None:
        self.function, self._is_ready = function, False
        self.run: Callable[_Args, _Result] = self._compile_and_run
        self.every.append(self)

    def load(self) -> bool:
        """Make `run` the machine code if the cache has it. Returns whether it is ready."""
        if not self._is_ready and (code := self._cached.read()):
            self.run, self._is_ready = loaded(code), True
        return self._is_ready

    def compile(self) -> None:
        """Make `run` the machine code, from the cache if it is there."""
        if not self.load():
            self.run, code = compiled(self.function, tuple(map(_numba_type, self._annotations)))
            self._is_ready = True
            if code:
                self._cached.write(code)

    @property
    def is_cached(self) -> bool:
        """Whether another process would find the machine code on disk."""
        return self._cached.read() is not None

    @property
    def _annotations(self) -> list[Any]:
        return [each.annotation for each in inspect.signature(self.function).parameters.values()]

    @cached_property
    def _cached(self) -> CachedCode:
        function, annotations = self.function, self._annotations
        key = fingerprint(function, tuple(map(_numba_type, annotations)), annotations, OPTIONS)
        return CachedCode(f"{function.__module__}.{function.__name__}", key)

    def _compile_and_run(self, *args: _Args.args, **kwargs: _Args.kwargs) -> _Result:
        self.compile()
        return self.run(*args, **kwargs)


def inlined(function: Callable[_Args, _Result]) -> Callable[_Args, _Result]:
    """Let kernels call this function, at no cost."""
    register_jitable(forceinline=True, pipeline_class=HelperCompiler, **OPTIONS)(function)
    return function
