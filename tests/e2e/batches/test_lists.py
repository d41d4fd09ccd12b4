"""list and list0: every file's path in byte order, as a manifest."""

import os

import pytest

from support.data import directory, member, members, symlink, write_tar
from support.streams import entries, manifest, tar_entries

# A walk of the tree would give another order: "-" and "." sort before "/", and "0" after it.
PLAIN = ["a-b", "a.b", "a/b", "a/b.c", "a/b0/c", "a0", "B", " spaced ", "back\\slash", "d/#x", "é"]
PLAIN.append(os.fsdecode(b"\xff"))
PREFIXED = ["#format=raw", "{brace"]
ONLY_IN_LIST0 = ["tab\tbed", "new\nline", "carriage\rreturn"]
FILES = {name: os.fsencode(name) for name in PLAIN + PREFIXED + ONLY_IN_LIST0}


@pytest.fixture
def fs(mount, source):
    not_files = directory("hollow"), symlink("link", "a0")
    return mount(write_tar(source / "a.tar", *members(FILES), *not_files))


def in_byte_order(names):
    return sorted(names, key=os.fsencode)


def test_list_has_the_files_in_byte_order(fs):
    lines = [f"./{name}" if name in PREFIXED else name for name in in_byte_order(PLAIN + PREFIXED)]
    assert (fs.control / "list").read_bytes() == manifest(*lines)


@pytest.mark.parametrize("name, listed", [("list", PLAIN + PREFIXED), ("list0", FILES)])
def test_list_is_a_manifest_of_its_files(fs, name, listed):
    stream = fs.stream((fs.control / name).read_bytes())
    assert tar_entries(stream) == entries(FILES, in_byte_order(listed))


@pytest.mark.parametrize("name, end", [("list", "\n"), ("list0", "\0")])
def test_long_list_has_its_true_size_and_reads_from_any_offset(mount, source, name, end):
    names = [f"{number % 7}/{number}" + "x" * (number % 60) for number in range(8000)]
    path = mount(write_tar(source / "a.tar", *map(member, names))).control / name
    expected = "".join(name + end for name in sorted(names)).encode()

    assert path.stat().st_size == len(expected)
    with open(path, "rb") as file:
        for offset in (len(expected) - 9, 200_001, 77, len(expected)):
            assert os.pread(file.fileno(), 5000, offset) == expected[offset:offset + 5000]
    assert path.read_bytes() == expected
