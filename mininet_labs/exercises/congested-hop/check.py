import random
import time
from functools import partial

from mininet_labs.trial import Traffic, Trial

LINK_BPS = 400e9
# Most of this is above the job's booking, and competes with everybody else's packets.
JOB = [Traffic("gpu1", "gpu2", udp_bps=0.4 * LINK_BPS)]
# Each rival shares exactly one link with the job.
RIVALS = {
    ("leaf1", "spine1"): Traffic("other1", "other3", udp_bps=0.9 * LINK_BPS),
    ("spine1", "leaf2"): Traffic("other3", "other2", udp_bps=0.9 * LINK_BPS),
    ("leaf2", "gpu2"): Traffic("other2", "gpu2", udp_bps=0.9 * LINK_BPS),
}


def ends(link: str) -> tuple[str, ...]:
    return tuple(end.strip().partition(":")[0] for end in link.split("->"))


def check(trial: Trial) -> None:
    trial.step("Book intents.yaml.")
    [job, *_] = trial.book(trial.work / "intents.yaml")
    waits = {}

    def locate(congested: tuple[str, str]) -> None:
        # The window that locate.py reads must hold nothing of the round before.
        time.sleep(4)
        hops = trial.weft.telemetry.report(job.name, last_us=3_000_000).hops
        trial.require(hops, f"the job's packets bring back telemetry from {len(hops)} hops")
        answer = trial.script("locate.py").strip()
        expected = " -> ".join(congested)
        trial.expect(ends(answer) == congested, f"locate.py says {answer!r}; the rival is on {expected}")
        waits[f"rival on {expected}"] = [
            (" -> ".join(ends(hop.link)), hop.mean_ns / 1e6) for hop in hops if ends(hop.link) in RIVALS
        ]

    for congested, rival in random.sample(list(RIVALS.items()), len(RIVALS)):
        trial.step("A rival floods one of the job's three hops. Ask locate.py which.")
        trial.measure({"job": JOB, "rival": [rival]}, 4, 1, meanwhile=partial(locate, congested))
    trial.plot("Mean wait at each hop", "", "ms", waits)
