"""The HTTP service under overload, slow clients and a failing store, and as it stops."""

import contextlib
import http.client
import itertools
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import faults
from support.cap import tries
from support.cluster import ANY_PORT, MOSS, batch_of, client_of, parts_of
from support.data import KIB, MIB, content
from support.programs import run, wait_until
from support.stores import UNCACHED, assert_reads
from support.streams import placeholder, request, tar_entries

# More than the sockets' buffers take, so that its reply waits for the client.
ENDLESS = batch_of(*["big"] * 200)


@contextlib.contextmanager
def half_asked(client, length=1000):
    with contextlib.closing(client.connect()) as connection:
        connection.putrequest("GET", MOSS)
        connection.putheader("Content-Length", length)
        connection.endheaders(b'{"in": [')
        yield connection


@tries("body of a request", mebibytes=384)
def test_oversized_body_gets_413(node, files):
    with half_asked(node, 64 * MIB + 1) as connection:
        response = connection.getresponse()
        assert response.status == 413 and str(64 * MIB).encode() in response.read()
    assert node.refusal(MOSS, itertools.repeat(b" " * MIB, 65))[0] == 413
    assert node.get(MOSS, batch_of("empty").rjust(64 * MIB)) == node.get(MOSS, batch_of("empty"))


@tries("batches under way")
def test_too_many_batches_get_429_until_one_ends(serve, source, files):
    node = serve(source, "http_batches=2")
    with node.asking(MOSS, ENDLESS) as first:
        with node.asking(MOSS, ENDLESS) as second:
            assert first.status == second.status == 200
            for _ in range(3):
                response = node.ask(MOSS, batch_of("empty"))
                assert (response.status, response.headers["Retry-After"]) == (429, "1")
            assert b"http_batches=" in response.body
            assert node.health()["status"] == "ok"
        wait_until(lambda: node.ask(MOSS, batch_of("empty")).status == 200, "there is room")


@tries("memory for one address")
def test_client_over_its_memory_quota_gets_429_and_others_do_not(serve, source, files):
    node = serve(source, "user_memory=4M")
    with contextlib.ExitStack() as held:
        statuses = [held.enter_context(node.asking(MOSS, ENDLESS)).status for _ in range(10)]
        assert (statuses[0], statuses[-1]) == (200, 429)
        assert "user_memory=" in node.refusal(MOSS, ENDLESS)[1]
        other = held.enter_context(contextlib.closing(node.connect()))
        other.source_address = "127.0.0.2", 0
        other.request("GET", MOSS, ENDLESS)
        assert other.getresponse().status == 200
    wait_until(lambda: node.ask(MOSS, batch_of("big")).status == 200, "the quota is given back")


@pytest.mark.concurrent
def test_slow_clients_hold_up_only_themselves(node, files):
    with contextlib.ExitStack() as held:
        for _ in range(20):
            held.enter_context(contextlib.closing(node.connect())).connect()
            held.enter_context(half_asked(node))
            held.enter_context(node.asking(MOSS, ENDLESS))
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda _: assert_reads(node, files), range(8)))


def test_client_that_does_not_speak_http_is_turned_away(node):
    with socket.create_connection(("127.0.0.1", node.port)) as connection:
        connection.sendall(b"hello there\r\n\r\n")
        assert b" 200 " not in connection.recv(KIB)
    assert node.health()["status"] == "ok"


@pytest.mark.concurrent
def test_client_waiting_on_the_store_holds_up_only_itself(site, serve, shards):
    source, files = shards(site)
    node = serve(source, *UNCACHED)
    slow, *others = files
    with ThreadPoolExecutor(1) as pool:
        with site.proxy.fault(faults.hold, times=1) as held:
            waiting = pool.submit(node.raw, slow)
            wait_until(lambda: held, "the store is asked")
            assert_reads(node, files, others)
            assert not waiting.done()
        assert waiting.result() == [files[slow]]


def test_failing_store_gives_502_and_changed_object_409(bucket, serve):
    files = bucket.put({name: content(name, 100) for name in "01"})
    node = serve(bucket.url, "timeout=0.3", *UNCACHED)
    with bucket.proxy.fault(faults.status(500)):
        for strm in True, False:
            status, message = node.refusal(MOSS, batch_of("0", strm=strm))
            assert status == 502 and "0: " in message
    assert_reads(node, files)
    bucket.put({"0": bytes(100)})
    status, message = node.refusal(MOSS, batch_of("1", "0"))
    assert status == 409 and "changed" in message


def test_coer_passes_over_an_object_that_turns_out_changed(bucket, serve):
    files = bucket.put({name: content(name, 100) for name in "01"})
    node = serve(bucket.url, *UNCACHED)
    bucket.put({"0": bytes(100)})
    response = node.ask(MOSS, request({"objname": "0"}, {"objname": "1"}, coer=True, onob=True))
    metadata, archive = parts_of(response.headers["Content-Type"], response.body)
    assert tar_entries(archive) == [placeholder("0"), ("1", files["1"])]
    assert "changed" in metadata["out"][0]["err_msg"]


def test_late_failure_cannot_pass_for_a_whole_batch(bucket, serve):
    bucket.put({"0": content("0", 3 * MIB), "1": b"lost"})
    node = serve(bucket.url, *UNCACHED)
    with bucket.proxy.fault(faults.status(403), when=lambda request: request.path.endswith("/1")):
        for mime, strm in itertools.product((".tar", ".tgz", ".zip"), (True, False)):
            with node.asking(MOSS, batch_of("0", "1", mime=mime, strm=strm)) as response:
                assert response.status == 200
                with pytest.raises((http.client.IncompleteRead, ConnectionResetError)):
                    response.read()
        result = run("curl", "-sS", "-d@-", f"http://{node.address}{MOSS}", stdin=batch_of(*"01"))
    assert result.returncode != 0 and result.stdout
    assert "403" in node.log()


@pytest.mark.parametrize("ending", ["SIGTERM", "SIGINT", "unmount"])
@pytest.mark.concurrent
def test_stopping_ends_the_requests_in_flight(bucket, mount, serve, ending):
    bucket.put({"0": content("0", MIB), "1": b"held"})
    start = mount if ending == "unmount" else serve
    started = start(bucket.url, ANY_PORT, *UNCACHED)
    client = client_of(started)
    with contextlib.ExitStack() as stack:
        unread = stack.enter_context(client.asking(MOSS, batch_of(*"0" * 200)))
        stack.enter_context(half_asked(client))
        held = stack.enter_context(bucket.proxy.fault(faults.hold))
        waiting = stack.enter_context(contextlib.closing(client.connect()))
        waiting.request("GET", MOSS, batch_of("1"))
        wait_until(lambda: held, "the store is asked")
        if ending == "unmount":
            started.unmount()
        else:
            started.stop(signal.Signals[ending])
        with pytest.raises((http.client.IncompleteRead, ConnectionResetError)):
            unread.read()
        with contextlib.suppress(ConnectionResetError):
            assert waiting.getresponse().status == 503
