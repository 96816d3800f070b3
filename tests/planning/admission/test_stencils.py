import pickle
from dataclasses import replace
from random import Random

import numpy as np
import pytest

from controller.model import codec
from controller.model.grant import Outage
from controller.model.resolve import make_request
from controller.model.time import FOREVER_US, Window
from controller.planning.admission import admission_control
from controller.planning.admission.admission_control import admit, is_small
from controller.planning.admission.planner import Planner
from controller.planning.admission.quota import Allowance
from controller.planning.admission.stencils.library import NewShape, library_of
from controller.planning.admission.stencils.stencil import stencil_for
from controller.planning.admission.table_space import recounted
from controller.planning.admission.usage import TenantUsage
from controller.planning.routing import labels
from controller.planning.routing.pinning.paths import follow
from controller.topology import shapes
from controller.topology.document import draft_from_document, fabric_from_document
from controller.topology.recable import recable
from intents.access import Quota
from intents.model import (
    Among,
    Assurance,
    Collective,
    Hose,
    Intent,
    Match,
    Pair,
    Pairs,
    Pattern,
    PortRange,
    Transfer,
)
from tests.compiler.test_site_addresses import site
from tests.support import audit
from tests.support.fabrics import GBPS, HOUR_US, build, random_clos

SHAPES = {
    "leaf-spine": lambda: fabric_from_document(shapes.leaf_spine(4, 3, 2, parallel_links=2)),
    "pods": lambda: fabric_from_document(shapes.clos(radix=8, gpus=64, nics_per_host=2)),
    "rails": lambda: fabric_from_document(shapes.clos(radix=4, nics_per_host=2, rails=True)),
    "planes": lambda: fabric_from_document(shapes.dual_plane()),
    "irregular": lambda: random_clos(Random(3)),
}


def admit_at_once(planner, *arguments, **options):
    """As a controller does it, whose stencils come from another process."""
    try:
        return admission_control.admit_at_once(planner, *arguments, **options)
    except NewShape as new:
        stencil = pickle.loads(
            pickle.dumps(stencil_for(*pickle.loads(pickle.dumps((new.shape, new.sketch)))))
        )
        library_of(planner).add(new.shape, new.sketch, stencil)
    return admission_control.admit_at_once(planner, *arguments, **options)


def recabled():
    """It has lost one of two parallel cables and gained a spine, so its numbers follow no pattern."""
    document = shapes.leaf_spine(6, 4, 2, parallel_links=2)
    fabric = fabric_from_document(shapes.leaf_spine(5, 3, 2, parallel_links=2))
    fabric = recable(fabric, draft_from_document(document)).fabric
    present = fabric.cable_present.copy()
    present[fabric.links_from(fabric.node_by_name["leaf1"])[2] >> 1] = False
    return replace(fabric, cable_present=present)


ODD_SHAPES = {
    "recabled": recabled,
    "one switch": lambda: build([(f"h{host}", "s", 400, {"count": 2}) for host in range(8)]),
    "four tiers": lambda: fabric_from_document(shapes.clos(stages=7, radix=4, nics_per_host=2, rails=True)),
    "lossless": lambda: fabric_from_document(shapes.rail_optimised(rails=2) | {"lossless": True}),
    "shared hosts": lambda: fabric_from_document(shapes.rail_optimised(rails=2) | {"shared": "gpu[1-3]"}),
    "site's addresses": lambda: site(1, "three tiers"),
    "many ports": lambda: fabric_from_document(shapes.leaf_spine(2, 4, 12, nics_per_host=3)),
}
MATCHES = Match(), Match(), Match(6), Match(17, None, PortRange(1000, 1100))


