"""What a controller holds, in a form that can be compared. Planner processes import this."""

import random

from controller.model import codec
from controller.model.grant import Grant
from controller.model.resolve import make_request
from intents import Hose, Intent


def calendar_of(planner, now_us):
    """Its bookings, and what it decides about some large requests."""
    fabric, luck, decisions = planner.fabric, random.Random(0), []
    hosts = [fabric.names[host] for host in fabric.hosts.tolist()]
    for later_s in (0, 0, 90, 300):
        hose = Hose(*luck.sample(hosts, 2), 400 * 10**9)
        start_us = now_us + later_s * 10**6
        asked = Intent(demands=(hose,), start_us=start_us, duration_us=10**8, min_bandwidth_bps=10**9)
        decision = planner.decide(make_request(10**6, asked, now_us), now_us)
        decisions.append(codec.encode(decision) if isinstance(decision, Grant) else decision.reason)
    bookings = planner.reservations.bookings.items()
    return {number: (request, codec.encode(grant)) for number, (request, grant) in bookings}, decisions


def calendar_in(tx):
    return calendar_of(tx.planner, tx.now_us)


def state_of(mirror):
    cache, switches, agents = mirror.writer.cache, mirror.switches, mirror.agents
    return {
        **{name: value for name, value in vars(cache).items() if name not in ("grants", "count_by_state")},
        "order": list(cache.intents),
        "states": +cache.count_by_state,
        "grants": {number: codec.encode(grant) for number, grant in cache.grants.items()},
        "fabric": codec.encode(mirror.fabric),
        "bookmark": mirror.bookmark,
        "calendar": calendar_of(mirror.holdings.planner, mirror.settings.clock()),
        "rules": {switch: dict(switches.desired.state(switch)) for switch in switches.drivers},
        "best effort": switches.best_effort,
        "settings": mirror.tuning.settings,
        "pinned jobs": set(mirror.pinner.following),
        "agents": {number: agents.unacknowledged(number) for number in cache.intents},
        "outages": mirror.holdings.surroundings,
        "latest": mirror.writer.latest_us,
    }
