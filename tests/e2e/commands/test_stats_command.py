"""`batchfs stats`, and the metrics as Prometheus takes them."""

import json
import os
import pty
import re
import select
import subprocess

from support import faults
from support.programs import BATCHFS, ENVIRONMENT, TIMEOUT, failure_of, output_of, run
from support.stores import assert_reads, mount_cold
from support.streams import manifest


def row(screen, label):
    return re.split(r"  +", re.search(rf"(?m)^{label}  +(.*?)\r?$", screen)[1])


def test_table_and_json_show_what_was_read(fs):
    for _ in range(3):
        fs.raw(*["cat/2.jpg"] * 1024)
    assert fs.refusal(manifest("absent")) == "ENOENT"
    screen = output_of(BATCHFS, "stats", fs.root).decode()
    now, average, total = row(screen, "samples")
    assert (now, total) == ("0", "3,072") and average != "0"
    totals = [row(screen, label)[-1] for label in ("sample bytes", "batches", "errors")]
    assert totals == ["1.5 MiB", "3", "1"]
    assert re.search(r"P50 [\d.]+ [um]s, P95 .*, P99 .*, max [\d.]+ [um]?s", screen)
    assert "\033" not in screen
    stats = json.loads(output_of(BATCHFS, "stats", fs.root, "--json"))
    assert (stats["samples"], stats["batches"]) == (3072, 3)
    assert stats["source_requests"] > 0 and stats["source_bytes"] > 0


def test_tiers_requests_and_retries_are_those_that_the_store_saw(site, mount):
    source, files = site.put_shards(1, 10)
    fs = mount_cold(mount, source, "fetch=samples", "hedge=off", "ram_size=8M")
    before = json.loads(output_of(BATCHFS, "stats", fs.root, "--json"))["source_requests"]
    with site.proxy.recording() as requests, site.proxy.fault(faults.status(503), times=2):
        for _ in range(4):
            assert_reads(fs, files)
    screen = output_of(BATCHFS, "stats", fs.root).decode()
    assert row(screen, "source requests")[-1] == str(before + len(requests))
    assert row(screen, "retries")[-1] == "2"
    assert row(screen, "source")[1:] == ["25%", "10", "100 KiB"]
    assert row(screen, "ram")[1:4] == ["75%", "30", "300 KiB"]
    assert row(screen, "ram")[4].endswith(" of 8.0 MiB")


def screens_of(terminal):
    text = ""
    while select.select([terminal], [], [], TIMEOUT)[0]:
        text += os.read(terminal, 1 << 16).decode()
        if re.search(r"(?m)^source  .*\n", text):
            yield text
            text = ""


def test_terminal_is_drawn_again_until_the_mount_goes(fs):
    terminal, other_end = pty.openpty()
    with subprocess.Popen([BATCHFS, "stats", fs.root], stdout=other_end, stderr=subprocess.PIPE,
                          env=ENVIRONMENT) as stats:
        try:
            screens = screens_of(terminal)
            assert row(next(screens), "samples") == ["0", "0", "0"]
            fs.raw("cat/1.jpg", "cat/2.jpg")
            screen = next(screen for screen in screens if row(screen, "samples")[-1] == "2")
            assert screen.startswith("\033[H") and row(screen, "samples")[0] != "0"
            fs.unmount()
            fs.discard()
            assert stats.wait(TIMEOUT) == 1
            assert b"not a batchfs mount point" in stats.stderr.read()
        finally:
            stats.kill()
            os.close(terminal)
            os.close(other_end)


def test_other_directory_is_refused(tmp_path):
    assert "not a batchfs mount point" in failure_of(BATCHFS, "stats", tmp_path)
    (tmp_path / ".batchfs").mkdir()
    (tmp_path / ".batchfs/stats").write_text("[]")
    assert "not a mount's statistics" in failure_of(BATCHFS, "stats", tmp_path)


def test_promtool_accepts_the_metrics_whatever_the_source_is_called(mount, source, files):
    fs = mount(source.rename(source.with_name(os.fsdecode(b'a "b" \\ \n \xff'))))
    for _ in "idle", "after a batch":
        metrics = (fs.control / "metrics").read_bytes()
        result = run("promtool", "check", "metrics", stdin=metrics)
        assert (result.returncode, result.stdout, result.stderr) == (0, b"", "")
        assert b"batchfs_samples_total" in metrics
        fs.raw(*files)
