"""Keeping a command's outputs from overwriting its inputs or each other."""

import os
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from ulara.replay.inputs.input_file import STANDARD_INPUT
from ulara.replay.inputs.paths import find_files
from ulara.schemas.errors import SettingsError
from ulara.stores.atomic_file import STANDARD_OUTPUT


def check_outputs(outputs: Mapping[str, Path | None], inputs: Iterable[Path | None]) -> None:
    """Refuse an output, given by its option, that is one of the inputs or another output."""
    taken = {_identity(path): "an input" for path in find_files(filter(None, inputs))}
    for option, path in outputs.items():
        if path is None or (path != STANDARD_OUTPUT and path.exists() and not path.is_file()):
            continue
        identity = STANDARD_OUTPUT if path == STANDARD_OUTPUT else _identity(path)
        if identity in taken:
            name = "standard output" if path == STANDARD_OUTPUT else path
            raise SettingsError(f"{option}: {name} is {taken[identity]}; choose another file")
        taken[identity] = f"already used for {option}"


def _identity(path: Path) -> object:
    """Return a value that is equal for all paths and links to a file, and for `< file` too."""
    with suppress(OSError):
        status = os.fstat(sys.stdin.fileno()) if path == STANDARD_INPUT else path.stat()
        return status.st_dev, status.st_ino
    return path.resolve()
