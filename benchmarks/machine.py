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


def describe_machine() -> str:
    model = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return f"{model[1] if model else platform.machine()}, {usable_cores()} cores"
