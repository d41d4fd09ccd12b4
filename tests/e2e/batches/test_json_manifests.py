"""JSON manifests, in the form of AIStore's GetBatch request."""

import codecs
import json

import pytest

from support.data import write_file
from support.streams import placeholder, receive, request, tar_entries

CAT = {"objname": "cat/1.jpg"}
MEMBER = {"objname": "train/b.tar", "archpath": "sub/b3.jpg"}


def batch(fs, *wanted, **options):
    return tar_entries(fs.stream(request(*wanted, **options)))


def test_entries_are_named_by_bucket_object_and_member(fs, files):
    assert batch(fs, MEMBER, CAT) == [
        ("data/train/b.tar/sub/b3.jpg", files["train/b.tar/sub/b3.jpg"]),
        ("data/cat/1.jpg", files["cat/1.jpg"]),
    ]


def test_onob_leaves_the_bucket_out(fs):
    assert batch(fs, MEMBER, CAT, onob=True) == fs.tar("train/b.tar/sub/b3.jpg", "cat/1.jpg")


def test_optional_fields_change_nothing(fs):
    spelled_out = {**CAT, "bucket": "data", "provider": "ais", "opaque": "AAEC"}
    assert batch(fs, spelled_out, mime=".tar", coer=False, onob=False) == batch(fs, CAT)


def test_bucket_option_renames_the_bucket(mount, source, files):
    fs = mount(source, "bucket=pets")
    assert batch(fs, CAT, {**CAT, "bucket": "pets"}) == [("pets/cat/1.jpg", files["cat/1.jpg"])] * 2
    assert fs.refusal(request({**CAT, "bucket": "data"})) == "ENOENT"


def test_empty_list_gives_an_empty_stream(fs):
    assert batch(fs) == []


@pytest.mark.parametrize(
    "mark, encoding",
    [
        (b"", "utf-8"), (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"), (codecs.BOM_UTF16_BE, "utf-16-be"),
    ],
    ids=["plain", "BOM", "UTF-16LE", "UTF-16BE"],
)
def test_saved_form_works_a_byte_at_a_time(mount, source, mark, encoding):
    name = 'dög/"猫🐈"\n.jpg'
    write_file(source / name, b"picture")
    with mount(source).ctl() as ctl:
        for escaped in (False, True):
            text = json.dumps({"in": [{"objname": name}]}, indent=2, ensure_ascii=escaped) + "\n"
            for byte in mark + text.replace("\n", "\r\n").encode(encoding):
                ctl.write(bytes([byte]))
            assert tar_entries(receive(ctl)) == [(f"data/{name}", b"picture")]


@pytest.mark.parametrize("wanted", [CAT, MEMBER], ids=["object", "member"])
def test_ranges(fs, files, wanted):
    data = files["/".join(wanted.values())]
    ranges = [
        ({"start": 0, "length": 0}, data), ({"length": 10}, data[:10]),
        ({"start": 5, "length": 20}, data[5:25]), ({"start": 5, "length": -1}, data[5:]),
        ({"start": 0, "length": len(data)}, data),
    ]
    found = batch(fs, *(wanted | fields for fields, _ in ranges))
    assert [payload for _, payload in found] == [piece for _, piece in ranges]


def test_entry_that_cannot_be_served_fails_the_batch(fs):
    cases = [
        ({"objname": "absent"}, "ENOENT"),
        ({**MEMBER, "archpath": "absent"}, "ENOENT"),
        ({**CAT, "bucket": "other"}, "ENOENT"),
        ({"objname": "cat"}, "EISDIR"),
        ({**CAT, "start": 990, "length": 11}, "ERANGE"),
        ({**MEMBER, "start": 701, "length": -1}, "ERANGE"),
    ]
    assert [(wanted, fs.refusal(request(CAT, wanted))) for wanted, _ in cases] == cases


def test_coer_keeps_the_place_of_what_fails(fs, files):
    found = batch(fs, {"objname": "absent"}, CAT, {**CAT, "length": 5000}, coer=True)
    assert found == [
        placeholder("data/absent"), ("data/cat/1.jpg", files["cat/1.jpg"]),
        placeholder("data/cat/1.jpg"),
    ]


def test_malformed_request_is_refused(fs):
    malformed = [
        b"{", request(CAT)[:-1], request(CAT) + b"trailing", b'{"in": 3}', b'{"in": ' + b"[" * 9999,
        request("cat/1.jpg"), request({}), request({"objname": 7}),
        request({"objname": "cat/1.jpg\0"}), request({**CAT, "start": 5}),
        request({**CAT, "start": -1, "length": 1}), request({**CAT, "length": -2}),
        request({**CAT, "length": "1"}), request({**CAT, "length": 1.5}),
        request({**CAT, "length": 2**64}), request(CAT, coer="yes"),
    ]
    assert {text: fs.refusal(text) for text in malformed} == dict.fromkeys(malformed, "EINVAL")
