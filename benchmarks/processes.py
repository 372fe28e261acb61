"""What a running process has used so far. The figures come from /proc, so they need Linux."""

import os
import re
from pathlib import Path


def cpu_seconds_of(pid: int) -> float:
    """The CPU time of all the process's threads."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def megabytes_of(pid: int, kind: str) -> float:
    """The memory of a kind, such as `VmRSS` for the present size or `VmHWM` for the peak."""
    return _figure(pid, "status", kind) * 1024 / 1e6


def bytes_written_by(pid: int) -> int:
    """The bytes that the process has sent to a disk."""
    return _figure(pid, "io", "write_bytes")


def _figure(pid: int, file: str, name: str) -> int:
    text = Path(f"/proc/{pid}/{file}").read_text()
    return int(re.search(rf"^{name}:\s*(\d+)", text, re.MULTILINE)[1])
