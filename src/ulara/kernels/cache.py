"""Kernels' machine code on disk. A cache that is full, read-only or damaged only costs time."""

import os
import sys
import time
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import llvmlite
import numba
import numpy as np

from ulara.kernels import numba_internals

_VERSIONS = f"{sys.version} {numba.__version__} {llvmlite.__version__} {np.__version__}"
_CHECKSUM_BYTES = sha256().digest_size
_KEEP_UNUSED_SECONDS = 30 * 24 * 3600


class CachedCode:
    """One kernel's file for this kind of machine. A new version of the kernel overwrites it.

    The file starts with a checksum of the kernel's fingerprint and its code together, so stale
    code and damaged code are both a miss, and neither is ever loaded.
    """

    def __init__(self, name: str, fingerprint: bytes) -> None:
        tag = sys.implementation.cache_tag
        own, portable = (_short_hash(f"{tag} {each}") for each in numba_internals.targets())
        self._paths = [folder / f"{name}.{own}" for folder in _folders()]
        self._portable_paths = [folder / f"{name}.{portable}" for folder in _folders()]
        self._key = fingerprint + _VERSIONS.encode()

    def read(self) -> bytes | None:
        """Return the code, if any folder has it whole and up to date.

        Code for this processor comes first, and then what `ulara compile` made for any.
        """
        for path in self._paths + self._portable_paths:
            with suppress(OSError):
                stored = path.read_bytes()
                if stored[:_CHECKSUM_BYTES] == self._checksum(code := stored[_CHECKSUM_BYTES:]):
                    with suppress(OSError):
                        os.utime(path)
                    return code
        return None

    def write(self, code: bytes) -> None:
        """Store the code in the first folder that takes it, if there is one."""
        for path in self._paths:
            partial = path.with_name(f"{path.name}.{os.getpid()}")
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                _remove_unused(path.parent)
                partial.write_bytes(self._checksum(code) + code)
                partial.replace(path)
            except OSError:
                with suppress(OSError):
                    partial.unlink()
            else:
                return

    def _checksum(self, code: bytes) -> bytes:
        return sha256(self._key + code).digest()


def writable_folder() -> Path | None:
    """Return the folder in which new code would be stored, if there is one."""
    for folder in _folders():
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            if os.access(folder, os.W_OK):
                return folder
    return None


def _folders() -> list[Path]:
    """Return the folders to try. In a shared one, each installation has a folder to itself."""
    package = Path(__file__).parent
    own = f"ulara-{_short_hash(str(package))}"
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return [Path(chosen, own)]
    return [package / "__pycache__" / "machine-code", numba_internals.user_cache() / own]


def _remove_unused(folder: Path) -> None:
    """Clear away what renamed kernels, former Pythons and killed writers left behind."""
    for path in folder.iterdir():
        with suppress(OSError):
            if path.stat().st_mtime < time.time() - _KEEP_UNUSED_SECONDS:
                path.unlink()


def _short_hash(text: str) -> str:
    return sha256(os.fsencode(text)).hexdigest()[:12]
