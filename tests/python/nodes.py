"""Two nodes on one Machine, each with its own name, address, mounts and /srv/nvme. They are for a
private network, since torchrun and Slurm listen on every address."""

import shlex

from kit.service import TOOLS

NODES = {"node0": "127.0.0.1", "node1": "127.0.0.2"}
SLURM = TOOLS.with_name("slurm")

SLURM_SETTINGS = """\
ClusterName=test
SlurmctldHost=node0
AuthType=auth/none
CredType=cred/none
CommunicationParameters=NoInAddrAny
ProctrackType=proctrack/linuxproc
MpiDefault=none
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
StateSaveLocation=/srv/slurm
SlurmdSpoolDir=/srv/slurm/%n
SlurmctldLogFile=/srv/slurm/controller.log
SlurmdLogFile=/srv/slurm/%n.log
SlurmdPidFile=/srv/slurm/%n.pid
NodeName=node[0-1] CPUs=1
PartitionName=all Nodes=ALL Default=YES
"""


def name_nodes(machine):
    machine.path("/etc/nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files\n")
    hosts = [*NODES.items(), ("localhost", "127.0.0.1")]
    machine.path("/etc/hosts").write_text("".join(f"{address} {name}\n" for name, address in hosts))


def on_node(name, script):
    """A shell command that runs the script there."""
    script = f"hostname {name}; mount -t tmpfs {name} /srv/nvme\n{script}"
    return f"unshare --mount --uts bash -ec {shlex.quote(script)}"


def start_slurm(machine):
    """Its daemons end with the machine."""
    assert SLURM.is_dir(), "run tools/install-deps loaders"
    machine.directory("/srv/slurm")
    (machine.directory("/etc/slurm") / "slurm.conf").write_text(SLURM_SETTINGS)
    machine.shell(f"cp -r {SLURM}/usr /\n"
                  'for file in /usr/sbin/slurm*-wlm; do ln -sf "$file" "${file%-wlm}"; done')
    machine.shell(on_node("node0", "slurmctld; slurmd") + "\n" + on_node("node1", "slurmd"))
