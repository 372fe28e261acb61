"""Compiling every kernel into a cache that any processor of this architecture can use.

Numba chooses its processor when it is imported, so the work is done by a process of its own.
"""

import os
import pkgutil
import subprocess
import sys
from importlib import import_module

import ulara
from ulara.schemas.errors import UlaraError

# These need frameworks that may not be installed, or would run the command line.
_NOT_IMPORTED = ("ulara.integrations.", "ulara.__main__")


def compile_portably() -> str:
    """Fill the cache, and return a line that says where it is."""
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    command = [sys.executable, "-P", "-m", __name__]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        raise UlaraError(done.stderr.strip() or f"the compiler ended with {done.returncode}")
    return done.stdout.strip()


def _compile_all() -> None:
    from ulara.engine.warmup import compile_learning
    from ulara.kernels.cache import writable_folder
    from ulara.kernels.compiled import Kernel

    if (folder := writable_folder()) is None:
        sys.exit("the cache cannot be written: set NUMBA_CACHE_DIR to a folder that can")
    _import_every_kernel()
    compile_learning()
    if lost := [kernel.function.__name__ for kernel in Kernel.every if not kernel.is_cached]:
        sys.exit(f"these kernels could not be stored in {folder}: {', '.join(lost)}")
    print(f"{len(Kernel.every)} kernels for any processor of this architecture are in {folder}")


def _import_every_kernel() -> None:
    for module in pkgutil.walk_packages(ulara.__path__, "ulara."):
        if not module.name.startswith(_NOT_IMPORTED):
            import_module(module.name)


if __name__ == "__main__":
    _compile_all()
