"""Repeats a measurement during which a hypervisor withheld the processor.

A software switch that is not running forwards nothing, and its queues cannot make up for it afterwards.
The exercises' `Strain` will not do here: it also counts load that Weft itself causes, which must fail a test.
"""

import os
import time
from pathlib import Path

# Of one core. It is all the slack that a target of 95% leaves.
TOLERATED = 0.05
ATTEMPTS = 3


def stolen_s():
    return int(Path("/proc/stat").read_text().split()[8]) / os.sysconf("SC_CLK_TCK")


def least_disturbed(measurement, stolen_s=stolen_s, clock=time.monotonic):
    """The choice never looks at a result, so a bad one from a quiet machine stands."""
    attempts = []
    for _ in range(ATTEMPTS):
        stolen_before, started = stolen_s(), clock()
        result = measurement()
        share = (stolen_s() - stolen_before) / (clock() - started)
        attempts.append((share, result))
        if share <= TOLERATED:
            break
        print(f"\nthe hypervisor withheld {share:.0%} of a core while this was measured: {result}")
    return min(attempts, key=lambda attempt: attempt[0])[1]
