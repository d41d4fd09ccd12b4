"""The limits on connections, headers and tokens, and on all clients together."""

import contextlib
import http.client

import pytest

from kit.servers import make_certificate
from support.cap import tries
from support.cluster import ANY_PORT, MOSS, batch_of, client_of
from support.data import KIB
from support.programs import wait_until


def connection_from(host, client, held):
    connection = held.enter_context(contextlib.closing(client.connect()))
    connection.source_address = f"127.0.0.{host}", 0
    return connection


def is_answered(connection):
    try:
        connection.request("GET", "/health")
        return b"ok" in connection.getresponse().read()
    except ConnectionError:
        return False


@tries("connections", "connections from one address")
def test_connections_past_a_quarter_of_the_descriptors_are_closed(mount, source, files):
    fs = mount(source, ANY_PORT, prefix=("prlimit", "--nofile=256:256"))
    client = client_of(fs)
    with contextlib.ExitStack() as held:
        connections = [connection_from(host, client, held) for host in [1] * 33 + [2] * 32 + [3]]
        assert list(map(is_answered, connections)) == ([True] * 32 + [False]) * 2
        wait_until(lambda: "64 connections, and 32 from one address" in fs.log(), "it is logged")
        assert is_answered(connections[0]) and fs.raw(*files) == list(files.values())
        connections[0].close()
        wait_until(lambda: is_answered(connection_from(3, client, held)), "there is room")


@tries("memory for all addresses")
def test_clients_that_take_all_the_memory_together_get_429(serve, source, files):
    node = serve(source, "user_memory=2M")

    def ask(host):
        connection = connection_from(host, node, held)
        connection.request("GET", MOSS, batch_of(*["big"] * 200))
        return held.enter_context(connection.getresponse())

    with contextlib.ExitStack() as held:
        # Each address asks once, which is within its own quota.
        refusal = next(reply for reply in map(ask, range(1, 40)) if reply.status != 200)
        assert refusal.status == 429 and b"all together 8388608" in refusal.read()
        assert node.health()["status"] == "ok"
    wait_until(lambda: node.ask(MOSS, batch_of("big")).status == 200, "the quota is given back")


@tries("headers of a request")
def test_headers_of_128_kib_get_431(node):
    assert node.ask("/health", Padding="x" * (60 * KIB)).status == 200
    with contextlib.closing(node.connect()) as connection:
        connection.request("GET", "/health", headers={"Padding": "x" * (128 * KIB)})
        assert connection.getresponse().status == http.client.REQUEST_HEADER_FIELDS_TOO_LARGE
    assert node.health()["status"] == "ok"


@tries("token")
@pytest.mark.parametrize("length", [4097, 65 * KIB])
def test_token_over_4096_characters(mount, serve, source, tmp_path, length):
    path = tmp_path / "token"
    path.write_text("t" * length)
    assert "1 to 4096 ASCII characters" in mount.failure(source, ANY_PORT, f"token_file={path}")
    path.write_text("t" * 4096)
    node = serve(source, f"token_file={path}")
    node.token = "t" * 4096
    assert node.health()["status"] == "ok"


@tries("`tls_cert=`, `tls_key=`")
def test_certificate_over_64_kib(mount, source, tmp_path):
    certificate, key = make_certificate(tmp_path)
    options = ANY_PORT, f"tls_cert={certificate}", f"tls_key={key}"
    certificate.write_text(certificate.read_text().ljust(64 * KIB, "\n"))
    client_of(mount(source, *options))
    certificate.write_text(certificate.read_text() + "\n")
    assert f"{certificate}: File too large" in mount.failure(source, *options)


@tries("addresses in `peers=`")
def test_over_4096_peers(mount, site, network):
    source, _ = site.put_shards(1, 1)
    mount.reindex(source)
    listed = [f"127.0.0.1:{port}" for port in range(10_000, 10_000 + 4097)]
    # The store is out of reach from here too, so the mounts take the index as it is.
    with network():
        message = mount.failure(source, "timeout=0.1", "peers=" + "+".join(listed))
        fs = mount(source, "timeout=0.1", "peers=" + "+".join(listed[:-1]))
    assert "more than 4096 addresses" in message and fs.names() == ["0.tar/0-0000"]
