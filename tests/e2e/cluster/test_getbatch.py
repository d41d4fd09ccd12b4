"""GetBatch over HTTP gives what AIStore's clients expect."""

import base64
import contextlib
import json
import urllib.parse

from support.cluster import ANY_PORT, MOSS, batch_of, client_of, parts_of
from support.data import MIB, samples, write_file, write_files, write_shard
from support.programs import output_of
from support.streams import placeholder, request, tar_entries

CAT = {"objname": "cat/1.jpg"}
MEMBER = {"objname": "train/b.tar", "archpath": "sub/b3.jpg"}
TYPES = {
    "": "application/x-tar", ".tar": "application/x-tar", ".tgz": "application/gzip",
    ".tar.gz": "application/gzip", ".tar.lz4": "application/x-lz4", ".zip": "application/zip",
}


def multipart(client, body, path=MOSS):
    response = client.ask(path, body)
    assert response.status == 200, response.body
    return parts_of(response.headers["Content-Type"], response.body)


def test_every_mime_has_the_bytes_of_ctl_streamed_and_multipart(mount, source, files):
    fs = mount(source, ANY_PORT)
    client = client_of(fs)
    for names in [*(name for name in files if name != "big")][::-1] * 3, ["dog/7.jpg"], []:
        for mime, content_type in TYPES.items():
            expected = fs.stream(batch_of(*names, mime=mime))
            response = client.ask(f"{MOSS}/data", batch_of(*names, mime=mime))
            assert (response.headers["Content-Type"], response.body) == (content_type, expected)
            metadata, archive = multipart(client, batch_of(*names, mime=mime, strm=False))
            assert archive == expected
            assert [(out["objname"], out["size"]) for out in metadata["out"]] == [
                (name, len(files[name])) for name in names
            ]


def test_curl_gets_a_batch_however_it_sends_the_request(node, files, tmp_path):
    def curl(*flags, body):
        return output_of("curl", "-sSf", "--data-binary", "@-", *flags,
                         f"http://{node.address}{MOSS}/data?provider=ais&coloc=1", stdin=body)

    expected = list(files.items())
    for flags in (
        ["-XGET"], ["-XPOST"], ["-XGET", "-HTransfer-Encoding: chunked"], ["-XGET", "--http1.0"],
        ["-XGET", "-HExpect: 100-continue"],
    ):
        assert tar_entries(curl(*flags, body=batch_of(*files))) == expected
    kind = curl("-XGET", "-o", tmp_path / "body", "-w%{content_type}", body=request(CAT))
    _, archive = parts_of(kind.decode(), (tmp_path / "body").read_bytes())
    assert tar_entries(archive) == [("data/cat/1.jpg", files["cat/1.jpg"])]


def test_metadata_describes_each_entry_in_order(node, files):
    # Go's client sends the standard alphabet, and Python's the one for URLs.
    go, python = (encode(b"\xfb\xff\0id").decode()
                  for encode in (base64.b64encode, base64.urlsafe_b64encode))
    wanted = [
        CAT, {**MEMBER, "bucket": "data", "provider": "aws", "opaque": go, "start": 5, "length": 9},
        {"objname": "absent", "opaque": python}, {**CAT, "length": 5000},
        {**CAT, "start": 990, "length": -1},
    ]
    metadata, archive = multipart(node, request(*wanted, coer=True, coloc=2), f"{MOSS}/data")
    failures = [out.pop("err_msg", "") for out in metadata["out"]]
    assert list(map(bool, failures)) == [False, False, True, True, False]
    usual = {"bucket": "data", "provider": "ais"}
    assert metadata["out"] == [
        {**CAT, **usual, "size": 1000},
        {**MEMBER, "bucket": "data", "provider": "aws", "opaque": go, "size": 9},
        {"objname": "absent", **usual, "opaque": python, "size": 0},
        {**CAT, **usual, "size": 0}, {**CAT, **usual, "size": 10},
    ]
    assert tar_entries(archive) == [
        ("data/cat/1.jpg", files["cat/1.jpg"]),
        ("data/train/b.tar/sub/b3.jpg", files["train/b.tar/sub/b3.jpg"][5:14]),
        placeholder("data/absent"), placeholder("data/cat/1.jpg"),
        ("data/cat/1.jpg", files["cat/1.jpg"][990:]),
    ]
    assert len({metadata["uuid"], multipart(node, request(CAT))[0]["uuid"], ""}) == 3


def test_bucket_in_the_path_stands_for_entries_that_name_none(serve, source, tmp_path):
    bucket = "pets & 猫?"
    write_file(source / "a", b"pet")
    write_shard(tmp_path / "labels", "s.tar", {"m": b"member"})
    write_file(tmp_path / "labels/a", b"label")
    node = serve(source, f"bucket={bucket}", f"mount=labels={tmp_path}/labels")
    body = request({"objname": "a"}, {"objname": "a", "bucket": bucket},
                   {"objname": "s.tar", "archpath": "m", "bucket": "labels"})
    pet, label = (f"{bucket}/a", b"pet"), ("labels/a", b"label")
    for path, first in ("", pet), ("/", pet), (f"/{bucket}", pet), ("/labels/", label):
        metadata, archive = multipart(node, body, MOSS + urllib.parse.quote(path))
        assert tar_entries(archive) == [first, pet, ("labels/s.tar/m", b"member")]
        assert [out["bucket"] for out in metadata["out"]] == [
            first[0].removesuffix("/a"), bucket, "labels",
        ]
    status, message = node.refusal(f"{MOSS}/data", body)
    assert status == 404 and bucket in message


