"""How a Python function becomes a kernel."""

import contextlib
import inspect
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Generic, ParamSpec, TypeVar, get_origin

import numba
import numpy as np
from numba import types
from numba.extending import register_jitable
from numpy.typing import NDArray

Bytes = Annotated[NDArray[np.uint8], types.uint8[::1]]
Indexes = Annotated[NDArray[np.int32], types.int32[::1]]
Floats = Annotated[NDArray[np.float64], types.float64[::1]]
Matrix = Annotated[NDArray[np.float64], types.float64[:, ::1]]
Matrices = Annotated[NDArray[np.float64], types.float64[:, :, ::1]]

signed: Callable[[Any], int] = np.int64  # type: ignore[assignment]
unsigned: Callable[[Any], int] = np.uint64  # type: ignore[assignment]
"""As an index, it spares Numba's test for a negative one."""

_Args = ParamSpec("_Args")
_Result = TypeVar("_Result")

# Kernels never allocate. Without Numba's runtime, passing an array costs no reference counting.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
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
    """All that have been imported."""

    def __init__(self, function: Callable[_Args, _Result]) -> None:
        self._dispatcher = numba.jit(**_OPTIONS)(function)
        self.run: Callable[_Args, _Result] = self._compile_and_run
        self.every.append(self)

    def compile(self) -> None:
        """Make `run` the machine code, from the cache if it is there."""
        # With no writable folder for the cache, each process compiles for itself.
        with contextlib.suppress(RuntimeError):
            self._dispatcher.enable_caching()
        parameters = inspect.signature(self._dispatcher.py_func).parameters.values()
        self.run = self._dispatcher.compile(tuple(_numba_type(p.annotation) for p in parameters))

    def _compile_and_run(self, *args: _Args.args, **kwargs: _Args.kwargs) -> _Result:
        self.compile()
        return self.run(*args, **kwargs)


def inlined(function: Callable[_Args, _Result]) -> Callable[_Args, _Result]:
    """Let kernels call this function, at no cost."""
    register_jitable(forceinline=True, **_OPTIONS)(function)
    return function
