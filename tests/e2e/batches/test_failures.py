"""Manifests that fail, continuing past what fails, and the errors file."""

import errno
import random
import re

from support.streams import CONTINUE, entries, exchange, manifest, placeholder, tar_entries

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
