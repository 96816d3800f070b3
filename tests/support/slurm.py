"""A real Slurm cluster, in network, mount and process namespaces of its own.

Inside, /etc/slurm and /run are private, so every program finds its configuration where it would on a site.
Ending the first process ends the whole cluster, jobs included.
"""

import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from intents.syntax import hostlist
from mininet_labs.system import wait_until

PROGRAMS = ("slurmctld", "slurmd", "sbatch", "munged", "unshare", "nsenter", "ip")

_CONFIGURATION = """\
ClusterName=lab
SlurmctldHost=head(10.99.0.1)
SlurmUser=root
AuthInfo=cred_expire=5
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool/%n
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/slurmd-%n.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd-%n.log
ProctrackType=proctrack/pgid
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/linear
SchedulerParameters=sched_interval=1,batch_sched_delay=0,bf_interval=1,sched_min_interval=0
SlurmdParameters=config_overrides
ReturnToService=2
KillWait=1
NodeName={nodes} NodeHostname=head NodeAddr=10.99.0.1 Port=[17001-{last_port}] CPUs=1
PartitionName=all Nodes=ALL Default=YES MaxTime=INFINITE State=UP
"""

# Slurm resolves no address at all on a machine that has only loopback.
_BOOT = """\
set -e
hostname head
ip link set lo up
ip link add head type veth peer name tail
ip address add 10.99.0.1/24 dev head
ip link set head up
ip link set tail up
mount --bind etc /etc/slurm
mount --bind hosts /etc/hosts
mount -t tmpfs -o mode=755 tmpfs /run
mkdir /run/munge
munged --force --key-file="$PWD/munge.key" --log-file="$PWD/munged.log" --seed-file="$PWD/munge.seed"
slurmctld
for node in "$@"; do slurmd -N "$node"; done
echo up
read -r _
"""


def require_slurm():
    if os.geteuid():
        pytest.skip("a Slurm cluster needs root")
    if missing := [name for name in PROGRAMS if not shutil.which(name)]:
        pytest.skip(f"needs {', '.join(missing)}: install Debian's slurmctld, slurmd, slurm-client and munge")


class Cluster:
    def __init__(self, folder, pid):
        self.folder = folder
        self.etc = folder / "etc"
        self._enter = ["nsenter", f"--target={pid}", "--net", "--mount", "--uts", "--pid", f"--wd={folder}"]

    def run(self, *words, status=0, stdin=""):
        result = subprocess.run(
            [*self._enter, *map(str, words)], input=stdin, capture_output=True, text=True, timeout=60
        )
        assert status is None or result.returncode == status, f"{words}: {result.stdout}{result.stderr}"
        return result.stdout

    def submit(self, script, *options):
        """The job's id. Its output is in `output(id)`."""
        return self.run("sbatch", "--parsable", *options, stdin=f"#!/bin/sh\n{script}\n").strip()

    def field(self, job, name):
        return self.run("squeue", "--noheader", "--states=all", f"--jobs={job}", f"--Format={name}:0").strip()

    def output(self, job):
        file = self.folder / f"slurm-{job}.out"
        return file.read_text() if file.exists() else ""

    def is_idle(self):
        return self.run("sinfo", "--noheader", "--format=%T", status=None).split() == ["idle"]


@contextmanager
def running_slurm(folder, nodes, extra_lines):
    require_slurm()
    names = hostlist.expand(nodes)
    for name in ("etc", "state", *(f"spool/{node}" for node in names)):
        (folder / name).mkdir(parents=True, exist_ok=True)
    text = _CONFIGURATION.format(folder=folder, nodes=nodes, last_port=17000 + len(names))
    (folder / "etc/slurm.conf").write_text(text + extra_lines)
    (folder / "hosts").write_text("127.0.0.1 localhost\n10.99.0.1 head\n")
    (folder / "munge.key").write_bytes(os.urandom(128))
    (folder / "munge.key").chmod(0o600)
    namespaces = ["unshare", "--net", "--mount", "--uts", "--pid", "--fork", "--mount-proc", "--kill-child"]
    # The shell waits on its standard input, so the cluster also ends if this process dies.
    with subprocess.Popen(
        [*namespaces, "bash", "-c", _BOOT, "boot", *names],
        cwd=folder,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as boot:
        assert boot.stdout.readline() == "up\n", f"Slurm did not start; its logs are in {folder}"
        first = Path(f"/proc/{boot.pid}/task/{boot.pid}/children").read_text().split()[0]
        cluster = Cluster(folder, first)
        wait_until(cluster.is_idle, "Slurm's nodes to be idle")
        yield cluster
