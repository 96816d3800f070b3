"""A scheduler's hook, which books the network for a job and returns when the job may start.

python3 scheduler.py TENANT QUEUE NAME HOST HOST RATE
"""

import sys

from intents import Client, Hose, Intent, parse_duration_us, parse_rate

PRIORITY = {"batch": 0, "normal": 10, "urgent": 20}

tenant, queue, name, a, b, rate = sys.argv[1:]
intent = Intent(
    name=name,
    demands=(Hose(a, b, parse_rate(rate)),),
    duration_us=parse_duration_us("2h"),
    priority=PRIORITY[queue],
    preempt=queue == "urgent",
)
with Client() as weft:
    decision = weft.create(intent, tenant=tenant)
    if not decision.admitted:
        sys.exit(f"{name} is refused: {decision.message}")
    weft.wait(name, tenant=tenant)
