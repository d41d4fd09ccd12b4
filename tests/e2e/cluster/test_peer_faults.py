"""A peer that fails costs one short timeout, and never a wrong byte."""

import struct
import types
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import faults
from support.cap import tries
from support.cluster import LONG_PEER_TIMEOUT, RANGES, address_of, is_ask, peers, served
from support.data import KIB, flip_bit
from support.programs import TIMEOUT, started, wait_until
from support.proxy import Reply, anything
from support.stores import UNCACHED, assert_reads, read_epoch

HEADER = struct.Struct("<4sI")
RANGE = struct.Struct("<16sQQII")
ANSWER = struct.Struct("<IIQ")
REFUSED = 2
BLOCK = 256 * KIB

# One sample in a reply.
ONE = ANSWER.size + 10 * KIB
FAULTS = {
    "partitioned": faults.no_answer("stall"),
    "resetting": faults.no_answer("reset"),
    "trickling": faults.trickle,
    "stalling halfway": faults.half_a_body("stall"),
    "closing halfway": faults.half_a_body("close"),
    "overloaded": faults.status(429),
    "another server": lambda request: Reply(200, b"<html>Welcome</html>"),
    "flipping a bit": faults.rewrite(lambda body: flip_bit(body, len(body) - 1)),
    "short": faults.rewrite(lambda body: body[:-1]),
    "out of order": faults.rewrite(lambda body: body[ONE:] + body[:ONE]),
}


@pytest.fixture
def tier(site, shards, serve, proxies):
    """One node, behind a proxy."""
    source, files = shards(site)
    node = serve(source, "hedge=off")
    front = proxies(node.port)
    return types.SimpleNamespace(source=source, files=files, node=node, front=front,
                                 options=(peers(address_of(front)), *UNCACHED))


def wait_for_recovery(fs, times=1):
    wait_until(lambda: fs.log().count("answers again") >= times, "the peer is taken back")


@pytest.mark.parametrize("fault", FAULTS)
def test_failing_peer_is_skipped_until_it_recovers(tier, mount, fault):
    fs = mount(tier.source, *tier.options, "peer_timeout=0.4")
    names = list(tier.files)[:20:2]
    assert_reads(tier.node, tier.files, names)
    with tier.front.fault(faults.status(503), when=anything), \
            tier.front.fault(FAULTS[fault], when=is_ask) as asks:
        assert_reads(fs, tier.files, names)
        assert asks and fs.log().count("skipped") == 1
        count = len(asks)
        assert_reads(fs, tier.files, list(tier.files)[100:])
        assert len(asks) == count
    wait_for_recovery(fs)
    before = served(fs, "peer")
    wait_until(lambda: assert_reads(fs, tier.files, names) or served(fs, "peer") > before,
               "the peer serves again")


def test_peer_that_passes_probes_and_fails_reads_rests_longer(tier, mount):
    fs = mount(tier.source, *tier.options)
    name = next(iter(tier.files))
    with tier.front.fault(FAULTS["short"], when=is_ask):
        for times in 1, 2:
            assert_reads(fs, tier.files, [name])
            wait_for_recovery(fs, times)
    ask, probe = tier.front.requests[-2:]
    assert is_ask(ask) and probe.time - ask.time > 1.9


@pytest.mark.concurrent
def test_killed_peers_blocks_go_to_the_next_owner_until_it_is_back(
    site, shards, mount, serve, reserve
):
    source, files = shards(site, count=24, each=5)
    addresses = reserve(), reserve()
    doomed, _ = [serve(source, f"listen={address}") for address in addresses]
    fs = mount(source, peers(*addresses), LONG_PEER_TIMEOUT, *UNCACHED)
    with site.proxy.fault(faults.hold) as held, ThreadPoolExecutor(1) as pool:
        epoch = pool.submit(read_epoch, fs, files, 0)
        wait_until(lambda: held and doomed.stats()["source_requests"], "it has work in hand")
        doomed.kill()
        held[0].lifted.set()
        epoch.result()
    assert fs.log().count("skipped") == 1
    before = served(fs, "source")
    read_epoch(fs, files, 1)

    restarted = serve(source, f"listen={addresses[0]}", "cache_size=0")
    wait_for_recovery(fs)
    read_epoch(fs, files, 2)
    assert served(fs, "source") == before and restarted.stats()["source_bytes"] > 0


def test_restart_between_batches_goes_unnoticed(site, shards, mount, serve, reserve):
    source, files = shards(site)
    address = reserve()
    fs = mount(source, peers(address), LONG_PEER_TIMEOUT, *UNCACHED)
    for seed in 0, 1:
        node = serve(source, f"listen={address}")
        read_epoch(fs, files, seed)
        node.stop()
    assert served(fs, "source") == 0


