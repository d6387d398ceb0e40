"""The machine that a benchmark runs on."""

import os
import platform
import re
from pathlib import Path


def usable_cores() -> int:
    return len(os.sched_getaffinity(0))


def default_threads() -> int:
    """Two, as in the published figures."""
    return min(2, usable_cores())


def busy_seconds() -> float:
    """CPU time that anything has used on the usable cores, other virtual machines included."""
    cores = {f"cpu{core}" for core in os.sched_getaffinity(0)}
    ticks = 0
    for name, *counts in map(str.split, Path("/proc/stat").read_text().splitlines()):
        if name in cores:
            user, nice, system, _, _, _, _, stolen = map(int, counts[:8])
            ticks += user + nice + system + stolen
    return ticks / os.sysconf("SC_CLK_TCK")


def resident_bytes(field: str) -> int:
    """One of the kernel's counts of this process's memory, such as VmRSS."""
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def describe_machine() -> str:
    model = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return f"{model[1] if model else platform.machine()}, {usable_cores()} cores"
