"""Which circuits admission chooses, and when it refuses."""

import itertools
import random
from collections import Counter

import pytest

from controller.model.grant import FibrePair, Grant, Outage
from controller.model.resolve import make_request
from controller.model.time import FOREVER_US, SECOND_US, Window
from controller.planning.admission.circuit_candidates import Panel, fibres_of
from controller.planning.admission.planner import Planner
from controller.planning.admission.trial import AdmissionTrial
from controller.planning.calendar.optical_ports import OpticalFaults
from intents.model import Circuits
from intents.syntax.units import format_latency
from tests.support.controller import START_US, fabric_of, intent
from tests.support.optics import GBPS, hybrid, mesh

HOUR_US = 3600 * SECOND_US
TURNAROUND_US = 4_200_000


class Desk:
    def __init__(self, topology):
        self.fabric = fabric_of(topology)
        self.planner = Planner(self.fabric)
        self.numbers = itertools.count(1)

    def request(self, text, after_us=0, number=None, **fields):
        asked = intent(f"{text} for 1h", start_us=START_US + after_us, **fields)
        return make_request(number or next(self.numbers), asked, START_US)

    def ask(self, *args, **fields):
        request = self.request(*args, **fields)
        outcome = self.planner.decide(request, START_US)
        if isinstance(outcome, Grant):
            self.planner.book(request, outcome)
        return outcome

    def pairs(self, grant):
        names = self.fabric.names
        return Counter("-".join(names[self.fabric.end_a[fibre]] for fibre in each) for each in grant.circuits)


@pytest.mark.parametrize(("gbps", "circuits"), [(400, 0), (401, 1), (800, 1), (1200, 2), (1600, 3)])
def test_as_few_circuits_as_make_up_what_the_cables_lack(gbps, circuits):
    grant = Desk(hybrid(fibres=4)).ask(f"{gbps} Gbps between A and B")
    assert len(grant.circuits) == circuits


def test_a_counter_offer_counts_circuits_unless_they_are_ruled_out():
    desk = Desk(hybrid(fibres=1, optical=2))
    assert desk.ask("1.6 Tbps between A and B", circuits=Circuits.NEVER).max_bandwidth_bps == 400 * GBPS
    assert desk.ask("1.6 Tbps between A and B").max_bandwidth_bps == 1200 * GBPS
    grant = desk.ask("1.2 Tbps between A and B")
    assert len({desk.fabric.end_b[each.fibre_a] for each in grant.circuits}) == 2


def test_a_circuit_is_added_to_meet_a_latency_bound():
    around = Desk(hybrid()).ask("100 Gbps between A and B")
    across = Desk(hybrid()).ask("100 Gbps between A and B", max_latency_ns=around.latency_ns - 1)
    assert not around.circuits and len(across.circuits) == 1 and across.latency_ns < around.latency_ns


def test_a_circuit_with_room_is_shared_and_a_dedicated_one_is_not():
    desk = Desk(mesh(2, hosts=6, fibres=3))
    first, second = (desk.ask(f"200 Gbps between a{n} and b{n}") for n in (1, 2))
    assert first.circuits == second.circuits
    dedicated = desk.ask("100 Gbps between a3 and b3", circuits=Circuits.DEDICATED)
    last = desk.ask("100 Gbps between a4 and b4")
    assert len({*first.circuits, *dedicated.circuits, *last.circuits}) == 3
    refusal = desk.ask("100 Gbps between a5 and b5", circuits=Circuits.DEDICATED)
    assert (refusal.reason, refusal.earliest_start_us) == (
        "OPTICAL_PORTS",
        START_US + HOUR_US + TURNAROUND_US,
    )


def test_dedicated_traffic_leaves_the_cables_to_others():
    desk = Desk(hybrid())
    assert len(desk.ask("800 Gbps between a[1-2] and b[1-2]", circuits=Circuits.DEDICATED).circuits) == 2
    assert isinstance(desk.ask("400 Gbps between a3 and b3", circuits=Circuits.NEVER), Grant)


def test_dedicated_circuits_need_an_optical_switch(examples):
    refusal = Desk(examples / "leaf-spine.yaml").ask("1 Gbps between A and B", circuits=Circuits.DEDICATED)
    assert "no optical switch" in refusal.message


@pytest.mark.parametrize("side", [1, -1])
def test_a_port_changes_hands_only_after_the_turnaround(side):
    desk, middle = Desk(hybrid()), 5 * HOUR_US
    first = desk.ask("1.6 Tbps between A and B", middle)
    for gap_us in (0, TURNAROUND_US - 1):
        refusal = desk.ask("1.6 Tbps between A and C", middle + side * (HOUR_US + gap_us))
        assert (refusal.reason, refusal.blockers) == ("OPTICAL_PORTS", (first.number,))
        assert "4.2s to change hands" in refusal.message and refusal.max_bandwidth_bps == 400 * GBPS
        assert refusal.earliest_start_us == START_US + middle + HOUR_US + TURNAROUND_US
    second = desk.ask("1.6 Tbps between A and C", middle + side * (HOUR_US + TURNAROUND_US))
    assert [each.fibre_a for each in second.circuits] == [each.fibre_a for each in first.circuits]


