"""The closed form of a hose between two pods gives what the general router does."""

import random
from dataclasses import replace

import numpy as np
import pytest

from controller.model.grant import Outage, Refusal
from controller.model.resolve import make_request
from controller.model.time import Window
from controller.planning.admission.planner import Planner
from controller.planning.routing import between_pods, router, whole_shares
from controller.topology import shapes
from controller.topology.document import fabric_from_document
from intents.model import Hose, Intent, Match, Transfer
from intents.syntax import hostlist
from tests.planning.routing.test_reuse import pods
from tests.support.fabrics import GBPS, HOUR_US, build


def uneven():
    """Two pods of ten racks, with doubled cables to one plane and slow ones to the other."""
    links = []
    for pod in range(2):
        for rack in range(10):
            leaf = f"leaf{pod}x{rack}"
            links += [(f"h{pod}x{rack}x{nic}", leaf, 400 if rack else 100) for nic in range(2)]
            links += [(leaf, f"spine{pod}x0", 400, {"count": 2}), (leaf, f"spine{pod}x1", 200)]
        links += [(f"spine{pod}x{core % 2}", f"core{core}", 400 - 100 * pod) for core in range(3)]
    return build(links)


FABRICS = {
    "regular": pods,
    "uneven": uneven,
    "one path": lambda: pods(planes=1, cores=1),
    "llama": lambda: fabric_from_document(shapes.llama3(pods=2, racks_per_pod=10, cores_per_plane=2)),
}


def between_two_pods(fabric, luck, number):
    """Nearly all of their hosts, in any order, so that leaves have unequal parts."""
    pod = fabric.pod[fabric.nic_leaf]
    sides = []
    for each in luck.sample(sorted(set(pod.tolist())), 2):
        hosts = np.unique(fabric.nic_host[pod == each]).tolist()
        chosen = luck.sample(hosts, len(hosts) - luck.randrange(3))
        sides.append(hostlist.compress(fabric.names[host] for host in chosen))
    gbps = 20_000 if number == 4 else luck.choice([20, 90])
    demand = luck.choice([Hose, Transfer])(*sides, gbps * GBPS, match=Match(dscp=number))
    return make_request(number, Intent(demands=(demand,), duration_us=HOUR_US), 0)


def described(grant):
    routes = grant.routes
    return (
        (grant.assurance, grant.flows_per_nic, grant.latency_ns, grant.roomy),
        sorted(np.column_stack((routes.label, routes.leaf, routes.link, routes.weight)).tolist()),
        [each.tolist() for each in (grant.links, grant.switches, grant.switch_space)],
        [lane.sender_label.tolist() for lane in grant.lanes],
    )


@pytest.mark.parametrize("name", FABRICS)
def test_the_closed_form_gives_the_general_routers_answers(name, monkeypatch):
    fabric, luck, used = FABRICS[name](), random.Random(0), []
    monkeypatch.setattr(router, "_MOST_FINE", 0)
    # Where pods differ, trying pairings would take nearly all of the time.
    monkeypatch.setattr(whole_shares, "_carries_pairings", lambda *_: True)
    routes = between_pods.PodHose.routes
    monkeypatch.setattr(between_pods.PodHose, "routes", lambda hose: used.append(hose) or routes(hose))
    planner = Planner(fabric)
    for number in range(1, 6):
        if number == 5:
            top = np.flatnonzero(fabric.tier[fabric.end_b] == 3).tolist()
            planner.set_outages([Outage(frozenset(top[:1]), Window(0, HOUR_US))])
        request = between_two_pods(fabric, luck, number)

        def answer(request=request):
            outcome = planner.decide(request, 0)
            return outcome if isinstance(outcome, Refusal) else planner.widen(request, outcome, 0)[0].grant

        found = answer()
        with monkeypatch.context() as patch:
            patch.setattr(router, "pod_hose", lambda *_: None)
            expected = answer()
        if isinstance(expected, Refusal):
            assert found == replace(expected, max_bandwidth_bps=pytest.approx(expected.max_bandwidth_bps))
            continue
        for one, other in ((found, expected), (found.reserve or found, expected.reserve or expected)):
            assert described(one) == described(other)
            assert np.abs(one.link_bps - other.link_bps).max() <= 1
        planner.book(request, found)
    assert len(used) >= 3
