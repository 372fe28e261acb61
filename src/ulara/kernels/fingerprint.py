"""A hash of everything that is compiled into a kernel.

Numba copies the helpers that a kernel calls, and the constants that they read, into its machine
code. The hash follows the same names, so it changes when any of them does, and only then. It is
taken from the loaded code, not from files, which an upgrade may have replaced since the import.
"""

import sys
from collections.abc import Iterator
from hashlib import sha256
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

# These are known by name. The cache's key has their versions.
_LIBRARIES = {"numba", "llvmlite", "numpy", *sys.stdlib_module_names}


def fingerprint(*values: object) -> bytes:
    """Hash functions and constants, with all that the functions refer to."""
    return sha256(repr([_described(value, set()) for value in values]).encode()).digest()


def code_size(function: object) -> int:
    """Measure a function with all that it refers to, as a guide to its time to compile."""
    return len(repr(_described(function, set())))


def _described(value: Any, seen: set[object]) -> object:
    """Return plain data whose `repr` is the same in every process."""
    if isinstance(value, tuple | list):
        return getattr(value, "_fields", ()), [_described(member, seen) for member in value]
    if isinstance(value, dict):
        return _described(list(value.items()), seen)
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    if isinstance(value, np.ndarray):
        return str(value.dtype), value.shape, sha256(value.tobytes()).digest()
    if isinstance(value, ModuleType):
        return value.__name__
    if not hasattr(value, "__qualname__"):
        return type(value).__name__, str(value)
    # An intrinsic wraps the function that defines it.
    value = getattr(value, "__wrapped__", value)
    name = f"{getattr(value, '__module__', '')}.{value.__qualname__}"
    if value in seen or name.partition(".")[0] in _LIBRARIES:
        return name
    seen.add(value)
    if isinstance(value, FunctionType):
        return name, _function(value, seen)
    # A named tuple's fields are compiled to their positions.
    return name, _described(getattr(value, "__annotations__", {}), seen)


def _function(function: FunctionType, seen: set[object]) -> object:
    codes = list(_with_nested(function.__code__))
    names = dict.fromkeys(name for code in codes for name in code.co_names)
    bodies = [
        (
            code.co_code,
            code.co_names,
            code.co_varnames,
            [c for c in code.co_consts if not isinstance(c, CodeType) and c != function.__doc__],
        )
        for code in codes
    ]
    enclosed = [cell.cell_contents for cell in function.__closure__ or ()]
    read = list(_looked_up(names, function.__globals__, set()))
    return _described([bodies, function.__defaults__, enclosed, read], seen)


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)


def _looked_up(names: dict[str, None], scope: dict[str, Any], entered: set[str]) -> Iterator[Any]:
    """Yield each name that is in the scope with its value, and so for `module.name` too."""
    for name in names:
        if name in scope:
            yield name, (value := scope[name])
            if isinstance(value, ModuleType) and value.__name__ not in entered:
                entered.add(value.__name__)
                if value.__name__.partition(".")[0] not in _LIBRARIES:
                    yield from _looked_up(names, vars(value), entered)
