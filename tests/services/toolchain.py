"""Finds the programs that the tests need, and installs those that are missing."""

from __future__ import annotations

import fcntl
import hashlib
import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

POM = Path(__file__).with_name("pom.xml")
COPY_JARS = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
OLDEST_JAVA = 17


class SetupError(RuntimeError):
    """A program could not be installed, or a server could not be started."""


def cache():
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = root.absolute() / "ulara-tests"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@contextmanager
def install_lock():
    """Make concurrent first runs take turns. Not reentrant."""
    with (cache() / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def run_installer(command, environment=None):
    """Return whether the command succeeded. Its output goes to a log, never to our stdout."""
    with (cache() / "install.log").open("ab") as log:
        finished = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env={**os.environ, **(environment or {})},
            check=False,
        )
    return finished.returncode == 0


def cannot_install(what):
    return SetupError(f"{what} is needed and could not be installed (see {cache()}/install.log)")


def java():
    return _program("java", f"openjdk>={OLDEST_JAVA}", "default-jre-headless", _is_recent_java)


def redis_server():
    return _program("redis-server", "redis-server", "redis-server")


def other_redis(package):
    """Return the folder of another `redis-server`, from this package of conda-forge."""
    return from_conda(package, "redis-server").parent


def from_conda(package, name):
    """Return a program from this package of conda-forge, whatever is on PATH."""
    prefix = cache() / package.replace("=", "-")
    with install_lock():
        if not (prefix / "bin" / name).exists():
            _install_from_conda(package, prefix)
    if not (prefix / "bin" / name).exists():
        raise cannot_install(f"{package}, through micromamba or conda,")
    return prefix / "bin" / name


def prometheus(name):
    """Return `prometheus` or `promtool`.

    Debian's package is only unpacked, since installing it would start a server for all to reach.
    """
    folder = cache() / "prometheus-package"
    with install_lock():
        if not (shutil.which(name) or (folder / "usr").exists()) and shutil.which("apt-get"):
            folder.mkdir(exist_ok=True)
            unpack = 'cd "$1" && apt-get download prometheus && dpkg-deb -x ./*.deb . && rm ./*.deb'
            if not run_installer(["sh", "-c", unpack, "sh", folder]):
                run_installer(["apt-get", "update"])
                run_installer(["sh", "-c", unpack, "sh", folder])
    if not (path := shutil.which(name) or shutil.which(name, path=str(folder / "usr/bin"))):
        raise cannot_install(f"Prometheus's {name}, on PATH,")
    return path


def maven(*arguments):
    """Return a quiet Maven command, and the variables that it needs."""
    search_path = f"{Path(java()).parent}{os.pathsep}{os.environ['PATH']}"
    program = _program("mvn", "maven", "maven")
    return [program, "--batch-mode", "--quiet", *arguments], {"PATH": search_path}


def chromium():
    return _program("chromium", None, "chromium")


def kafka_jars():
    """Return the folder of the broker's jars, which appears only once it is complete."""
    jars = cache() / f"kafka-{hashlib.sha256(POM.read_bytes()).hexdigest()[:12]}"
    if jars.exists():
        return jars
    partial = jars.with_suffix(".partial")
    fetch = maven(
        "--file", POM, COPY_JARS, "-DincludeScope=runtime", f"-DoutputDirectory={partial}"
    )
    with install_lock():
        if not jars.exists():
            print("Fetching Apache Kafka (first run only)", file=sys.stderr)
            shutil.rmtree(partial, ignore_errors=True)
            if not run_installer(*fetch):
                raise cannot_install("Apache Kafka")
            partial.rename(jars)
    return jars


def _program(name, conda_package, debian_package, usable=lambda path: True):
    prefix = cache() / name

    def find():
        found = (shutil.which(name), shutil.which(name, path=str(prefix / "bin")))
        return next((path for path in found if path and usable(path)), None)

    # Looking under the lock keeps a half-installed program from being found.
    with install_lock():
        if path := find():
            return path
        print(f"Installing {name} (first run only)", file=sys.stderr)
        if conda_package:
            _install_from_conda(conda_package, prefix)
        if not find():
            _install_from_debian(debian_package)
        if path := find():
            return path
    what = f"Java {OLDEST_JAVA} or newer" if name == "java" else name
    raise SetupError(
        f"{what} is needed on PATH and could not be installed: "
        f"on Debian, run `sudo apt-get install {debian_package}`"
    )


def _install_from_conda(package, prefix):
    conda = shutil.which("micromamba") or shutil.which("mamba") or shutil.which("conda")
    if conda:
        shutil.rmtree(prefix, ignore_errors=True)
        channel = ["--override-channels", "--channel", "conda-forge"]
        run_installer([conda, "create", "--yes", "--quiet", "--prefix", prefix, *channel, package])


def _install_from_debian(package):
    # Only as root: a test run never asks for more rights than it was given.
    if os.geteuid() == 0 and shutil.which("apt-get"):
        run_installer(["apt-get", "update"])
        run_installer(
            ["apt-get", "install", "--yes", "--no-install-recommends", package],
            {"DEBIAN_FRONTEND": "noninteractive"},
        )


def _is_recent_java(path):
    banner = subprocess.run([path, "-version"], capture_output=True, text=True, check=False).stderr
    version = re.search(r'version "(\d+)', banner)
    return bool(version) and int(version[1]) >= OLDEST_JAVA
