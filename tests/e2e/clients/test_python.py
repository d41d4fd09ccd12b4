"""The Python client, with nothing but the standard library."""

import array
import concurrent.futures
import ctypes
import errno
import mmap
import multiprocessing
import os
import pathlib
import pickle
import shutil
import sys
import zipfile

import pytest

from support import library
from support.data import KIB, MIB, content, damage, samples, write_files, write_shard
from support.programs import BATCHFS, REPOSITORY, TIMEOUT, exit_code, forked, output_of

sys.path.insert(0, str(REPOSITORY / "python"))
import batchfs  # noqa: E402


@pytest.fixture
def client(fs):
    with batchfs.open(fs.root, direct=False) as opened:
        yield opened


def test_samples_come_in_order(client, files):
    names = [*files, *reversed(files)] * 30
    assert client.get(names) == [files[name] for name in names]
    assert client.get(name for name in []) == []


def test_sample_that_is_kept_outlasts_the_reuse_of_buffers(client, files):
    kept = []
    for start in range(12):
        [sample] = client.get([("big", start, -1)])
        assert sample == files["big"][start:]
        if start % 3 == 0:
            kept.append(sample[:100])
    assert kept == [files["big"][start:start + 100] for start in range(0, 12, 3)]


def test_paths_of_every_kind(client, fs, files):
    for path in ["cat/1.jpg", b"cat/1.jpg", "./cat/1.jpg", pathlib.Path("cat/1.jpg"),
                 fs.root / "cat/1.jpg", f"{fs.root}/cat/1.jpg"]:
        assert client.get([path]) == [files["cat/1.jpg"]]
        assert client.get(["dog/7.jpg", path]) == [files["dog/7.jpg"], files["cat/1.jpg"]]


def test_ranges(client, files):
    wanted = [("big", 5, 100), "dog/7.jpg", ["big", MIB, -1], ("big", 9, 0)]
    assert client.get(wanted) == [files["big"][5:105], files["dog/7.jpg"], files["big"][MIB:], b""]


def test_names_are_taken_exactly_and_listed(mount, source):
    names = ["#format=tar", "{", "new\nline", "t\tab", " space ", "é", os.fsdecode(b"\xff\xfe")]
    files = write_files(source, {name: content(name, 9) for name in names})
    with batchfs.open(mount(source).root) as client:
        assert list(client.paths()) == sorted(names, key=os.fsencode)
        assert client.get(names) == list(files.values())
        assert client.get((name, 2, 3) for name in names) == [data[2:5] for data in files.values()]


def test_paths_below_a_directory(mount, source):
    folders = ["#", "a", "a-b", "a.b", "a0", "b", "z"]
    files = write_shard(source, "s.tar", {
        f"{folder}/{'n' * 60}{number}": b"" for folder in folders for number in range(400)})
    (source / "link").symlink_to("s.tar/a")
    with batchfs.open(mount(source).root) as client:
        for folder in folders:
            below = sorted(name for name in files if name.startswith(f"s.tar/{folder}/"))
            assert list(client.paths(f"s.tar/{folder}")) == below
        assert list(client.paths("link")) == list(client.paths("s.tar/a"))
        assert list(client.links()) == ["link"]
        with pytest.raises(FileNotFoundError):
            client.paths("lost")


def test_exception_names_the_sample(client, files):
    for wanted, code in [("cat/lost: 1.jpg", errno.ENOENT), ("cat", errno.EISDIR),
                         (("dog/7.jpg", 2, 2), errno.ERANGE), ("x" * 9000, errno.ENAMETOOLONG)]:
        path = wanted[0] if isinstance(wanted, tuple) else wanted
        with pytest.raises(batchfs.SampleError) as caught:
            client.get(["big", wanted, "empty"])
        error = pickle.loads(pickle.dumps(caught.value))
        assert (error.errno, error.filename) == (code, path) and path in str(error)
        assert isinstance(error, FileNotFoundError) == (code == errno.ENOENT)
    assert client.get(["big"]) == [files["big"]]


def test_continuing_puts_the_error_in_the_samples_place(client, files):
    lost, big, folder = client.get(["lost", "big", "cat"], on_error="continue")
    assert big == files["big"]
    assert str(lost) == "[Errno 2] no such file in the dataset: 'lost'"
    assert (folder.errno, folder.filename) == (errno.EISDIR, "cat")


