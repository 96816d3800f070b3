"""A fabric with two fenced tenants, one that is not fenced, hosts that nobody owns, and shared storage."""

from itertools import permutations

from controller.devices.twin import OfferedFlow
from intents.syntax import hostlist

CABLING = """
hosts: {"gpu[01-12]": {}, "storage[1-2]": {}}
switches: {"leaf[1-2]": {}, "spine[1-2]": {}}
links:
  - {a: "gpu[01-06],storage1", b: leaf1, speed: 400Gbps}
  - {a: "gpu[07-12],storage2", b: leaf2, speed: 400Gbps}
  - {a: "leaf[1-2]", b: "spine[1-2]", speed: 400Gbps}
"""
ACME, GLOBEX, STORAGE = "gpu[01-03,07-08]", "gpu[04,09-10]", "storage[1-2]"


def topology(acme=ACME, globex=GLOBEX, cabling=CABLING):
    return f"""{cabling}
tenants:
  acme: {{hosts: "{acme}", fenced: true}}
  globex: {{hosts: "{globex}", fenced: true}}
  open: {{hosts: "gpu[05,11]"}}
shared: {STORAGE}
"""


def every_pair(fabric):
    return list(permutations((fabric.names[host] for host in fabric.hosts.tolist()), 2))


def reachable(fabric, twin):
    """The pairs of hosts, by name, between which a packet arrives."""
    pairs = every_pair(fabric)
    nic = {fabric.names[host]: int(fabric.nics_of(host)[0]) for host in fabric.hosts.tolist()}
    arrived = twin.carry([OfferedFlow(nic[a], nic[b], 10**6) for a, b in pairs]).delivered_bps
    return {pair for pair, bps in zip(pairs, arrived, strict=True) if bps}


def allowed(fabric, fenced=(ACME, GLOBEX), isolated=None):
    """What `reachable` should give."""
    senders = {host: hostlist.expand(f"{own},{STORAGE}") for own in fenced for host in hostlist.expand(own)}
    for host in (members := hostlist.expand(isolated) if isolated else ()):
        senders[host] = [each for each in members if each in senders.get(host, members)]
    return {(a, b) for a, b in every_pair(fabric) if a in senders.get(b, [a])}
