"""Slurm's TaskProlog, the one hook that can set a job's variables: Slurm reads `export` lines from it.

It runs on every node before every task, so it is a shell script that needs neither Weft nor a token. It reads
the file that slurmctld's prolog left beside the job's record.
"""

from __future__ import annotations

import shlex

from intents.launch.environment import Environment
from intents.launch.shell import script
from intents.slurm.site import DEFAULT_FILE

SCRIPT = rf"""#!/bin/sh
# Slurm's TaskProlog: gives a job the environment that its booking assumes. Every node needs it.
weft_dir=$(command -p sed -n -e 's/[[:space:]]#.*//' -e 's/[[:space:]"'\'']*$//' \
    -e 's/^[^#=]*[Jj][Oo][Bb][Dd][Ii][Rr][[:space:]]*=[[:space:]"'\'']*//p' \
    "${{WEFT_SLURM_CONF:-{DEFAULT_FILE}}}" 2>/dev/null)
weft_file=$weft_dir/${{SLURM_CLUSTER_NAME-}}/${{SLURM_JOB_ID-}}.env
if [ "$weft_dir" ] && [ -r "$weft_file" ]; then
    # Warnings can go only to standard output, which for a step is often read by a program.
    [ "${{SLURM_STEP_ID-}}" ] || (. "$weft_file") 2>&1 | command -p sed 's/^/print /'
    . "$weft_file" 2>/dev/null
    for weft_name in $weft_names; do
        eval "printf 'export %s=%s\n' $weft_name \"\$$weft_name\""
    done
fi
exit 0
"""


def job_script(environment: Environment) -> str:
    """What the TaskProlog reads. It sets the variables for this node, and lists them in `weft_names`."""
    names = " ".join(environment.variables({}))
    gloo_ranks = {host: rank for rank, host in enumerate(environment.gloo_hosts)}
    ranks = "".join(
        f"{shlex.quote(host)}) WEFT_HOST_RANK={rank} WEFT_GLOO_HOST_RANK={gloo_ranks[host]} ;;\n"
        for rank, host in enumerate(environment.slots)
    )
    # A node outside the booking must not keep the rank that it inherits from the batch script's node.
    return f"""{script(environment)}\
case ${{SLURMD_NODENAME-}} in
{ranks}*) WEFT_HOST_RANK= WEFT_GLOO_HOST_RANK= ;;
esac
export WEFT_HOST_RANK WEFT_GLOO_HOST_RANK
weft_names='{names} WEFT_HOST_RANK WEFT_GLOO_HOST_RANK'
"""
