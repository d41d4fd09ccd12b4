"""libbatchfs loads into any process, and Python says so when it does not."""

import re
import sys

import pytest

from support.library import LIBRARY
from support.programs import REPOSITORY, output_of, run

SANITIZERS = {"libasan", "libubsan", "libtsan"}


def test_library_needs_libc_alone():
    needed = re.findall(r"NEEDED +(lib[^.]+)", output_of("objdump", "-p", LIBRARY).decode())
    assert set(needed) - SANITIZERS == {"libc"}
    libc = re.findall(r"/\S*/(?:libc\.so|ld-linux)\S*", output_of("ldd", LIBRARY).decode())
    defined = re.findall(r" \w (\w+)", output_of("nm", "-D", "--defined-only", *libc).decode())
    undefined = set(re.findall(r" U (\w+)", output_of("nm", "-D", LIBRARY).decode()))
    assert "ioctl" in undefined
    assert [name for name in undefined - set(defined) if not re.match("__(a|ub|t)san_", name)] == []


def read_with_libraries_in(folder, fs):
    """Returns what Python prints on its standard error."""
    script = "import batchfs, sys; print(len(batchfs.open(sys.argv[1]).get(['cat/1.jpg'])[0]))"
    result = run("env", "-u", "BATCHFS_LIBRARY", f"LD_LIBRARY_PATH={folder}",
                 f"PYTHONPATH={REPOSITORY / 'python'}", sys.executable, "-c", script, fs.root)
    assert (result.returncode, result.stdout) == (0, b"1000\n"), result.stderr
    return result.stderr


@pytest.mark.parametrize("code, cause", [
    ("extern int absent; int get(void) { return absent; }", "undefined symbol: absent"),
    ("int unrelated;", "undefined symbol: batchfs_error"),
], ids=["lacks what it needs", "lacks a function"])
def test_python_reports_a_library_that_fails_to_load(fs, tmp_path, code, cause):
    (tmp_path / "broken.c").write_text(code)
    output_of("cc", "-shared", "-fPIC", tmp_path / "broken.c", "-o", tmp_path / LIBRARY.name)
    report = read_with_libraries_in(tmp_path, fs)
    assert "RuntimeWarning: direct reads are off" in report and cause in report


def test_python_is_quiet_with_no_library(fs, tmp_path):
    assert read_with_libraries_in(tmp_path, fs) == ""
