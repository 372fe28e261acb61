"""Every use of Numba's undocumented parts. `pyproject.toml` bounds Numba's version for them."""

import pickle
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numba
from numba.core import cgutils, codegen, compiler, registry, serialize, typed_passes, untyped_passes
from numba.core.compiler_lock import global_compiler_lock
from numba.misc.appdirs import AppDirs

OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
"""Kernels never allocate. Without Numba's runtime, passing an array costs no reference counting."""
_UNUSED_PASSES = untyped_passes.InlineClosureLikes, typed_passes.NopythonRewrites


def compiled(function: Callable[..., Any], signature: tuple[Any, ...]) -> tuple[Any, bytes | None]:
    """Return the function's machine code, and bytes for `loaded` if it can be reused."""
    dispatcher = numba.jit(pipeline_class=KernelCompiler, **OPTIONS)(function)
    with global_compiler_lock:
        dispatcher.compile(signature)
        result = dispatcher.overloads[signature]
        # A helper that prints needs its environment, which `HelperCompiler` could not set.
        for environment in result._find_referenced_environments():
            result.library.codegen.set_env(environment.env_name, environment)
        # Code that holds an address of this process, as of a large global array, cannot be reused.
        is_reusable = not result.library.has_dynamic_globals
        return result.entry_point, serialize.dumps(result._reduce()) if is_reusable else None


def loaded(code: bytes) -> Any:
    """Return the machine code that `compiled` stored.

    Numba's own cache would first import the whole compiler, and SciPy's linear algebra if it is
    installed. Only code that calls Numba's runtime needs any of that.
    """
    with global_compiler_lock:
        context = registry.cpu_target.target_context
        if b"NRT_" in code:
            context.refresh()
        return compiler.CompileResult._rebuild(context, *pickle.loads(code)).entry_point


class _KernelLibrary(codegen.JITCodeLibrary):
    """Optimises a kernel once, with its helpers inlined. Numba would make three passes."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)


class _HelperLibrary(_KernelLibrary):
    """Holds a helper's LLVM code for kernels to copy, and emits no machine code."""

    codegen = SimpleNamespace(set_env=lambda _name, _environment: None)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, _name: str) -> int:
        return 0


class KernelCompiler(compiler.Compiler):
    """Compiles a kernel, less the passes for code that allocates, such as array expressions."""

    library: Any = _KernelLibrary

    def define_pipelines(self) -> Any:
        (pipeline,) = super().define_pipelines()  # type: ignore[no-untyped-call]
        pipeline.passes = [each for each in pipeline.passes if each[0] not in _UNUSED_PASSES]
        return [pipeline]

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        self.state.library = self.library(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)  # type: ignore[no-untyped-call]


class HelperCompiler(KernelCompiler):
    """Compiles a helper that is always inlined. Its own machine code would never be run."""

    library = _HelperLibrary


def targets() -> list[str]:
    """Describe this processor, and then the plainest of its architecture, whose code it can run.

    Each description includes the compiler's settings on which machine code depends.
    """
    own = registry.cpu_target.target_context.codegen().magic_tuple()
    settings = vars(numba.config)["BOUNDSCHECK"], vars(numba.config)["OPT"]
    return [repr((processor, *settings)) for processor in (own, (own[0], "generic", ""))]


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
