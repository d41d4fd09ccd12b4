"""The README's commands that compile everything. Run these by name."""

import subprocess

from support.checkout import clone_of_working_tree
from support.data import samples, write_shard
from support.machine import new_machine
from support.manual import example, listed_names
from support.programs import TIMEOUT


def test_newcomer_installs_mounts_and_runs_the_demo(tmp_path):
    clone = clone_of_working_tree(tmp_path)
    with new_machine(tmp_path) as machine:
        for shard in range(128):
            write_shard(machine.path("/srv/data"), f"train-{shard:06}.tar",
                        samples(f"{shard}-{{}}", 2, 10))
        demo = example("README.md", "tools/demo").splitlines()[0].replace("[SOURCE]", "")
        script = example("README.md", "meson setup", under="/srv") + demo
        output = subprocess.check_output(
            machine.command("env", "HOME=/srv/home/root", "bash", "-euo", "pipefail", "-c",
                            f"cd {clone}\n{script}"),
            stdin=subprocess.DEVNULL, timeout=60 * TIMEOUT)
    assert len(listed_names(output)) == 128 and b"the rate of per-file reads" in output
