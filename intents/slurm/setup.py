"""What a site adds to its configuration."""

from __future__ import annotations

import shutil
import sys
import sysconfig
from pathlib import Path

from intents.errors import WeftError
from intents.slurm.site import DEFAULT_FILE
from intents.slurm.task_prolog import SCRIPT

TASK_PROLOG = "/etc/slurm/weft-task-prolog"


def slurm_lines() -> str:
    return f"""\
PrologSlurmctld={_script("weft-slurm-prolog")}
EpilogSlurmctld={_script("weft-slurm-epilog")}
# Gives jobs their environment. Enable it once every node has this file: without it, every task would fail.
#TaskProlog={TASK_PROLOG}
"""


def site_lines() -> str:
    squeue = shutil.which("squeue")
    return f"""\
# As in slurm.conf.
ClusterName=cluster
Address=127.0.0.1:7050
# A scheduler's token, which only SlurmUser may read.
TokenFile=/etc/slurm/weft.token
# SlurmUser writes here, and jobs read it: use a shared file system.
JobDir=/shared/weft/jobs
SlurmBin={Path(squeue).parent if squeue else "/usr/bin"}
# requeue, hold or best-effort
OnRefusal=requeue
OnUnreachable=requeue
# hold or best-effort
OnInvalid=hold
"""


def service_lines() -> str:
    return f"""\
[Unit]
Description=Keep Weft's bookings in step with Slurm's jobs
After=slurmctld.service

[Service]
User=slurm
ExecStart="{_script("weft")}" slurm sync
Restart=always
RestartSec=10

[Install]
WantedBy=multi-user.target
"""


# By the name that `weft slurm setup` takes: where the lines go, and the lines.
FILES = {
    "slurm.conf": ("/etc/slurm/slurm.conf", slurm_lines),
    "weft.conf": (DEFAULT_FILE, site_lines),
    "service": ("/etc/systemd/system/weft-slurm-sync.service", service_lines),
    "task-prolog": (TASK_PROLOG, lambda: SCRIPT),
}


def _script(name: str) -> Path:
    for folder in (Path(sysconfig.get_path("scripts")), Path(sys.argv[0]).resolve().parent):
        if (folder / name).is_file():
            return folder / name
    raise WeftError(f"{name} is not beside {sys.executable}; install the weft-fabric package again")
