"""Repeats a measurement during which a hypervisor withheld the processor.

A software switch that is not running forwards nothing, and its queues cannot make up for it afterwards.
The exercises' `Strain` will not do here: it also counts load that Weft itself causes, which must fail a test.
"""

import os
import time
import warnings
from collections import defaultdict
from pathlib import Path

# Of one core. It is all the slack that a target of 95% leaves.
TOLERATED = 0.05
ATTEMPTS = 3


def stolen_s():
    return int(Path("/proc/stat").read_text().split()[8]) / os.sysconf("SC_CLK_TCK")


def least_disturbed(scenario, stolen_s=stolen_s, clock=time.monotonic):
    """Returns, by name, what `scenario(timed)` measured through `timed(name, measurement, *arguments)`.

    A scenario makes its own bookings, so a repeat gives Weft no more time to enforce them.
    The choice never looks at a result: each name's first undisturbed one stands, however bad.
    """
    readings = defaultdict(list)

    def timed(name, measurement, *arguments, **keywords):
        stolen_before, started = stolen_s(), clock()
        result = measurement(*arguments, **keywords)
        share = (stolen_s() - stolen_before) / (clock() - started)
        if share > TOLERATED:
            warnings.warn(f"the hypervisor withheld {share:.0%} of a core: {name} {result}", stacklevel=2)
        readings[name].append((max(share, TOLERATED), result))

    for _ in range(ATTEMPTS):
        scenario(timed)
        best = {name: min(taken, key=lambda reading: reading[0]) for name, taken in readings.items()}
        if all(share <= TOLERATED for share, _ in best.values()):
            break
    return {name: result for name, (_, result) in best.items()}
