"""The control file: one open, a manifest in, a stream out."""

import contextlib
import io
import os
import tarfile

import pytest

from support.data import KIB, MIB
from support.programs import run, shell
from support.streams import entries, exchange, fails_with, manifest, receive, send, tar_entries

FIRST = ["train/a.tar/a3.jpg", "cat/1.jpg", "big", "train/b.tar/sub/b0.jpg"]
SECOND = ["dog/7.jpg", "train/a.tar/a0.jpg"]


def test_shell_descriptor_feeds_gnu_tar(fs):
    script = "exec 3<>ctl; shuf -n 30 list | tee /dev/fd/4 >&3; tar --no-seek -tf - <&3"
    names = shell(f"exec 4>&1; {script}", fs.control).splitlines()
    assert len(names) == 60
    assert names[:30] == names[30:]


def test_shell_descriptor_serves_batch_after_batch(fs, files):
    script = """
        exec 3<>ctl
        for name in cat/1.jpg big dog/7.jpg; do echo "$name" >&3; tar xOf - <&3; done
    """
    assert shell(script, fs.control) == files["cat/1.jpg"] + files["big"] + files["dog/7.jpg"]


def test_buffered_python_file_serves_batch_after_batch(fs, files):
    with open(fs.control / "ctl", "r+b") as ctl:
        for names in (FIRST, SECOND, FIRST):
            ctl.write(manifest(*names))
            assert tar_entries(ctl.read()) == entries(files, names)


@pytest.mark.parametrize("mode", ["r", "r|"], ids=["seeking", "streaming"])
def test_tarfile_reads_straight_from_the_control_file(fs, files, mode):
    with open(fs.control / "ctl", "r+b") as ctl:
        for names in (FIRST, SECOND):
            ctl.write(manifest(*names))
            ctl.flush()
            with tarfile.open(fileobj=ctl, mode=mode) as archive:
                found = [(info.name, archive.extractfile(info).read()) for info in archive]
            assert found == entries(files, names)


def test_stream_starts_wherever_the_first_read_is(fs):
    whole = fs.stream(manifest(*FIRST))
    with fs.ctl() as ctl:
        for start in (0, 12345):
            send(ctl, manifest(*FIRST))
            for offset in (0, MIB, 700, len(whole) - 10, len(whole) + 10, 0):
                piece = os.pread(ctl.fileno(), 4 * KIB, start + offset)
                assert piece == whole[offset:offset + 4 * KIB]


def test_reads_after_the_end_keep_returning_nothing(fs):
    with fs.ctl() as ctl:
        exchange(ctl, manifest(*SECOND))
        assert (ctl.read(1), ctl.read(MIB)) == (b"", b"")


def test_next_write_drops_what_was_unread(fs, files):
    with fs.ctl() as ctl:
        send(ctl, manifest(*FIRST))
        ctl.read(1000)
        assert tar_entries(exchange(ctl, manifest(*SECOND))) == entries(files, SECOND)


def test_options_last_for_one_batch(fs, files):
    with fs.ctl() as ctl:
        exchange(ctl, manifest("#format=raw", "#on-error=continue", "absent"))
        assert tar_entries(exchange(ctl, manifest(*SECOND))) == entries(files, SECOND)
        with fails_with("ENOENT"):
            exchange(ctl, manifest("absent"))


def test_each_open_is_private(fs, files):
    with fs.ctl() as one, fs.ctl() as other:
        for first, second in zip(FIRST, SECOND):
            send(one, manifest(first))
            send(other, manifest(second))
        start = one.read(100)
        assert tar_entries(receive(other)) == entries(files, SECOND)
        assert tar_entries(start + receive(one)) == entries(files, FIRST[:2])


def test_sendfile_never_gives_another_opens_bytes(fs, tmp_path):
    def copied(ctl):
        with open(tmp_path / "copy", "w+b", buffering=0) as copy:
            # Kernels differ: some refuse, and some stop at once without asking the daemon.
            with contextlib.suppress(OSError):
                os.sendfile(copy.fileno(), ctl.fileno(), None, MIB)
            copy.write(receive(ctl))
        return (tmp_path / "copy").read_bytes()

    with fs.ctl() as one, fs.ctl() as other:
        send(one, manifest(*FIRST))
        send(other, manifest(*SECOND))
        assert copied(one) == fs.stream(manifest(*FIRST))
        assert copied(other) == fs.stream(manifest(*SECOND))


def test_write_only_open_fails_and_points_to_named_batches(fs):
    result = run("bash", "-c", "echo cat/1.jpg > ctl", cwd=fs.control)
    assert "Invalid argument" in result.stderr
    assert "batches/" in fs.errors()


@pytest.mark.parametrize("mode", ["rb", "r+b"])
def test_read_with_no_manifest_fails_and_points_to_named_batches(fs, mode):
    with io.FileIO(fs.control / "ctl", mode) as ctl, fails_with("ENODATA"):
        ctl.read(1)
    assert "batches/" in fs.errors()


def test_failure_sticks_until_the_next_manifest(fs, files):
    with fs.ctl() as ctl:
        send(ctl, manifest("cat/1.jpg", "absent"))
        for size in (1, MIB, 512):
            with fails_with("ENOENT"):
                ctl.read(size)
        assert tar_entries(exchange(ctl, manifest(*SECOND))) == entries(files, SECOND)
