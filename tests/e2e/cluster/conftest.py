import contextlib
import itertools

import pytest

from support.cluster import ANY_PORT, Node, reserved
from support.data import KIB
from support.network import private_network
from support.stores import UNCACHED


@pytest.fixture
def serve(mount, tmp_path):
    """serve(source, "option", ...) listens until the test ends, and must then exit cleanly."""
    logs = (tmp_path / f"serve{number}.log" for number in itertools.count())
    with contextlib.ExitStack() as nodes:
        def start(source, *options):
            node = Node(mount.command("serve", source, ANY_PORT, *options), next(logs))
            nodes.callback(node.stop)
            return node.wait_for_start()

        yield start


@pytest.fixture
def node(serve, source, files):
    """Serves `files`."""
    return serve(source)


@pytest.fixture
def reserve():
    """reserve() holds an address until the test ends."""
    with contextlib.ExitStack() as held:
        yield lambda *where: held.enter_context(reserved(*where))


@pytest.fixture
def shards(mount):
    """shards(store) gives a SOURCE and its samples. It is indexed, so every cache starts empty."""

    def put(store, count=4, each=50, size=10 * KIB):
        source, files = store.put_shards(count, each, size)
        mount.reindex(source, *UNCACHED)
        return source, files

    return put


@pytest.fixture
def network():
    with private_network() as network:
        yield network
