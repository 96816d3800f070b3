"""`weft-slurm-hook prolog|epilog`, which the two shell scripts start for a job that may have asked."""

from __future__ import annotations

import os
import sys

from intents.errors import WeftError
from intents.slurm.logs import log
from intents.slurm.request import request_in
from intents.slurm.site import read_site


def main() -> int:
    """A prolog's status of 1 has Slurm requeue the job."""
    env = os.environ
    if sys.argv[1:] not in (["prolog"], ["epilog"]) or "SLURM_JOB_ID" not in env:
        print("slurmctld runs this; `weft slurm setup` says how", file=sys.stderr)
        return 2
    comment = os.fsencode(env.get("SLURM_JOB_COMMENT", "")).decode(errors="replace")
    request = request_in(comment)
    if request is None:
        return 0
    try:
        site = read_site()
        if (cluster := env.get("SLURM_CLUSTER_NAME", site.cluster)) != site.cluster:
            raise WeftError(f"weft.conf is for the cluster {site.cluster!r}, and this is {cluster!r}")
        if sys.argv[1] == "prolog":
            from intents.slurm.prolog import Prolog

            return 0 if Prolog(site, env, request).run() else 1
        from intents.slurm.epilog import run_epilog

        run_epilog(site, env["SLURM_JOB_ID"])
    except Exception as error:
        # No policy is known, or the fault is Weft's own. Failing would requeue the job for ever.
        cause = str(error) if isinstance(error, WeftError) else repr(error)
        log(f"job {env['SLURM_JOB_ID']}: the {sys.argv[1]} failed: {cause}")
    return 0
