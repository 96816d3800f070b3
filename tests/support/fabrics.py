"""Seeded random fabrics and intents, small enough to check exhaustively."""

from itertools import combinations

from controller.topology.document import fabric_from_document
from intents.model import Assurance, Collective, Hose, Intent, Match, Pair, Pairs, Pattern, Transfer

GBPS = 10**9
HOUR_US = 3600 * 10**6


def build(links, **more):
    """From (a, b, Gbps) or (a, b, Gbps, fields). Names that start with h are hosts."""
    names = list(dict.fromkeys(name for link in links for name in link[:2]))
    return fabric_from_document(
        {
            "hosts": {name: {} for name in names if name.startswith("h")},
            "switches": {name: {} for name in names if not name.startswith("h")},
            "links": [{"a": a, "b": b, "speed": f"{gbps}Gbps", **dict(*rest)} for a, b, gbps, *rest in links],
            **more,
        }
    )


def random_clos(random):
    """Two or three tiers, with uneven speeds, parallel and missing cables, and some hosts on two leaves."""
    pods, leaves, spines = random.choice([(1, 4, 3), (1, 3, 2), (2, 2, 2), (2, 3, 2), (1, 10, 2)])
    uneven, links, hosts = random.random() < 0.6, [], 0

    def cable(a, b, essential):
        if essential or not uneven or random.random() < 0.85:
            fields = {"count": random.choice([1, 1, 2]), "latency": f"{random.choice([50, 900])}ns"}
            links.append((a, b, random.choice([100, 200, 400]), fields) if uneven else (a, b, 200))

    for pod in range(pods):
        for leaf in range(leaves):
            for _ in range(random.randint(1, 3)):
                hosts += 1
                for rail in range(random.choice([1, 1, 1, 2])):
                    links.append(
                        (f"h{hosts}", f"leaf{pod}x{(leaf + rail) % leaves}", random.choice([200, 400]))
                    )
            for spine in range(spines):
                cable(f"leaf{pod}x{leaf}", f"spine{pod}x{spine}", spine == 0)
        for spine in range(spines * (pods > 1)):
            for core in range(2):
                cable(f"spine{pod}x{spine}", f"core{spine}x{core}", core == 0)
    return build(links)


def random_mesh(random, switches=None, host_gbps=400):
    """A connected irregular graph with a host on every switch."""
    count = switches or random.randint(4, 7)
    pairs = {(random.randrange(each), each) for each in range(1, count)}
    pairs |= set(random.sample(list(combinations(range(count), 2)), count))
    links = [(f"h{each + 1}", f"s{each}", host_gbps) for each in range(count)]
    for a, b in sorted(pairs):
        fields = {"latency": f"{random.choice([50, 300, 900])}ns"}
        links.append((f"s{a}", f"s{b}", random.choice([25, 100, 100, 400]), fields))
    return build(links)


def random_demand(random, fabric, match):
    hosts = [fabric.names[host] for host in fabric.hosts]
    hosts = random.sample(hosts, random.randint(2, min(len(hosts), random.choice([4, 7, 20]))))
    cut, bps = random.randint(1, len(hosts) - 1), random.choice([10, 33, 100, 100, 250, 700]) * GBPS
    a, b = ",".join(hosts[:cut]), ",".join(hosts[cut:])
    return random.choice(
        [
            Hose(a, b, bps, match),
            Hose(a, b, bps, match),
            Transfer(a, b, bps, match),
            Collective(random.choice(list(Pattern)), ",".join(hosts[:6]), bps // 3, match),
            Pairs((Pair(hosts[0], hosts[1]),), bps, match),
        ]
    )


def random_intent(random, fabric, now_us=0, protect=0.0):
    match = Match(random.choice([6, 17]))
    return Intent(
        demands=tuple(random_demand(random, fabric, match) for _ in range(random.choice([1, 1, 1, 2]))),
        start_us=now_us + random.choice([0, 0, 1, 2, 3]) * HOUR_US,
        duration_us=random.randint(1, 3) * HOUR_US,
        max_latency_ns=random.choice([None, None, None, 3000, 6000]),
        assurance=random.choice([None, None, None, *Assurance]),
        priority=random.randint(0, 2),
        protect=random.random() < protect,
    )
