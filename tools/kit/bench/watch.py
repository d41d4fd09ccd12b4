"""Peaks of a process's memory and descriptors. Polling costs time, so watched runs are untimed."""

import os
import re
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

POLL_SECONDS = 0.002


def anonymous_mib(pid: int) -> float:
    """The process's own memory: the pages of mapped files are the kernel's to drop."""
    found = re.search(r"RssAnon:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) / 1024 if found else 0


def descriptors(pid: int) -> float:
    return len(os.listdir(f"/proc/{pid}/fd"))


def peak(gauge: Callable[[int], float], pid: int, work: Callable[[], object]) -> float:
    """The highest reading of `gauge` while `work` runs."""
    done = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        highest = pool.submit(_poll, gauge, pid, done)
        try:
            work()
        finally:
            done.set()
        return highest.result()


def _poll(gauge: Callable[[int], float], pid: int, done: threading.Event) -> float:
    highest = 0.0
    try:
        while not done.wait(POLL_SECONDS):
            highest = max(highest, gauge(pid))
        return max(highest, gauge(pid))
    except (FileNotFoundError, ProcessLookupError):
        return highest
