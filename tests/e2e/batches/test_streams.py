"""The tar and raw framings, byte for byte."""

import io
import os
import struct
import tarfile

from support.data import (
    GIB, MTIME, content, member, members, path_of_length, write_file, write_files, write_sparse,
    write_tar,
)
from support.programs import output_of
from support.streams import RAW, entries, manifest, send, tar_entries
from support.trees import extract, files_in


def test_tar_entries_have_fixed_mode_and_owner_and_whole_seconds(mount, source):
    os.utime(write_file(source / "loose", b"1"), (0, MTIME + 0.75))
    (source / "loose").chmod(0o700)
    fields = {"mode": 0o755, "uid": 1000, "gid": 1000, "mtime": MTIME + 5.75}
    write_tar(source / "a.tar", member("x", b"2", dialect=tarfile.PAX_FORMAT, **fields))

    stream = mount(source).stream(manifest("loose", "a.tar/x"))
    with tarfile.open(fileobj=io.BytesIO(stream)) as archive:
        found = [(info.mode, info.uid, info.gid, info.mtime) for info in archive]
    assert found == [(0o644, 0, 0, MTIME), (0o644, 0, 0, MTIME + 5)]
    assert stream[257:265] == b"ustar\x0000"


def test_gnu_tar_extracts_long_and_unusual_names(mount, source, tmp_path):
    names = [f"{length}/" + path_of_length(length) for length in (*range(94, 100), 252, 253, 990)]
    names += ["猫/" + "é" * 80, os.fsdecode(b"\xff" * 120), os.fsdecode(b"caf\xe9"), "a=b c"]
    files = {name: content(name, 100) for name in names}
    stream = mount(write_tar(source / "a.tar", *members(files))).stream(manifest(*names))

    assert tar_entries(stream) == entries(files, names)
    assert files_in(extract(write_file(tmp_path / "batch.tar", stream), tmp_path / "out")) == files


def test_tar_entry_over_8_gib_states_its_size(mount, source):
    write_sparse(source / "huge", 9 * GIB + 1, {})
    write_file(source / "after", b"next")
    fs = mount(source)
    (fs.batches / "b").write_bytes(manifest("huge", "after"))
    assert b" %d " % (9 * GIB + 1) in output_of("tar", "tvf", fs.batches / "b.tar", "huge")
    assert output_of("tar", "xOf", fs.batches / "b.tar", "after") == b"next"


def test_raw_is_magic_count_lengths_and_payloads(mount, source):
    write_files(source, {"a": b"abc", "empty": b"", "b": b"de"})
    stream = mount(source).stream(manifest(RAW, "b", "empty", "a"))
    assert stream == b"BFS1" + struct.pack("<I3q", 3, 2, 0, 3) + b"deabc"


def test_one_read_takes_a_batch_of_thousands_of_tiny_samples(fs, files):
    ranges = [(start * 37 % 9000, 3) for start in range(5000)]
    name = "train/a.tar/a2.jpg"
    payloads = b"".join(files[name][start:start + length] for start, length in ranges)
    with fs.ctl() as ctl:
        send(ctl, manifest(RAW, *(f"{name}\t{start}\t{length}" for start, length in ranges)))
        assert ctl.read(100_000)[8 + 8 * len(ranges):] == payloads


def test_same_manifest_gives_the_same_bytes_from_a_copy_of_the_data(mount, source, fs, files):
    copy = source.with_name("copy")
    output_of("cp", "-a", source, copy)
    assert mount(copy, "io=pread").stream(manifest(*files)) == fs.stream(manifest(*files))