def test_the_same_circuits_serve_windows_that_touch():
    desk = Desk(hybrid())
    first = desk.ask("1.6 Tbps between A and B")
    assert desk.ask("1.6 Tbps between A and B", HOUR_US).circuits == first.circuits


def test_an_amended_intent_keeps_the_circuits_that_it_runs_on():
    desk = Desk(hybrid())
    other = desk.ask("100 Gbps between a4 and c4", circuits=Circuits.DEDICATED)
    before = desk.ask("800 Gbps between a[1-3] and b[1-3]")
    desk.planner.release(other.number)
    after = desk.ask("1.2 Tbps between a[1-3] and b[1-3]", number=before.number)
    assert set(before.circuits) < set(after.circuits)


def test_faulty_fibres_dark_circuits_and_outages_are_avoided():
    desk = Desk(mesh(2, fibres=3))
    a1, a2, a3, b1, b2, b3 = fibres_of(desk.fabric).tolist()
    desk.planner.ports.faults = OpticalFaults(frozenset({a1}), frozenset({FibrePair(a3, b1)}), {b1: 1, b2: 1})
    desk.planner.set_outages([Outage(frozenset({a2, b3}), Window(0, FOREVER_US))])
    assert desk.ask("100 Gbps between A and B").circuits == (FibrePair(a3, b2),)


def test_pods_with_no_optical_switch_in_common_meet_through_a_third():
    topology = mesh(3, optical=2)
    topology["links"][-1:] = [
        {"a": "leaf[1,3]", "b": "ocs1", "speed": "400Gbps", "count": 2},
        {"a": "leaf[2,3]", "b": "ocs2", "speed": "400Gbps", "count": 2},
    ]
    desk = Desk(topology)
    assert desk.pairs(desk.ask("800 Gbps between A and B")) == {"leaf1-leaf3": 2, "leaf2-leaf3": 2}


def test_fibres_on_spines_join_pods():
    links = [(f"h[{2 * n - 1}-{2 * n}]", f"leaf{n}", 1) for n in range(1, 5)]
    links += [("leaf[1-2]", "spine[1-2]", 1), ("leaf[3-4]", "spine[3-4]", 1), ("spine[1-4]", "ocs", 2)]
    topology = {
        "hosts": {"h[1-8]": {}},
        "switches": {"leaf[1-4]": {}, "spine[1-4]": {}, "core": {}},
        "ocs": {"ocs": {}},
        "links": [{"a": a, "b": b, "count": count, "speed": "400Gbps"} for a, b, count in links]
        + [{"a": "spine[1-4]", "b": "core", "speed": "100Gbps"}],
    }
    assert len(Desk(topology).ask("1 Tbps between h[1-4] and h[5-8]").circuits) == 2
    assert len(Desk(topology).ask("1.6 Tbps between h[1-4] and h[5-8]").circuits) == 4


def test_spine_circuits_are_dealt_to_every_pair_of_pods_that_a_hose_may_load():
    links = [(f"h[{4 * n - 3}-{4 * n}]", f"leaf{n}", 1, 400) for n in range(1, 5)]
    links += [(f"leaf{n}", f"spine[{4 * n - 3}-{4 * n}]", 1, 400) for n in range(1, 5)]
    links += [("spine[1-16]", "ocs", 2, 400), ("spine[1-16]", "core", 1, 10)]
    topology = {
        "hosts": {"h[1-16]": {}},
        "switches": {"leaf[1-4]": {}, "spine[1-16]": {}, "core": {}},
        "ocs": {"ocs": {}},
        "links": [{"a": a, "b": b, "count": count, "speed": f"{gbps}Gbps"} for a, b, count, gbps in links],
    }
    assert len(Desk(topology).ask("3.2 Tbps between h[1-8] and h[9-16]").circuits) == 16


def test_a_hose_over_many_pods_with_few_ports_is_connected():
    desk = Desk(mesh(6, hosts=1, fibres=2))
    assert len(desk.ask("30 Gbps between a1,b1,c1 and d1,e1,f1").circuits) == 5


