"""batchfs get writes one batch to standard output."""

from support.data import write_file
from support.programs import BATCHFS, output_of, run
from support.streams import CONTINUE, RAW, entries, manifest, placeholder, tar_entries


def test_manifest_from_standard_input(fs, files):
    stream = output_of(BATCHFS, "get", fs.root, stdin=manifest(*files))
    assert tar_entries(stream) == entries(files, files)


def test_manifest_from_a_file_named_relatively(fs, files, tmp_path):
    request = manifest(RAW, *["dog/7.jpg"] * 200_000)
    write_file(tmp_path / "wanted", request)
    assert output_of(BATCHFS, "get", fs.root.name, "wanted", cwd=tmp_path) == fs.stream(request)


def test_manifest_from_the_mounts_own_list(fs, files):
    assert dict(tar_entries(output_of(BATCHFS, "get", fs.root, fs.control / "list"))) == files


def test_lone_newline_gives_an_empty_tar(fs):
    assert tar_entries(output_of(BATCHFS, "get", fs.root, stdin=b"\n")) == []


def test_failed_batch_writes_nothing_and_names_the_cause(fs):
    result = run(BATCHFS, "get", fs.root, stdin=manifest("big", "cat/lost.jpg"))
    assert (result.returncode, result.stdout) == (1, b"")
    assert result.stderr.startswith("batchfs: ") and "cat/lost.jpg" in result.stderr


def test_continued_batch_succeeds(fs):
    stream = output_of(BATCHFS, "get", fs.root, stdin=manifest(CONTINUE, "lost"))
    assert tar_entries(stream) == [placeholder("lost")]


def test_full_output_fails(fs):
    with open("/dev/full", "wb") as full:
        result = run(BATCHFS, "get", fs.root, stdin=manifest("big"), stdout=full)
    assert result.returncode == 1
    assert "No space left" in result.stderr


def test_missing_manifest_file_is_named(fs, tmp_path):
    result = run(BATCHFS, "get", fs.root, tmp_path / "absent")
    assert result.returncode == 1
    assert result.stderr.startswith(f"batchfs: {tmp_path}/absent: ")


def test_directory_that_is_no_mount_is_named(source):
    result = run(BATCHFS, "get", source, stdin=manifest("big"))
    assert result.returncode == 1
    assert result.stderr.startswith(f"batchfs: {source}")
