"""Indexing reads many of a store's archives at once."""

from contextlib import ExitStack
from subprocess import TimeoutExpired

import pytest

from support import faults
from support.cap import tries
from support.programs import TIMEOUT, started, wait_until
from support.stores import UNCACHED, assert_reads


@tries("remote archives being indexed at once")
@pytest.mark.concurrent
def test_archives_are_read_side_by_side_and_the_rest_wait(mount, bucket):
    _, files = bucket.put_shards(80, 2)
    with ExitStack() as stack:
        with bucket.proxy.fault(faults.hold, when=lambda it: it.path.endswith(".tar")) as held:
            command = stack.enter_context(started(*mount.index_command(bucket.url), "--publish"))
            wait_until(lambda: len({request.path for request in held}) >= 4, "several are read")
            with pytest.raises(TimeoutExpired):
                command.wait(0.3)
            assert len({request.path for request in held}) <= 64
        assert command.wait(TIMEOUT) == 0
    assert_reads(mount(bucket.url, *UNCACHED), files)