def small_intent(random, fabric):
    a, b, c = (fabric.names[host] for host in random.sample(fabric.hosts.tolist(), 3))
    bps, match = random.choice([GBPS, random.randrange(GBPS, 150 * GBPS)]), random.choice(MATCHES)
    hose, pairs = Hose(a, b, bps, match), Pairs((Pair(c, a),), bps // 3, match)
    others = [
        (Transfer(f"{a},{c}", b, bps, match),),
        (Among(f"{a},{b}", bps // 2, match),),
        (Collective(random.choice([Pattern.RING, Pattern.ALL_REDUCE]), f"{a},{b},{c}", bps // 2, match),),
        (hose, pairs),
    ]
    return Intent(
        demands=(hose,) if random.random() < 0.6 else random.choice(others),
        start_us=random.randrange(3) * HOUR_US,
        duration_us=2 * HOUR_US,
        assurance=random.choice([None] * 8 + list(Assurance)),
    )


def promise(grant):
    return grant.assurance, grant.flows_per_nic, grant.balancing, grant.held_bps, grant.ring_only, grant.roomy


def assert_paths_have_their_usual_labels(planner, grant):
    fabric = planner.fabric
    for _, senders, receivers in audit.streams(grant) if grant.assurance is Assurance.PINNED else ():
        nic, _, named = np.array(senders).T
        source, destination = fabric.nic_leaf[nic], fabric.nic_leaf[[receivers[0][0]] * len(nic)]
        is_one_leaf = len({fabric.nic_leaf[nic] for nic, _ in receivers}) == 1
        if is_one_leaf and (apart := source != destination).any():
            paths = follow(fabric, grant.routes, named[apart], source[apart], destination[apart])
            assert labels.path_routes(planner.reservations.graph, paths)[0].tolist() == named[apart].tolist()


def check_against_the_planner(fabric, random, count):
    planner, held, reserves, at_once = Planner(fabric), [], [], 0
    for number in range(1, count + 1):
        if number == count * 2 // 3 and (uplinks := planner.reservations.graph.tiers.uplinks.tolist()):
            cable = random.choice(uplinks) >> 1
            planner.set_outages([Outage(frozenset([cable]), Window(0, FOREVER_US))])
        request = replace(make_request(number, small_intent(random, fabric), 0), tenant=f"tenant{number}")
        if (grant := admit_at_once(planner, request, 0)) is None:
            continue
        at_once += 1
        reserve = admit(planner, request, 0, holders=None).grant
        ((_, wide),) = planner.widen(request, reserve, 0)
        assert (promise(grant.reserve or grant), promise(grant)) == (promise(reserve), promise(wide))
        for own, planned, books in ((grant, wide, held), (grant.reserve or grant, reserve, reserves)):
            counted = recounted(fabric, own, isolate=False)
            assert own.switches.tolist() == counted.switches.tolist()
            assert own.switch_space.tolist() == counted.switch_space.tolist()
            assert (np.diff(own.links) > 0).all()
            assert own.link_bps.sum() == pytest.approx(planned.link_bps.sum(), rel=1e-6)
            assert not any(out.cables & set((own.links >> 1).tolist()) for out in planner.in_force.outages)
            assert_paths_have_their_usual_labels(planner, own)
            needs = audit.needs(fabric, own, max_latency_ns=own.latency_ns)
            booked = dict(audit.rows(own, "links", "link_bps"))
            assert all(bps <= booked[link] + 8 for link, bps in needs.items())
            # Some of the planner's own are booked, so that the labels of both must agree.
            books.append((own, needs) if number % 4 else (planned, audit.needs(fabric, planned)))
        planner.book(request, held[-1][0])
    audit.assert_never_oversold(fabric, held)
    audit.assert_never_oversold(fabric, reserves)
    return at_once


@pytest.mark.parametrize("shape", SHAPES)
def test_a_grant_made_at_once_is_safe_and_promises_what_the_planner_would(shape):
    assert check_against_the_planner(SHAPES[shape](), Random(1), 12) >= (1 if shape == "irregular" else 4)


@pytest.mark.long
@pytest.mark.parametrize("shape", SHAPES | ODD_SHAPES)
def test_grants_made_at_once_on_a_fabric_that_fills_up(shape):
    assert check_against_the_planner((SHAPES | ODD_SHAPES)[shape](), Random(2), 40) >= 3


def hose(a, b, gbps=1, **more):
    return Intent(demands=(Hose(a, b, gbps * GBPS),), duration_us=HOUR_US, **more)


def book(planner, number, intent, **more):
    request = make_request(number, intent, 0)
    if grant := admit_at_once(planner, request, 0, **more):
        planner.book(request, grant)
    return grant


def test_copies_take_the_emptiest_spines_and_do_not_depend_on_what_was_asked_before():
    fabric = fabric_from_document(shapes.leaf_spine(2, 4, 4))
    warm, grants = Planner(fabric), []
    for number in range(1, 5):
        intent, cold = hose(f"gpu{number}", f"gpu{number + 4}", 100), Planner(fabric)
        for grant in grants:
            cold.book(warm.reservations.bookings[grant.number].request, grant)
        grants.append(book(warm, number, intent))
        assert codec.encode(book(cold, number, intent)) == codec.encode(grants[-1])
    assert len({switch for grant in grants for switch in grant.switches.tolist()}) == 2 + 4


def test_whatever_admission_would_refuse_is_left_to_it():
    document = shapes.leaf_spine(2, 8, 2)
    planner = Planner(fabric := fabric_from_document(document))
    assert book(planner, 1, hose("gpu1", "gpu2", 300))
    assert not book(planner, 2, hose("gpu2", "gpu1")), "the same packets"
    assert not book(planner, 2, hose("gpu1", "gpu3", 150)), "a full NIC"
    assert not book(planner, 2, hose("gpu3", "gpu3"))
    assert not book(planner, 2, hose("gpu1", "gpu3", max_latency_ns=100))
    assert not book(planner, 2, hose("gpu1", "gpu3"), horizon_us=HOUR_US // 2)
    for limit in ({"max_bandwidth_bps": GBPS // 2}, {"max_intents": 0}, {"max_table_entries": 1}):
        quota = Quota(tenant="a", **limit)
        assert not book(
            planner, 2, hose("gpu1", "gpu3"), allowance=Allowance("a", quota, TenantUsage(fabric))
        )
    assert book(planner, 2, hose("gpu1", "gpu3", 150, start_us=HOUR_US))

    isolated = make_request(3, hose("gpu3", "gpu4", isolate=True, start_us=5 * HOUR_US), 0)
    planner.book(isolated, planner.decide(isolated, 0))
    assert not book(planner, 4, hose("gpu1", "gpu3", start_us=5 * HOUR_US))

    leaf = fabric.node_by_name["leaf1"]
    cramped = Planner(replace(fabric, space_overrides={leaf: fabric.space(leaf)._replace(meters=3)}))
    assert book(cramped, 1, hose("gpu1", "gpu3")) and not book(cramped, 2, hose("gpu2", "gpu4"))
    owned = Planner(fabric_from_document(document | {"tenants": {"a": {"hosts": "gpu[1-2]"}}}))
    for other, is_own in (("gpu2", True), ("gpu3", False)):
        request = replace(make_request(1, hose("gpu1", other), 0), tenant="a")
        assert bool(admit_at_once(owned, request, 0)) is is_own


def test_only_a_few_hosts_that_are_plainly_named_are_small():
    fabric = fabric_from_document(
        shapes.leaf_spine(4, 2, 4) | {"groups": {"two": "gpu[01-02]", "all": "gpu[01-16]"}}
    )
    assert all(is_small(fabric, hose(name, "gpu09")) for name in ("gpu01", "gpu[01-03]", "two"))
    assert is_small(fabric, hose("mine", "gpu09", groups={"mine": "gpu01,gpu05"}))
    for name in ("all", "gpu[1-999999]", "gpu[", "", "gpu99", "leaf1", "rack=1", "two,gpu05"):
        assert not is_small(fabric, hose(name, "gpu09"))
    assert not is_small(fabric, Intent(demands=()))
