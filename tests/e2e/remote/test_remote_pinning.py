"""A store that changes or answers wrongly gives the indexed bytes or an error."""

import pytest

from support import faults
from support.archives import archive_of
from support.data import KIB, MIB, content
from support.stores import FILES, UNCACHED, assert_reads, mount_cold, mount_files
from support.streams import CONTINUE, RAW, fails_with, manifest, placeholder, read_until_failure

REPLACEMENT = archive_of("tar", {name: data[::-1] for name, data in FILES.items()})


def test_every_range_is_pinned(mount, store):
    fs = mount_files(mount, store)
    with store.proxy.recording() as seen:
        fs.assert_serves(FILES)
    for request in seen:
        assert request.headers["if-match"] == request.reply.headers["etag"]
        assert request.headers.get("accept-encoding", "identity") == "identity"


@pytest.mark.parametrize("change", ["replaced", "deleted"])
def test_changed_object_is_stale_until_a_refresh(mount, store, change):
    fs = mount_files(mount, store)
    assert_reads(fs, FILES, ["0"])
    store.delete("a.tar")
    if change == "replaced":
        store.put({"a.tar": REPLACEMENT})
    assert fs.failure(manifest("3")) == "ESTALE"
    assert "a.tar" in fs.errors()
    assert fs.tar(CONTINUE, "3") == [placeholder("3")]
    with fails_with("ESTALE"):
        (fs.root / "5").read_bytes()
    store.put({"a.tar": REPLACEMENT})
    fs.refresh()
    assert fs.raw("3") == [FILES["3"][::-1]]


def test_replacement_is_noticed_though_the_server_ignores_if_match(mount, site):
    fs = mount_files(mount, site)
    site.put({"a.tar": REPLACEMENT})
    with site.proxy.fault(lambda request: request.forward(if_match=None)):
        assert fs.failure(manifest("3")) == "ESTALE"


@pytest.mark.parametrize("etag", [None, 'W/"weak"'], ids=["none", "weak"])
def test_time_pins_an_object_with_no_strong_etag(mount, site, etag):
    site.proxy.always(faults.reply_headers(etag=etag))
    fs = mount_files(mount, site)
    assert_reads(fs, FILES)
    site.put({"a.tar": REPLACEMENT})
    assert fs.failure(manifest("3")) == "ESTALE"


def test_replacement_between_a_short_body_and_its_retry(mount, store):
    def cut_and_replace(request):
        reply = faults.half_a_body("close")(request)
        store.put({"a.tar": REPLACEMENT})
        return reply

    fs = mount_files(mount, store)
    with store.proxy.fault(cut_and_replace, times=1):
        assert fs.failure(manifest("3")) == "ESTALE"


def test_open_file_never_mixes_two_objects(mount, bucket):
    old = bucket.put({"big": content("old", 12 * MIB)})["big"]
    fs = mount(bucket.url, "fetch=samples")
    with open(fs.root / "big", "rb", buffering=0) as file:
        assert file.read(KIB) == old[:KIB]
        bucket.put({"big": content("new", 12 * MIB)})
        assert read_until_failure(file, old, KIB)


def test_cached_samples_of_a_replaced_object_read_until_a_refresh(mount, store):
    store.put({"a.tar": archive_of("tar", FILES)})
    fs = mount_cold(mount, store.url + "a.tar", "fetch=samples")
    assert_reads(fs, FILES, ["0"])
    store.put({"a.tar": REPLACEMENT})
    assert_reads(fs, FILES, ["0"])
    assert fs.failure(manifest("0", "5")) == "ESTALE"
    fs.refresh()
    assert fs.raw("0") == [FILES["0"][::-1]]


def test_server_that_ignores_range_is_read_from_the_start(mount, site):
    site.put({"rangeless/a.tar": archive_of("tar", FILES)})
    fs = mount_cold(mount, site.url + "rangeless/a.tar", *UNCACHED)
    fs.assert_serves(FILES)
    assert {request.reply.status for request in site.proxy.requests if request.is_read} == {200}


@pytest.mark.parametrize("fault, cause", [
    (faults.moved_range(512, 512), "range"),
    (faults.moved_range(-512, -512), "range"),
    (faults.reply_headers(content_range=None), "range"),
    (faults.reply_headers(content_range="bytes 9-1/x"), "range"),
    (faults.compressed, "encoding"),
    (faults.reply_headers(content_encoding="br"), "encoding"),
    (faults.reply_headers(etag=None, last_modified=None), "etag"),
], ids=["later", "earlier", "unstated", "garbled", "gzip", "br", "no validator"])
def test_wrong_answer_gives_a_clear_error_and_is_not_cached(mount, site, fault, cause):
    site.put({"a.tar": archive_of("tar", FILES)})
    fs = mount_cold(mount, site.url + "a.tar", "fetch=samples", "timeout=2")
    with site.proxy.fault(fault):
        assert fs.failure(manifest(CONTINUE, "3")) == "EIO"
    assert cause in fs.errors().lower()
    assert_reads(fs, FILES)


@pytest.mark.parametrize("fault", [
    faults.moved_range(0, 999),
    faults.moved_range(0, -999),
    faults.rewrite(lambda body: body + bytes(MIB)),
    faults.rewrite(lambda body: body[:-1]),
    faults.status(200),
    faults.status(204),
    faults.status(304),
], ids=["wider", "narrower", "long body", "short length", "a page", "204", "304"])
def test_odd_answer_gives_the_stored_bytes_or_an_error(mount, site, fault):
    fs = mount_files(mount, site, "timeout=1")
    whole = fs.stream(manifest(RAW, "3"))
    with site.proxy.fault(fault, times=1) as struck, fs.ctl() as ctl:
        ctl.write(manifest(RAW, "3"))
        assert read_until_failure(ctl, whole) == bool(fs.errors())
    assert struck
