"""Manifests that fail, continuing past what fails, the limits, and the errors file."""

import errno
import random
import re
import struct

from support.data import GIB, MIB, path_of_length, write_file
from support.streams import (
    CONTINUE, RAW, entries, exchange, fails_with, manifest, placeholder, send, tar_entries,
)

ENTRY_LIMIT = 16_000_000
REFUSALS = {"EINVAL", "ENOENT", "ENOTDIR", "EISDIR", "ERANGE", "ENAMETOOLONG"}

UNSERVABLE = {
    "absent": "ENOENT",
    "cat/absent": "ENOENT",
    "train/a.tar/absent": "ENOENT",
    ".batchfs/list": "ENOENT",
    "cat": "EISDIR",
    "train/a.tar": "EISDIR",
    "cat/1.jpg\t0\t1001": "ERANGE",
    "cat/1.jpg\t1000\t1": "ERANGE",
    "cat/1.jpg\t1001\t-1": "ERANGE",
    "cat/1.jpg\t1001\t0": "ERANGE",
    "train/b.tar/sub/b0.jpg\t1\t700": "ERANGE",
    f"cat/1.jpg\t{2**63 - 1}\t{2**63 - 1}": "ERANGE",
}

MALFORMED = [
    "#format=zip", "#format=", "#on-error=ignore", "cat/1.jpg\t5", "cat/1.jpg\t\t5",
    "cat/1.jpg\ta\tb", "cat/1.jpg\t-1\t5", "cat/1.jpg\t0\t-2", "cat/1.jpg\t0\t1x",
    "cat/1.jpg\t0\t1\t2", f"cat/1.jpg\t0\t{2**64 + 1}",
]


def test_entry_that_cannot_be_served_fails_before_any_byte(fs):
    assert {line: fs.refusal(manifest("big", line)) for line in UNSERVABLE} == UNSERVABLE


def test_malformed_line_fails_even_when_continuing(fs):
    for first in ("big", CONTINUE):
        found = {line: fs.refusal(manifest(first, line)) for line in MALFORMED}
        assert found == dict.fromkeys(MALFORMED, "EINVAL")


def test_broken_utf16_is_malformed(fs):
    assert fs.refusal("\ufeffbig\n".encode("utf-16-le")[:-1]) == "EINVAL"


def test_noise_is_refused_or_served_and_the_descriptor_recovers(fs, files):
    words = [
        b"big", b"cat/", b"..", b"/", b"\\", b" ", b"\t", b"\n", b"\r", b"\0", b"-1", b"7", b"#",
        b"{", b"\xff\xfe", b"\xfe\xff", b"\xef\xbb\xbf", b"\xd8", b"x" * 4000, manifest(CONTINUE),
    ]
    choose = random.Random(0)
    with fs.ctl() as ctl:
        for _ in range(2000):
            noise = b"".join(choose.choices(words, k=choose.randint(1, 9)))
            try:
                tar_entries(exchange(ctl, choose.choice([b"", manifest(CONTINUE)]) + noise))
            except OSError as error:
                assert errno.errorcode[error.errno] in REFUSALS, noise
        assert tar_entries(exchange(ctl, manifest("big"))) == entries(files, ["big"])


def test_continuing_tar_has_an_empty_placeholder_for_each_failure(fs, files):
    placeholders = [placeholder(line.split("\t")[0]) for line in UNSERVABLE]
    assert fs.tar(CONTINUE, "big", *UNSERVABLE, "dog/7.jpg") == [
        ("big", files["big"]), *placeholders, ("dog/7.jpg", files["dog/7.jpg"]),
    ]


def test_continuing_raw_has_a_negative_errno_for_each_failure(fs, files):
    codes = [-getattr(errno, name) for name in UNSERVABLE.values()]
    assert fs.raw(CONTINUE, "big", *UNSERVABLE, "empty") == [files["big"], *codes, b""]


def test_errors_is_empty_until_something_fails(fs):
    fs.tar("big")
    assert fs.errors() == ""


def test_errors_gives_line_name_and_cause(fs):
    fs.refusal(manifest("# comment", "", *["big"] * 120, "cat/lost.jpg"))
    assert re.search(r"\b123\b.*cat/lost\.jpg: \w", fs.errors())


def test_errors_gives_each_failure_that_was_continued_past(fs):
    fs.tar(CONTINUE, "lost.jpg", "big", "dog/7.jpg\t0\t9")
    assert re.search(r"\b2\b.*lost\.jpg: \w.*\n.*\b4\b.*dog/7\.jpg: \w", fs.errors())


def test_errors_keeps_only_the_latest(fs):
    fs.refusal(manifest("oldest"))
    fs.raw(CONTINUE, *(f"lost-{number}" for number in range(50_000)))
    fs.refusal(manifest("newest"))
    errors = fs.errors()
    assert "newest" in errors.splitlines()[-1]
    assert len(errors) < MIB


def test_path_over_4096_bytes_is_too_long(fs):
    assert fs.refusal(manifest(path_of_length(4096))) == "ENOENT"
    assert fs.refusal(manifest(path_of_length(4097))) == "ENAMETOOLONG"
    assert fs.refusal(manifest(CONTINUE, path_of_length(MIB))) == "ENAMETOOLONG"


def test_entry_limit_is_16_million(mount, source):
    write_file(source / "a", b"1")
    fs = mount(source)
    at_limit = manifest(RAW) + b"a\n" * ENTRY_LIMIT
    with fs.ctl() as ctl:
        send(ctl, at_limit)
        assert ctl.read(16) == b"BFS1" + struct.pack("<Iq", ENTRY_LIMIT, 1)
    assert fs.refusal(at_limit + b"a\n") == "E2BIG"


def test_manifest_over_1_gib_fails_whole_and_the_descriptor_recovers(fs, files):
    comment = b"#" * (MIB - 1) + b"\n"
    with fs.ctl() as ctl:
        for _ in range(GIB // MIB):
            send(ctl, comment)
        with fails_with("E2BIG"):
            exchange(ctl, manifest("big"))
        # What fitted must not pass for the manifest.
        with fails_with("E2BIG"):
            ctl.read(1)
        assert tar_entries(exchange(ctl, manifest("big"))) == entries(files, ["big"])
