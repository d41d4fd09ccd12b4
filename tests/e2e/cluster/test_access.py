"""Tokens, the loopback rule and TLS."""

import codecs
import http.client
import ssl

import pytest

from kit.servers import make_certificate
from support.cluster import (
    ANY_PORT, LONG_PEER_TIMEOUT, MOSS, RANGES, Client, batch_of, peers, served)
from support.data import write_file
from support.programs import failure_of, output_of, run
from support.stores import UNCACHED, assert_reads, size_of
from support.streams import tar_entries

TOKEN = "s3cr3t-%s+word="
ROUTES = [
    (MOSS, batch_of("cat/1.jpg"), "GET"), (f"{MOSS}/data", batch_of("cat/1.jpg"), "POST"),
    (RANGES, b"BFP1\0\0\0\0", "POST"), ("/health",), ("/v1/health",), ("/metrics",), ("/stats",),
]


@pytest.fixture
def token_file(tmp_path):
    return f"token_file={write_file(tmp_path / 'token', TOKEN.encode())}"


@pytest.fixture
def certificate(tmp_path):
    """certificate(name) gives the file, and the options that serve with it."""

    def make(name):
        (tmp_path / name).mkdir()
        public, key = make_certificate(tmp_path / name)
        return public, (f"tls_cert={public}", f"tls_key={key}")

    return make


def test_every_route_needs_the_token(serve, source, files, token_file):
    node = serve(source, token_file)
    wrong = ["", "Bearer", f"Bearer {TOKEN[:-1]}", f"Bearer {TOKEN}x", f"Bearer {TOKEN.upper()}",
             f"Basic {TOKEN}", TOKEN]
    refusals = set()
    for route in [*ROUTES, ("/absent",), (f"{MOSS}/absent",), (f"/stats?token={TOKEN}",)]:
        for headers in [{}, *({"Authorization": value} for value in wrong)]:
            response = node.ask(*route, **headers)
            refusals.add((response.status, response.headers["WWW-Authenticate"], response.body))
    ((status, scheme, body),) = refusals
    assert (status, scheme) == (401, "Bearer")
    replies = [node.get(*route, Authorization=f"{scheme} {TOKEN}")
               for route in ROUTES for scheme in ("Bearer", "bearer")]
    assert not any(TOKEN.encode() in text for text in [body, node.log().encode(), *replies])


def test_token_file_may_come_from_any_editor(serve, source, files, tmp_path):
    line = f"{TOKEN}\r\n"
    for saved in line.encode(), codecs.BOM_UTF8 + line.encode(), line.encode("utf-16"):
        node = serve(source, f"token_file={write_file(tmp_path / 'token', saved)}")
        assert Client(node.address, TOKEN).health()["status"] == "ok"


def test_unusable_token_file_is_named_but_not_shown(mount, source, tmp_path):
    path = tmp_path / "token"
    assert str(path) in mount.failure(source, ANY_PORT, f"token_file={path}")
    for text in "", "\n", f"{TOKEN} {TOKEN}", f"{TOKEN}\r\nHost: x", f"{TOKEN}\0x", TOKEN * 400:
        path.write_text(text)
        message = mount.failure(source, ANY_PORT, f"token_file={path}")
        assert str(path) in message and TOKEN not in message


def test_peers_need_the_token_too(site, shards, mount, serve, token_file, tmp_path):
    source, files = shards(site, each=10)
    options = peers(serve(source, token_file).address), LONG_PEER_TIMEOUT, *UNCACHED
    fs = mount(source, *options, token_file)
    assert_reads(fs, files)
    assert served(fs, "peer") == size_of(files)
    for other in (), (f"token_file={write_file(tmp_path / 'other', TOKEN.encode() * 2)}",):
        fs = mount(source, *options, *other)
        assert_reads(fs, files)
        assert served(fs, "peer") == 0 and "401" in fs.log() and TOKEN not in fs.log()
    assert not any(TOKEN in str(request.headers) for request in site.proxy.requests)


def test_listening_beyond_loopback_needs_a_token(network, mount, serve, source, files, token_file):
    with network():
        for host in "0.0.0.0", "[::]", "192.0.2.1", "0":
            command = mount.command("serve", source, f"listen={host}:0")
            assert "token_file=" in failure_of(*command)
        assert "token_file=" in mount.failure(source, "listen=0.0.0.0:0")
        address = f"192.0.2.1:{serve(source, 'listen=0.0.0.0:0', token_file).port}"
        assert Client(address).ask("/health").status == 401
        assert_reads(Client(address, TOKEN), files)


def test_any_loopback_address_needs_no_token(serve, source, files):
    for host in "127.0.0.9", "localhost":
        assert_reads(serve(source, f"listen={host}:0"), files)


def test_bad_addresses_are_named(mount, source, node, tmp_path):
    cache = f"cache={tmp_path}/cache"
    for address in "127.0.0.1", ":80", "127.0.0.1:65536", "127.0.0.1:x", "::1:80", "http://a:1":
        for option in "listen", "peers":
            assert address in mount.failure(source, cache, f"{option}={address}")
    assert "port" in mount.failure(source, cache, peers("127.0.0.1:0"))
    assert "in use" in mount.failure(source, f"listen={node.address}")


def test_clients_get_batches_over_tls(serve, source, files, certificate, token_file):
    public, tls = certificate("own")
    node = serve(source, *tls, token_file)
    address = f"localhost:{node.port}"
    assert_reads(Client(address, TOKEN, ssl.create_default_context(cafile=public)), files)
    curl = "curl", "-sSf", "--noproxy", "*", "-d@-", f"https://{address}{MOSS}"
    stream = output_of(*curl, "--cacert", public, "--oauth2-bearer", TOKEN, stdin=batch_of(*files))
    assert tar_entries(stream) == list(files.items())
    assert "401" in run(*curl, "--cacert", public).stderr
    with pytest.raises((ConnectionError, http.client.HTTPException)):
        Client(node.address, TOKEN).ask("/health")


def test_unusable_tls_files_are_refused(mount, source, certificate, tmp_path):
    public, (cert, key) = certificate("own")
    _, (_, other_key) = certificate("other")
    assert "tls_key=" in mount.failure(source, ANY_PORT, cert)
    assert "tls_cert=" in mount.failure(source, ANY_PORT, key)
    assert "absent" in mount.failure(source, ANY_PORT, cert, f"tls_key={tmp_path}/absent")
    for wrong in other_key, f"tls_key={public}":
        assert "matching pair" in mount.failure(source, ANY_PORT, cert, wrong)


def test_peers_talk_tls_only_to_a_certificate_for_their_name(
    site, shards, mount, serve, certificate, token_file
):
    source, files = shards(site, each=10)
    public, tls = certificate("own")
    stranger, _ = certificate("other")
    node = serve(source, *tls, token_file)
    name = peers(f"localhost:{node.port}")
    for options, is_trusted in (
        ((name, f"peer_ca={public}"), True), ((name, ANY_PORT, *tls), True),
        ((name, f"peer_ca={stranger}"), False), ((peers(node.address), f"peer_ca={public}"), False),
    ):
        fs = mount(source, *options, token_file, LONG_PEER_TIMEOUT, *UNCACHED)
        assert_reads(fs, files)
        assert served(fs, "peer") == is_trusted * size_of(files), fs.log()
        assert is_trusted or "certificate" in fs.log()
