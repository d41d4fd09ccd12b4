"""Archives written by other tools show what GNU tar or unzip extracts."""

import pytest

from support.programs import REPOSITORY

COLLECTION = REPOSITORY.parent / "shared/archives"
NAMES = sorted(path.name for path in COLLECTION.glob("*") if path.suffix != ".tsv")

# unzip puts these names through Latin-1, and garbles the one that is flagged as UTF-8.
RENAMED = {
    "cc-utf8-7zip-test.zip": {
        b"\xd6lf\xe4sser.txt": "Ölfässer.txt",
        b"\xd4\xe9\xbc_for_Dollar.txt": "€_for_Dollar.txt",
    },
}


@pytest.mark.outside_data
@pytest.mark.skipif(not NAMES, reason="../shared/archives is absent")
@pytest.mark.parametrize("name", NAMES or ["-"])
def test_archive_from_another_tool(mount_checked, name):
    mount_checked(COLLECTION / name, RENAMED.get(name))
