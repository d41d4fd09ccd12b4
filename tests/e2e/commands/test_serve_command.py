"""The life of `batchfs serve`, and of a mount that listens."""

import contextlib
import http.client
import re
import signal

import pytest

from support.data import write_files
from support.programs import TIMEOUT, failure_of, started, wait_until
from support.streams import request, tar_entries

LISTEN = "listen=127.0.0.1:0"


def await_line(log, pattern):
    wait_until(lambda: re.search(pattern, log()), f"the log has {pattern}")
    return re.search(pattern, log())


def get(log, name, **options):
    """The sample, or the status with which it is refused."""
    address = await_line(log, r"listening on (.+)\n")[1]
    with contextlib.closing(http.client.HTTPConnection(address, timeout=TIMEOUT)) as connection:
        body = request({"objname": name}, strm=True, **options)
        connection.request("GET", "/v1/ml/moss/data", body)
        reply = connection.getresponse()
        return tar_entries(reply.read())[0][1] if reply.status == 200 else reply.status


@pytest.fixture
def server(mount, source, tmp_path):
    write_files(source, {"old": b"first"})
    with open(tmp_path / "log", "wb") as log, \
            started(*mount.command("serve", source, LISTEN), stderr=log) as process:
        yield process, (tmp_path / "log").read_text


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT], ids=["SIGTERM", "SIGINT"])
def test_serves_until_a_signal_ends_it_cleanly(server, stop):
    process, log = server
    assert get(log, "old") == b"first"
    process.send_signal(stop)
    assert process.wait(TIMEOUT) == 0, log()


def test_sighup_refreshes_and_a_failure_keeps_the_version(server, source):
    process, log = server
    assert get(log, "new") == 404
    process.send_signal(signal.SIGHUP)
    await_line(log, "refreshed: version 1 ")

    write_files(source, {"new": b"second", "cut.tar": b"x" * 600})
    process.send_signal(signal.SIGHUP)
    await_line(log, "refresh failed.*cut.tar")
    assert (get(log, "old"), get(log, "new")) == (b"first", 404)

    (source / "cut.tar").unlink()
    process.send_signal(signal.SIGHUP)
    await_line(log, "refreshed: version 2 ")
    assert (get(log, "old"), get(log, "new")) == (b"first", b"second")
    process.terminate()
    assert process.wait(TIMEOUT) == 0, log()


def test_mount_that_listens_serves_its_newest_version(mount, source):
    fs = mount(source, LISTEN)
    assert get(fs.log, "new") == 404
    write_files(source, {"new": b"second"})
    fs.refresh()
    assert get(fs.log, "new") == b"second"


def test_address_that_cannot_be_had_fails_before_indexing(server, mount, tmp_path):
    _, log = server
    taken = "listen=" + await_line(log, r"listening on (.+)\n")[1]
    other = tmp_path / "other"
    other.mkdir()
    assert "already in use" in failure_of(*mount.command("serve", other, taken))
    assert "already in use" in mount.failure(other, taken)
    assert "absent" in mount.failure(other, LISTEN, f"token_file={other}/absent")
    assert len(mount.index_files()) == 1


def test_sighup_moves_to_a_directory_that_replaced_the_source(server, source):
    process, log = server
    assert get(log, "old") == b"first"
    source.rename(source.with_name("moved"))
    process.send_signal(signal.SIGHUP)
    await_line(log, "refresh failed.*No such file")
    assert get(log, "old") == b"first"
    write_files(source, {"old": b"second"})
    process.send_signal(signal.SIGHUP)
    await_line(log, "refreshed: version 2 ")
    assert get(log, "old") == b"second"
    process.terminate()
    assert process.wait(TIMEOUT) == 0, log()


def test_request_may_name_its_version(server, source):
    process, log = server
    assert get(log, "old", dataset_version=1) == b"first"
    write_files(source, {"new": b"second"})
    process.send_signal(signal.SIGHUP)
    await_line(log, "refreshed: version 2")
    answers = [get(log, "new", dataset_version=version) for version in (1, 2, 3, "x")]
    assert answers == [404, b"second", 404, 400]
    assert get(log, "old", dataset_version=1) == b"first"