def test_shard_that_changes_in_flight_is_blamed_on_its_samples(client, files, source):
    names = ["cat/1.jpg", "train/a.tar/a3.jpg", "dog/7.jpg"]
    strict, lenient = client.submit(names), client.submit(names, on_error="continue")
    damage(source / "train/a.tar", files[names[1]])
    with pytest.raises(batchfs.SampleError) as caught:
        strict.result()
    first, stale, last = lenient.result()
    assert (first, last) == (files["cat/1.jpg"], files["dog/7.jpg"])
    for error in caught.value, stale:
        assert (error.errno, error.filename) == (errno.ESTALE, names[1])


def test_bad_arguments(client, source):
    for kind, paths in [(TypeError, "big"), (TypeError, [7]), (TypeError, [("big", 0.5, 1)]),
                        (ValueError, ["a\0\0b"]), (ValueError, [("big", -1, 1)]),
                        (ValueError, [("big", 1)])]:
        with pytest.raises(kind):
            client.get(paths)
    with pytest.raises(ValueError, match="on_error"):
        client.get([], on_error="skip")
    with pytest.raises(FileNotFoundError, match="not a batchfs mount point"):
        batchfs.open(source)
    client.close()
    with pytest.raises(ValueError, match="closed"):
        client.get(["big"])


