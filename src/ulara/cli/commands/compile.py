"""`ulara compile`"""

from ulara.cli.app import app


@app.command("compile")
def compile_kernels() -> None:
    """Compile the kernels now, for any processor of this architecture, as an image's build should.

    They go to NUMBA_CACHE_DIR, or else beside the package. The cache may then be read-only.
    """
    from ulara.cli.portable import compile_portably

    print(compile_portably())
