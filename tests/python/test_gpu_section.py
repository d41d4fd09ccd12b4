"""All of `tools/bench gpu` that runs with no GPU. No test here judges a speed."""

import re
import sys

import pytest
import torch

from support.programs import BATCHFS, REPOSITORY, run


def bench(tmp_path, *variables):
    result = run("env", f"TMPDIR={tmp_path}", f"PYTHON={sys.executable}", *variables,
                 REPOSITORY / "tools/bench", "--batchfs", BATCHFS, "--scale", "0.01",
                 "--rounds", "1", "gpu")
    assert result.returncode == 0, result.stderr
    return result


def test_every_way_reads_the_right_bytes_on_the_cpu(tmp_path):
    report = bench(tmp_path, "BENCH_DEVICE=cpu").stdout.decode()
    assert re.findall(r"\| (.*?) with no GPU, .*? vs (.*?) +\| samples/s +\| [\d,]+", report) == [
        ("115 KB", "a bare pinned copy"), ("115 KB", "per-sample transfers"),
        ("1 MiB", "a bare pinned copy"), ("1 MiB", "per-sample transfers"),
        ("1 MiB", "pread in cuFile's place")]
    assert "met" not in report.split()


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_section_is_skipped_with_no_gpu(tmp_path):
    result = bench(tmp_path)
    assert "gpu: skipped" in result.stderr and result.stdout == b""