@pytest.mark.parametrize("seed", range(8))
def test_no_smaller_set_of_circuits_would_do(seed):
    luck = random.Random(seed)
    desk = Desk(hybrid(hosts=4, fibres=3, uplinks=luck.choice([0, 1])))
    desk.ask(f"{luck.randrange(50, 400)} Gbps between a4 and {luck.choice('bc')}4", circuits=Circuits.NEVER)
    request = desk.request(
        f"{luck.randrange(450, 900)} Gbps between a[1-3] and b[1-2],c[1-{luck.randint(1, 3)}]"
    )
    grant, trial = (
        desk.planner.decide(request, START_US),
        AdmissionTrial.of(desk.planner.reservations, request, START_US),
    )
    leaves = [desk.fabric.node_by_name[f"leaf{n}"] for n in (1, 2, 3)]

    def fits(count):
        for pairs in itertools.combinations_with_replacement(itertools.combinations(leaves, 2), count):
            panel = Panel(trial, fibres_of(desk.fabric).tolist())
            if all(circuits := [panel.take(*pair) for pair in pairs]) and trial.attempt(circuits).grant:
                return True
        return False

    fewest = next(filter(fits, range(5)), None)
    assert fewest == (len(grant.circuits) if isinstance(grant, Grant) else None)


@pytest.mark.parametrize(
    "topology", [hybrid(4, fibres=1, optical=2), mesh(4, fibres=3)], ids=["hybrid", "mesh"]
)
def test_ports_and_circuits_are_never_oversold_and_offers_hold(topology):
    luck, desk, grants, refused = random.Random(1), Desk(topology), [], 0
    for _ in range(24):
        a, b = (
            f"{letter}[{n}-{n + 1}]"
            for letter, n in zip(luck.sample("abcd", 2), luck.choices([1, 3], k=2), strict=True)
        )
        bps, after_us = (
            luck.randrange(100, 800) * GBPS,
            luck.randrange(4) * (HOUR_US + luck.choice([0, 3, 5]) * SECOND_US),
        )
        wish = luck.choice([Circuits.AUTO] * 3 + [Circuits.DEDICATED])
        outcome = desk.ask(f"{bps} bps between {a} and {b}", after_us, circuits=wish)
        if not isinstance(outcome, Grant):
            refused += 1
            if outcome.max_bandwidth_bps:
                bps = outcome.max_bandwidth_bps
            else:
                after_us = outcome.earliest_start_us - START_US
            outcome = desk.ask(f"{bps} bps between {a} and {b}", after_us, circuits=wish)
        grants.append((outcome, wish is Circuits.DEDICATED))
    assert refused > 3
    for (one, dedicated), (other, also) in itertools.combinations(grants, 2):
        gap_us = max(one.window.start_us - other.window.end_us, other.window.start_us - one.window.end_us)
        for mine, theirs in itertools.product(one.circuits, other.circuits):
            if {*mine} & {*theirs} and (mine != theirs or dedicated or also):
                assert gap_us >= TURNAROUND_US
    for instant_us in {grant.window.start_us for grant, _ in grants}:
        load = Counter()
        for grant, _ in grants:
            if grant.window.contains(instant_us):
                load.update(dict(zip(grant.links.tolist(), grant.link_bps.tolist(), strict=True)))
        assert max(load.values()) <= 400 * GBPS


def with_second_ocs(speed, **timing):
    """It has more fibres than ocs1, which alone would make it the first choice."""
    topology = hybrid(2, hosts=8, fibres=2)
    topology["ocs"]["other"] = timing
    topology["links"].append({"a": "leaf[1-2]", "b": "other", "speed": speed, "count": 4})
    return topology


@pytest.mark.parametrize(("gbps", "circuits"), [(800, 1), (1200, 2), (1300, 3), (1600, 6)])
def test_the_fastest_fibres_are_taken_first_so_that_fewest_are_needed(gbps, circuits):
    grant = Desk(with_second_ocs("100Gbps")).ask(f"{gbps} Gbps between A and B")
    assert len(grant.circuits) == circuits


def test_of_equal_circuits_the_one_that_lights_soonest_is_taken():
    desk = Desk(with_second_ocs("400Gbps", link_up_time="1m"))
    (circuit,) = desk.ask("800 Gbps between A and B").circuits
    assert desk.fabric.names[desk.fabric.end_b[circuit.fibre_a]] == "ocs1"


@pytest.mark.parametrize("topology", [hybrid(), mesh()])
def test_a_refusal_for_latency_gives_what_a_circuit_would_achieve(topology):
    best_ns = Desk(topology).ask("100 Gbps between A and B", circuits=Circuits.DEDICATED).latency_ns
    refusal = Desk(topology).ask("100 Gbps between A and B", max_latency_ns=best_ns - 100)
    assert refusal.reason == "LATENCY_UNREACHABLE" and f"up to {format_latency(best_ns)}," in refusal.message


def test_a_refusal_says_when_only_circuits_could_join_the_hosts():
    refusal = Desk(mesh()).ask("100 Gbps between A and B", circuits=Circuits.NEVER)
    assert refusal.reason == "NO_PATH" and "`circuits` is `never`" in refusal.message
