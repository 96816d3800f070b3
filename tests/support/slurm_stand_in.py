"""squeue and scontrol as Slurm 26.05 answers, for what the real Slurm of the lab tests is too old to show.

The layouts and the filter on states follow its source: squeue's print.c, and each topology plugin's records.
"""

import re

from intents.slurm.commands import Slurm, SlurmError


class StandInSlurm:
    def __init__(self, monkeypatch):
        self.settings = {"SLURM_VERSION": "26.05.3", "SelectType": "select/cons_tres", "AuthInfo": "(null)"}
        self.jobs = {}
        # By name. The cluster's default is "".
        self.topologies = {"": ""}
        self.topoconf = ""
        self.partitions = {"main": ""}
        self.updates = []
        self.broken = set()
        monkeypatch.setattr(Slurm, "_run", lambda _, program, *words: getattr(self, f"_{program}")(*words))

    def start(self, job, nodes, **fields):
        """Returns the environment of its prolog."""
        self.jobs[job] = {
            "State": "RUNNING",
            "JobID": job,
            "HetJobID": "N/A",
            "HetJobOffset": "N/A",
            "RestartCnt": 0,
            "TimeLimit": "UNLIMITED",
            "EndTime": "NONE",
            "NodeList": nodes,
            "NumTasks": 64,
            "Partition": "main",
        } | fields
        return {"SLURM_JOB_ID": job, "SLURM_JOB_NODELIST": nodes}

    def _squeue(self, *words):
        options = dict(word.partition("=")[::2] for word in words)
        fields = re.findall(r"(\w+):0\|", options["--Format"])
        states = options["--states"].split(",")
        return "".join(
            "".join(f"{job[field]}|" for field in fields) + "\n"
            for job in self.jobs.values()
            if states == ["all"] or job["State"] in states
        )

    def _scontrol(self, verb, subject, *rest):
        if subject in self.broken:
            raise SlurmError("scontrol did not answer in time")
        if verb != "show":
            self.updates.append(" ".join((subject, *rest)))
            return ""
        if subject == "config":
            return "".join(f"{key:<23} = {value}\n" for key, value in self.settings.items())
        if subject == "partition":
            topology = self.partitions[rest[0]]
            return f"PartitionName={rest[0]}\n   " + (topology and f"Topology={topology}\n   ") + "State=UP\n"
        return self.topoconf if subject == "topoconf" else self.topologies["".join(rest)]