def test_names_stay_text(serve, source):
    files = write_files(source, {'d/"q"\\\r\n--x.jpg': b"\r\n--\r\n", "猫/" + "n" * 200: b"\r"})
    metadata, archive = multipart(serve(source), batch_of(*files, strm=False))
    assert [out["objname"] for out in metadata["out"]] == list(files)
    assert tar_entries(archive) == list(files.items())


def test_large_request_gets_all_of_its_metadata(serve, source):
    files = write_shard(source, "a.tar", samples("{}", 100, 1))
    names = list(files) * 30
    metadata, archive = multipart(serve(source), batch_of(*names, strm=False))
    assert [out["objname"] for out in metadata["out"]] == names
    assert len(archive) == 1024 * (len(names) + 1)


def test_bad_requests_get_a_status_and_a_cause(node):
    cases = [
        (b"", 400, "JSON"), (b"cat/1.jpg\n", 400, "JSON"), (request(CAT)[:-1], 400, "JSON"),
        (request(CAT, mime=".rar"), 400, ".rar"), (request(CAT, strm="yes"), 400, "strm"),
        (request({**CAT, "opaque": 1}), 400, "opaque"),
        (request({**CAT, "start": 5}), 400, "length"), (request({"objname": "cat"}), 400, "cat"),
        (request(CAT, {"objname": "absent"}), 404, "absent"),
        (request({**MEMBER, "archpath": "absent"}), 404, "absent"),
        (request({**CAT, "bucket": "other"}), 404, "other"),
        (request({**CAT, "start": 990, "length": 11}), 416, "cat/1.jpg"),
        (request({**MEMBER, "start": 701, "length": -1}), 416, "b3.jpg"),
    ]
    for body, expected, word in cases:
        status, message = node.refusal(MOSS, body)
        assert (status, word in message) == (expected, True), (body, message)
    for path in "/", "/v1/ml/mossy", "/metrics/more", f"{MOSS}/data/cat", f"{MOSS}/%ff%0a":
        assert node.refusal(path, request(CAT) if MOSS + "/" in path else None)[0] == 404


def test_nothing_outside_the_source_is_served(serve, source, tmp_path):
    outside = write_file(tmp_path / "outside", b"private")
    write_file(source / "inside", b"")
    node = serve(source)
    for name in "../outside", str(outside), ".batchfs/stats":
        assert node.refusal(MOSS, batch_of(name))[0] in (400, 404)


def test_wrong_method_is_told_the_right_ones(node):
    for method, path, allowed in (
        ("PUT", MOSS, "GET, POST"), ("HEAD", MOSS, "GET, POST"), ("POST", "/health", "GET, HEAD"),
        ("GET", "/v1/peer/ranges", "POST"),
    ):
        response = node.ask(path, method=method)
        assert (response.status, response.headers["Allow"]) == (405, allowed)


def test_one_connection_carries_batches_and_refusals(node, files):
    with contextlib.closing(node.connect()) as connection:
        connection.connect()
        first = connection.sock
        for name, mime, status in [("big", ".tgz", 200), ("absent", "", 404), ("big", "", 200)] * 2:
            connection.request("GET", MOSS, batch_of(name, mime=mime))
            response = connection.getresponse()
            assert (response.status, len(response.read()) > MIB) == (status, status == 200)
        assert connection.sock is first


def test_health_and_metrics_tell_of_the_mount(mount, source, files):
    fs = mount(source, ANY_PORT)
    client = client_of(fs)
    number, identity = fs.version()
    for path in "/health", "/v1/health":
        assert json.loads(client.get(path)) == {"status": "ok", "version": number, "id": identity}
        assert client.get(path, method="HEAD") == b""
    client.raw(*files)
    response = client.ask("/metrics")
    assert response.headers["Content-Type"].startswith("text/plain; version=0.0.4")
    output_of("promtool", "check", "metrics", stdin=response.body)
    assert f"\nbatchfs_samples_total {len(files)}\n".encode() in response.body
    assert client.stats()["batches"] == 1

    write_file(source / "new", b"new")
    assert fs.refresh()[0] == client.health()["version"] == number + 1
    assert client.raw("new") == [b"new"]


def test_sighup_refreshes_while_running_batches_keep_their_version(node, source, files):
    names = ["big"] * 20 + ["dog/7.jpg"]
    with node.asking(MOSS, batch_of(*names)) as running:
        write_file(source / "new", b"new")
        assert node.refusal(MOSS, batch_of("new"))[0] == 404
        assert "version 2" in node.hang_up()
        assert (node.health()["version"], node.raw("new")) == (2, [b"new"])
        assert tar_entries(running.read()) == [(name, files[name]) for name in names]
    assert "version 2" in node.hang_up()


def test_failed_sighup_keeps_the_version(node, source, files):
    write_file(source / "cut.tar", (source / "train/a.tar").read_bytes()[:5000])
    assert "failed" in node.hang_up()
    assert node.health()["version"] == 1
    assert node.raw("cat/1.jpg") == [files["cat/1.jpg"]]
