"""Trials of the rows of docs/reference/limits.md, under a cap on memory.

AddressSanitizer reserves terabytes of addresses, which rules out RLIMIT_AS and RLIMIT_DATA. So the
cap is its own, on resident memory, and other builds run without one. The cap on time is every
test's: TIMEOUT.
"""

import contextlib

import pytest

from support.programs import ENVIRONMENT

USUAL_MEBIBYTES = 256


def tries(*limits, mebibytes=USUAL_MEBIBYTES):
    """Names the rows that a test tries. Any batchfs that it starts dies if it passes the cap."""
    def mark(test):
        test.mebibytes = mebibytes
        return pytest.mark.usefixtures("cap")(test)

    return mark


@contextlib.contextmanager
def capped(mebibytes):
    """A thread keeps watch, and a fork loses it, so mounts must stay in the foreground."""
    before = ENVIRONMENT["ASAN_OPTIONS"]
    ENVIRONMENT["ASAN_OPTIONS"] += f":hard_rss_limit_mb={mebibytes}"
    try:
        yield
    finally:
        ENVIRONMENT["ASAN_OPTIONS"] = before
