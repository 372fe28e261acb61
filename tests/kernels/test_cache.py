"""Each start of a process is played by importing a small package of kernels afresh."""

import errno
import os
import subprocess
import sys
from importlib import import_module, invalidate_caches
from pathlib import Path

import pytest
from numba.core import event

from ulara.kernels.compiled import Kernel

SOURCES = {
    "__init__": "",
    "constants": "import numpy as np\nSTEP = 1\nTABLE = np.array([100, 200])\nUNUSED = 5\n",
    "helpers": """
from ulara.kernels.compiled import inlined
from toy import constants

@inlined
def stepped(x, times=1):
    '''A docstring.'''
    return x * 10 + times * constants.STEP + constants.TABLE[0]
""",
    "kernels": """
from typing import NamedTuple
from ulara.kernels.compiled import Kernel
from toy.helpers import stepped

class Pair(NamedTuple):
    left: int
    right: int

@Kernel
def dependent(pair: Pair) -> int:
    return stepped(pair.left)

@Kernel
def apart(x: int) -> int:
    return x
""",
}


class Toy:
    def __init__(self, folder):
        self.package, self.cache = folder / "toy", folder / "cache"
        self.package.mkdir()
        for name, source in SOURCES.items():
            (self.package / f"{name}.py").write_text(source)

    def edit(self, name, old, new):
        assert old in SOURCES[name]
        (self.package / f"{name}.py").write_text(SOURCES[name].replace(old, new))

    def start(self):
        """The dependent kernel's answer, and the names of the kernels that were compiled."""
        invalidate_caches()
        try:
            kernels = import_module("toy.kernels")
            with event.install_recorder("numba:compile") as recorder:
                kernels.apart.run(0)
                answer = kernels.dependent.run(kernels.Pair(left=2, right=3))
        finally:
            for name in [name for name in sys.modules if name.partition(".")[0] == "toy"]:
                del sys.modules[name]
        compiled = {each.data["dispatcher"].py_func.__name__ for _, each in recorder.buffer}
        return answer, compiled & {"dependent", "apart"}

    def files(self):
        return sorted(path for path in self.cache.rglob("*") if path.is_file())


@pytest.fixture
def toy(tmp_path, monkeypatch):
    made = Toy(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(Kernel, "every", [])
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(made.cache))
    assert made.start() == (121, {"dependent", "apart"})
    return made


@pytest.mark.parametrize(
    ("name", "old", "new", "answer"),
    [
        ("constants", "STEP = 1", "STEP = 2", 122),
        ("constants", "100", "300", 321),
        ("helpers", "x * 10", "x * 20", 141),
        ("helpers", "x * 10", "x + 10", 113),
        ("helpers", "times=1", "times=3", 123),
        ("kernels", "left: int\n    right: int", "right: int\n    left: int", 121),
    ],
)
def test_a_change_recompiles_just_the_kernels_that_depend_on_it(toy, name, old, new, answer):
    toy.edit(name, old, new)
    assert toy.start() == (answer, {"dependent"})
    assert len(toy.files()) == 2


def test_a_change_that_no_kernel_depends_on_recompiles_nothing(toy):
    toy.edit("constants", "UNUSED = 5", "UNUSED = 6")
    toy.edit("helpers", "A docstring.", "Another\ndocstring.")
    toy.edit("kernels", "@Kernel", "# A comment.\n@Kernel")
    assert toy.start() == (121, set())


def test_damaged_files_are_replaced(toy):
    flipped, cut = toy.files()
    content = bytearray(flipped.read_bytes())
    content[len(content) // 2] ^= 1
    flipped.write_bytes(content)
    cut.write_bytes(b"")
    assert toy.start() == (121, {"dependent", "apart"})
    assert toy.start() == (121, set())


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_cache_that_takes_no_more_is_still_read(toy, monkeypatch, code):
    def refuse(path, *_):
        if code == errno.ENOSPC:
            path.open("ab").close()
        raise OSError(code, os.strerror(code))

    toy.edit("constants", "STEP = 1", "STEP = 2")
    monkeypatch.setattr(Path, "write_bytes", refuse)
    monkeypatch.setattr(os, "utime", refuse)
    assert toy.start() == (122, {"dependent"})
    assert len(toy.files()) == 2


def test_files_that_have_long_been_unused_are_removed(toy):
    used = toy.files()
    (used[0].parent / "renamed").touch()
    for path in toy.files():
        os.utime(path, (0, 0))
    toy.start()
    toy.edit("constants", "STEP = 1", "STEP = 2")
    toy.start()
    assert toy.files() == used


PRINTS_AND_RAISES = """
from ulara.kernels.compiled import Kernel, inlined

@inlined
def checked(x):
    print(x)
    if x < 0:
        raise ValueError("negative")
    return x

@Kernel
def kernel(x: int) -> int:
    return checked(x)

print(kernel.load())
try:
    kernel.run(-1)
except ValueError as error:
    print(error)
"""


def test_a_helper_can_print_and_raise_both_when_new_and_when_cached(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    for is_cached in (False, True):
        output = subprocess.check_output([sys.executable, "-c", PRINTS_AND_RAISES], text=True)
        assert output.split() == [str(is_cached), "-1", "negative"]


NO_MISS = """
import sys
from numba.core import event
import ulara.engine.warmup
from ulara.kernels.compiled import Kernel

with event.install_recorder("numba:compile") as recorder:
    for kernel in Kernel.every:
        kernel.compile()
assert Kernel.every and not recorder.buffer, recorder.buffer[:1]
assert not {"numba.np.arraymath", "scipy.linalg"} & set(sys.modules)
"""


def test_code_for_the_plainest_processor_is_loaded_on_any_other(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    for processor, is_cached in (({"NUMBA_CPU_NAME": "generic"}, False), ({}, True)):
        command = [sys.executable, "-c", PRINTS_AND_RAISES]
        output = subprocess.check_output(command, text=True, env=os.environ | processor)
        assert output.split() == [str(is_cached), "-1", "negative"]


def test_another_process_loads_every_real_kernel_without_the_rest_of_the_compiler():
    import_module("ulara.engine.warmup").compile_learning()
    subprocess.run([sys.executable, "-c", NO_MISS], check=True)