def test_one_that_recovers_is_found_among_many_that_are_dead(site, mount, serve, reserve):
    source, files = site.put_shards(1, 1)
    addresses = [reserve() for _ in range(300)]
    fs = mount(source, peers(*addresses), *UNCACHED)
    for _ in addresses:
        assert_reads(fs, files)
    assert fs.log().count("skipped") == len(addresses)
    serve(source, f"listen={addresses[-1]}")
    wait_for_recovery(fs)


def test_peer_that_waits_for_the_store_is_asked_again_and_not_blamed(site, tier, mount):
    fs = mount(tier.source, *tier.options)
    name = next(iter(tier.files))
    with site.proxy.recording() as seen, site.proxy.fault(faults.delay(1.2)):
        assert_reads(fs, tier.files, [name])
    assert len(tier.front.requests) > 1 and "skipped" not in fs.log()
    assert len(seen) == 1 and served(fs, "source") == 0


def test_peer_cut_off_from_the_store_is_passed_over(
    bucket, shards, mount, serve, proxies, environment
):
    source, files = shards(bucket, count=1)
    detour = proxies(bucket.server.port)
    environment["AWS_ENDPOINT_URL"] = detour.url
    node = serve(source, *UNCACHED)
    environment["AWS_ENDPOINT_URL"] = bucket.proxy.url
    fs = mount(source, peers(node.address), "peer_timeout=0.2", *UNCACHED)
    with detour.fault(faults.hold) as held:
        assert_reads(fs, files, list(files)[-10:])
    assert held and served(fs, "peer") == 0


@pytest.mark.parametrize("stopped", ["asker", "owner"])
@pytest.mark.concurrent
def test_stopping_with_a_peers_request_in_flight(site, tier, mount, stopped):
    fs = mount(tier.source, peers(tier.node.address), f"peer_timeout={10 * TIMEOUT}")
    name = next(iter(tier.files))
    with site.proxy.fault(faults.hold, times=1) as held, \
            started("cat", fs.root / name) as reader:
        wait_until(lambda: held, "the store is asked")
        if stopped == "owner":
            tier.node.stop()
            assert reader.wait(TIMEOUT) == 0
        else:
            reader.kill()
            fs.daemon.terminate()
            assert fs.daemon.wait(TIMEOUT) == 0, fs.log()
            fs.discard()


@tries("a peer's request")
def test_only_ranges_of_indexed_objects_are_given(site, tier, mount):
    first = next(iter(tier.files))
    assert_reads(mount(tier.source, *tier.options, LONG_PEER_TIMEOUT), tier.files, [first])
    (ask,) = tier.front.requests
    header = ask.body[:HEADER.size]
    usual = dict(zip(("name", "stamp", "offset", "size", "number"),
                     RANGE.unpack(ask.body[HEADER.size:])))
    shard = (site.folder / "0.tar").read_bytes()

    def body(*changes):
        return header + b"".join(RANGE.pack(*(usual | change).values()) for change in changes)

    def answer(*changes):
        return tier.node.get(RANGES, body(*changes), "POST")

    refused = ANSWER.pack(REFUSED, 0, 0)
    assert answer({}) == ask.reply.body and answer() == b""
    assert answer({"number": 2**32 - 1})[ANSWER.size:] == tier.files[first]
    assert answer({"offset": len(shard) - 1, "size": 1})[ANSWER.size:] == shard[-1:]
    for change in (
        {"name": bytes(16)}, {"name": b"0.tar"}, {"stamp": 1}, {"stamp": 0},
        {"offset": len(shard), "size": 1}, {"offset": len(shard) - 1, "size": 2},
        {"offset": 2**64 - 1, "size": 1}, {"offset": 2**63},
    ):
        assert answer(change) == refused, change
    assert answer({"name": bytes(16)}, {}, {"offset": 2**63}) == refused + ask.reply.body + refused

    for malformed, status in (
        (b"", 400), (header[:5], 400), (b"BFP2" + ask.body[4:], 400), (ask.body[:-1], 400),
        (body({"size": 0}), 400), (body({"size": 2**32 - 1}), 400),
        (body({"offset": BLOCK - 1, "size": 2}), 400),
        (body(*[{"offset": 0, "size": BLOCK}] * 33), 413), (body(*[{"size": 1}] * 1025), 413),
    ):
        assert tier.node.refusal(RANGES, malformed, "POST")[0] == status
