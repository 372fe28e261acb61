"""Every use of Numba's undocumented parts. `pyproject.toml` bounds Numba's version for them."""

import pickle
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol

import numba
from numba.core import caching, cgutils, compiler, registry, serialize
from numba.misc.appdirs import AppDirs

OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
"""Kernels never allocate. Without Numba's runtime, passing an array costs no reference counting."""


class Store(Protocol):
    """Where one kernel's machine code is kept between processes."""

    def read(self) -> bytes | None: ...
    def write(self, code: bytes) -> None: ...


class _Cache(caching.NullCache):
    """Stands in for Numba's own cache, which notices only changes to a kernel's own file."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def load_overload(self, _signature: Any, context: Any) -> Any:
        if (code := self._store.read()) is None:
            return None
        context.refresh()
        return compiler.CompileResult._rebuild(context, *pickle.loads(code))

    def save_overload(self, _signature: Any, result: Any) -> None:
        # Code that holds an address of this process, as of a large global array, cannot be reused.
        if not result.library.has_dynamic_globals:
            self._store.write(serialize.dumps(result._reduce()))


def machine_code(function: Callable[..., Any], signature: tuple[Any, ...], store: Store) -> Any:
    """Return the compiled function and its owner, which must be kept for as long as it is."""
    dispatcher = numba.jit(**OPTIONS)(function)
    dispatcher._cache = _Cache(store)
    return dispatcher.compile(signature), dispatcher


def target() -> str:
    """Describe the processor and the compiler's settings, on which machine code depends."""
    processor = registry.cpu_target.target_context.codegen().magic_tuple()
    return repr((processor, vars(numba.config)["BOUNDSCHECK"], vars(numba.config)["OPT"]))


def user_cache() -> Path:
    """Return the folder that Numba falls back on when a package's own is read-only."""
    return Path(AppDirs(appname="numba", appauthor=False).user_cache_dir)


def element_pointer(context: Any, builder: Any, kind: Any, buffer: Any, at: Any, span: int) -> Any:
    """Emit a pointer into an array, and a check of `span` elements if bounds are checked."""
    array = context.make_array(kind)(context, builder, buffer)
    if context.enable_boundscheck:
        for element in (at, builder.add(at, at.type(span - 1))):
            cgutils.do_boundscheck(context, builder, element, array.nitems)
    return builder.gep(array.data, [at])


def spare_blas() -> None:
    """Stop Numba from loading SciPy's linear algebra, which takes 20 MB and no kernel uses."""
    if (name := "scipy.linalg.cython_blas") not in sys.modules:
        sys.modules[name] = None  # type: ignore[assignment]
        import_module("numba.np.arraymath")
        del sys.modules[name]