def test_callers_buffer_is_filled_from_its_start_and_no_further(client, files):
    names = ["dog/7.jpg", "big", "empty", "cat/1.jpg"]
    joined = b"".join(files[name] for name in names)
    size = 2 * MIB
    for out in (bytearray(size), mmap.mmap(-1, size), array.array("d", bytes(size)),
                (ctypes.c_int32 * 2 * (size // 8))(), memoryview(bytearray(size + 1))[1:]):
        whole = memoryview(out).cast("B")
        whole[:] = b"?" * size
        got = client.get(names, out=out)
        assert got == [files[name] for name in names] and whole == joined.ljust(size, b"?")
        whole[0] ^= 1
        assert got[0] != files[names[0]]
    out = bytearray(1003)
    dog, lost, cat = client.get(["dog/7.jpg", "lost", "cat/1.jpg"], on_error="continue", out=out)
    assert out == bytes(dog) + cat == files["dog/7.jpg"] + files["cat/1.jpg"]
    assert lost.filename == "lost"
    assert client.get(["empty"], out=bytearray()) == [b""] and client.get([], out=out) == []


def test_buffer_that_will_not_do_is_refused_untouched(client, files):
    batch, small = client.submit(["cat/1.jpg"]), bytearray(999)
    with pytest.raises(ValueError, match="has 1,000 bytes, and out only 999"):
        batch.result(small)
    assert small == bytes(999)
    assert batch.result(bytearray(batch.size)) == [files["cat/1.jpg"]]
    with pytest.raises(ValueError, match="already been read"):
        batch.result(bytearray(batch.size))
    for out, cause in ((bytes(9), "read-only"), ([0] * 9, "not list"),
                       (memoryview(small)[::2], "contiguous")):
        with pytest.raises((TypeError, ValueError), match=cause):
            client.get(["dog/7.jpg"], out=out)


def test_direct_reads_go_into_the_callers_buffer(fs, files, source):
    output = library.run_python("""
        fs, out = batchfs.open(sys.argv[1]), bytearray(2 << 20)
        size = sum(map(len, fs.get(["train/a.tar/a1.jpg", "big"], out=out)))
        assert fs.direct_bytes == size, fs.direct_bytes
        sys.stdout.buffer.write(out[:size])
        batch = fs.submit(["train/a.tar/a1.jpg", "big"], on_error="continue")
        os.utime(sys.argv[2])
        stale, big = batch.result(out)
        assert isinstance(stale, batchfs.SampleError)
        sys.stdout.buffer.write(out[:len(big)])
        """, fs.root, source / "train/a.tar")
    assert output == files["train/a.tar/a1.jpg"] + files["big"] * 2


def test_pinned_client_keeps_its_version_and_a_plain_one_follows(client, fs, files, source):
    _, first = fs.version()
    (source / "link").symlink_to("dog/7.jpg")
    write_files(source, {"old/x": b"1"})
    _, second = fs.refresh()
    with batchfs.open(fs.root, direct=False, version="current") as pinned:
        (source / "link").unlink()
        (source / "link").symlink_to("cat/1.jpg")
        shutil.rmtree(source / "old")
        write_files(source, {"cat/new": b"new"})
        fs.refresh()
        assert (pinned.version, client.version) == (second, None)
        assert client.get(["link"]) == [files["cat/1.jpg"]]
        with pickle.loads(pickle.dumps(pinned)) as copy:
            assert pinned.get(["link"]) == copy.get(["link"]) == [files["dog/7.jpg"]]
        assert list(pinned.paths("cat")) == ["cat/1.jpg", "cat/2.jpg"]
        assert list(pinned.paths("old")) == ["old/x"]
        with pytest.raises(FileNotFoundError):
            pinned.prefetch(["cat/new"])
    for name in 1, first, f"1 {first}\nrefresh due":
        with batchfs.open(fs.root, direct=False, version=name) as pinned:
            assert pinned.version == first and list(pinned.links()) == []
    with pytest.raises(FileNotFoundError, match="no version 9"):
        batchfs.open(fs.root, version=9)
    for name in "newest", "", 0, "1\rbig", 1.5:
        with pytest.raises((OSError, ValueError), match="names no version"):
            batchfs.open(fs.root, version=name)


def test_batches_in_flight(client, files):
    flying = {name: client.submit([name]) for name in files}
    assert {name: batch.result()[0] for name, batch in reversed(flying.items())} == files
    results = client.batches([[name] for name in [*files, "lost", "big"]], ahead=3)
    assert [next(results)[0] for _ in files] == list(files.values())
    with pytest.raises(batchfs.SampleNotFoundError):
        next(results)


def test_threads_share_a_client(client, files):
    def read(start):
        names = list(files)[start % 9::9]
        return client.get(names) == [files[name] for name in names]

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert all(pool.map(read, range(300)))


def test_forked_child_has_batches_of_its_own(client, files):
    flying = client.submit(["cat/1.jpg"])
    client.get(["empty"])

    def read(name):
        assert flying.result() == [files["cat/1.jpg"]]
        for _ in range(200):
            assert client.get([name]) == [files[name]]

    with forked(read, "cat/2.jpg") as child:
        read("dog/7.jpg")
        assert exit_code(child) == 0


def read_in_worker(client, name):
    return bytes(client.get([name])[0])


def test_spawned_worker_is_given_the_client(client, files):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply_async(read_in_worker, (client, "big")).get(TIMEOUT) == files["big"]


def test_direct_reads_through_a_read_only_bind_mount(fs, files, tmp_path):
    bound = tmp_path / "bound"
    output = library.run_python("""
        with batchfs.open(sys.argv[1]) as fs:
            fs.prefetch(["train"], wait=True)
            samples = fs.get([sys.argv[1] + "/big", "train/a.tar/a1.jpg"] * 12)
            assert fs.direct_bytes == sum(map(len, samples)), fs.direct_bytes
        sys.stdout.buffer.writelines(samples)
        assert not [n for n in os.listdir("/proc/self/fd") if os.path.isfile(f"/proc/self/fd/{n}")]
        """, bound, prefix=library.read_only_bind(fs.root, bound))
    assert output == (files["big"] + files["train/a.tar/a1.jpg"]) * 12


def test_direct_read_of_a_changed_shard_names_the_sample(mount, source):
    write_shard(source, "a.tar", samples("{}", 2, 100 * KIB))
    output = library.run_python("""
        fs = batchfs.open(sys.argv[1])
        fs.get(["a.tar/0"])
        batch = fs.submit(["a.tar/1"], on_error="continue")
        os.utime(sys.argv[2])
        print(batch.result()[0], fs.direct_bytes)
        """, mount(source).root, source / "a.tar").decode()
    assert output.endswith(f"a.tar: changed since it was indexed: 'a.tar/1' {100 * KIB}\n")


def test_wheel_builds_from_a_git_url_and_works_alone(fs, files, tmp_path):
    clone = tmp_path / "clone"
    shutil.copytree(REPOSITORY / "python", clone / "python")
    (clone / "docs/reference").mkdir(parents=True)
    for name in "pyproject.toml", "docs/reference/python.md":
        shutil.copy(REPOSITORY / name, clone / name)
    git = ("git", "-C", clone, "-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for command in ["init", "add .", "commit -m all"]:
        output_of(*git, *command.split())
    pip = (sys.executable, "-m", "pip", "--disable-pip-version-check", "--no-cache-dir")
    output_of(*pip, "wheel", "--no-index", "--no-build-isolation", "-w", tmp_path,
              f"git+file://{clone}")

    version = output_of(BATCHFS, "--version").split()[1].decode()
    wheel = tmp_path / f"batchfs-{version}-py3-none-any.whl"
    assert {"batchfs/py.typed", "batchfs/torch/__init__.py"} < {*zipfile.ZipFile(wheel).namelist()}
    output_of(*pip, "install", "--no-index", "--target", tmp_path / "site", wheel)
    script = "import batchfs, sys; print(batchfs.open(sys.argv[1]).get(['dog/7.jpg'])[0].hex())"
    output = output_of(sys.executable, "-S", "-c", script, fs.root, cwd=tmp_path / "site")
    assert bytes.fromhex(output.decode()) == files["dog/7.jpg"]
