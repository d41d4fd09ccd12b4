"""Text manifests: how they may be saved, how they name samples, and ranges."""

import codecs
import os

import pytest

from support.data import member, symlink, write_file, write_files, write_tar
from support.programs import shell
from support.streams import entries, manifest, raw_entries, receive, tar_entries

PICTURES = {"cat/1.jpg": b"one", "dög/猫🐈.jpg": b"two", "a b/c d.jpg": b"three"}
TEXT = "".join(f"{name}\n" for name in PICTURES)
WINDOWS_TEXT = TEXT.replace("\n", "\r\n")

SAVED_FORMS = {
    "LF": TEXT.encode(),
    "CRLF": WINDOWS_TEXT.encode(),
    "CR": TEXT.replace("\n", "\r").encode(),
    "no last newline": TEXT.rstrip().encode(),
    "blank lines": ("\n\r\n" + TEXT.replace("\n", "\n\n  \n")).encode(),
    "comments": ("# a list\n#\n#formats=none\n" + TEXT + "#cat/1.jpg").encode(),
    "BOM": codecs.BOM_UTF8 + WINDOWS_TEXT.encode(),
    "UTF-16LE": codecs.BOM_UTF16_LE + WINDOWS_TEXT.encode("utf-16-le"),
    "UTF-16BE": codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"),
    "NUL": TEXT.replace("\n", "\0").encode(),
    "no last NUL": "\0".join(PICTURES).encode(),
    "dot slash": manifest(*(f"./{name}" for name in PICTURES)),
    "leading slash": manifest(*(f"/{name}" for name in PICTURES)),
    "spaces around": manifest(*(f"  {name} " for name in PICTURES)),
    "backslashes": manifest(*(".\\" + name.replace("/", "\\") for name in PICTURES)),
}


@pytest.mark.parametrize("saved", SAVED_FORMS.values(), ids=SAVED_FORMS)
def test_saved_form_works_whole_and_a_byte_at_a_time(mount, source, saved):
    write_files(source, PICTURES)
    fs = mount(source)
    assert tar_entries(fs.stream(saved)) == list(PICTURES.items())
    with fs.ctl() as ctl:
        for byte in saved:
            ctl.write(bytes([byte]))
        assert tar_entries(receive(ctl)) == list(PICTURES.items())


def test_absolute_path_has_the_mount_point_taken_off(fs, files):
    assert fs.tar(fs.root / "cat/1.jpg") == entries(files, ["cat/1.jpg"])


def test_mount_point_is_taken_off_only_as_whole_components(fs):
    assert fs.refusal(manifest(f"{fs.root}big")) == "ENOENT"


def test_output_of_find_is_a_manifest(fs, files):
    for script in ("find . -type f", 'find "$PWD" -type f -print0'):
        assert dict(tar_entries(fs.stream(shell(script, fs.root)))) == files


def test_names_repeat_and_keep_their_order(fs, files):
    names = ["dog/7.jpg", "train/a.tar/a1.jpg", "train/a.tar/a1.jpg", "cat/1.jpg", "dog/7.jpg"]
    assert fs.tar(*names) == entries(files, names)


def test_exact_name_wins_over_a_forgiven_one(mount, source):
    files = write_files(source, {" a ": b"1", "a": b"2", "d\\f": b"3", "d/f": b"4"})
    assert mount(source).tar(*files) == list(files.items())


def test_names_between_nuls_are_literal(mount, source):
    files = write_files(source, {"a\t0\t1": b"1", "b\nc": b"2", " d\\e ": b"3", "a": b"4"})
    fs = mount(source)
    assert tar_entries(fs.stream("\0".join(files).encode())) == list(files.items())
    assert fs.refusal(b" a\0") == "ENOENT"


def test_options_can_precede_names_between_nuls(fs, files):
    assert raw_entries(fs.stream(b"#format=raw\nbig\0empty\0")) == [files["big"], b""]


def test_manifest_that_names_nothing_gives_an_empty_stream(fs):
    assert fs.tar("") == []
    assert fs.tar("# only a comment") == []
    assert fs.raw() == []


def test_options_work_in_a_windows_file(fs, files):
    request = "\ufeff#format=raw\r\ncat/1.jpg\t1\t2\r\n".encode("utf-16-le")
    assert raw_entries(fs.stream(request)) == [files["cat/1.jpg"][1:3]]


def test_defaults_can_be_spelled_out(fs, files):
    assert fs.tar("#format=tar", "#on-error=fail", "big") == entries(files, ["big"])


@pytest.mark.parametrize("name", ["cat/1.jpg", "train/a.tar/a5.jpg"], ids=["loose", "member"])
def test_ranges(fs, files, name):
    data, size = files[name], len(files[name])
    ranges = {
        (0, 10): data[:10], (7, 600): data[7:607], (100, -1): data[100:], (0, -1): data,
        (0, size): data, (size - 1, 1): data[-1:], (0, 0): b"", (5, 0): b"", (size, 0): b"",
        (size, -1): b"",
    }
    lines = [f"{name}\t{start}\t{length}" for start, length in ranges]
    assert fs.tar(*lines) == [(name, piece) for piece in ranges.values()]
    assert fs.raw(*lines) == list(ranges.values())


@pytest.fixture
def linked(mount, source, tmp_path):
    outside = write_file(tmp_path / "outside", b"not part of the dataset")
    write_file(source / "cat/1.jpg", b"loose")
    write_tar(source / "a.tar", member("d/x", b"member"), symlink("d/up", "../../cat/1.jpg"))
    links = {
        "plain": "cat/1.jpg", "chain": "plain", "folder": "a.tar/d", "cat/sibling": "1.jpg",
        "dangling": "absent", "loop": "loop", "escape": "../outside", "absolute": outside,
    }
    for name, target in links.items():
        os.symlink(target, source / name)
    return mount(source)


def test_symbolic_links_are_followed_and_keep_the_name_asked_for(linked):
    expected = [
        ("plain", b"loose"), ("chain", b"loose"), ("cat/sibling", b"loose"),
        ("folder/x", b"member"), ("folder/up", b"loose"),
    ]
    assert linked.tar(*dict(expected)) == expected


def test_symbolic_links_that_lead_to_no_file_fail(linked):
    expected = {"dangling": "ENOENT", "loop": "ELOOP", "folder": "EISDIR"}
    assert {name: linked.refusal(manifest(name)) for name in expected} == expected


def test_no_name_leads_out_of_the_mount(linked, tmp_path):
    for name in ("escape", "absolute", "../outside", "cat/../../outside", tmp_path / "outside"):
        assert linked.refusal(manifest(name)) == "ENOENT", name
