"""Describes the machine that the figures come from."""

import os
import platform
import re
import subprocess
from pathlib import Path


def describe(data: Path) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    mounts = subprocess.check_output(["findmnt", "-no", "FSTYPE", "-T", data], text=True)
    return (f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}, "
            f"{memory:.0f} GiB of memory, Linux {platform.release()}, data on {mounts.split()[-1]}")
