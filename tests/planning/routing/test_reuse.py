"""What the planner remembers, and the checks that it spares itself, change no answer."""

import random
from dataclasses import replace

import numpy as np
import pytest

from controller.model import codec
from controller.model.fabric import TableSpace
from controller.model.grant import Grant, Outage, Refusal
from controller.model.patterns import Edges
from controller.model.resolve import make_request
from controller.model.time import Window
from controller.planning.admission.planner import Planner
from controller.planning.admission.trial import AdmissionTrial
from controller.planning.calendar.claims import Claim, Claims, claim_of, overlap
from controller.planning.calendar.resources import Peaks
from controller.planning.calendar.tables import TableCalendar
from controller.planning.routing import whole_shares
from controller.planning.routing.graph import Allotment
from controller.planning.routing.memo import Memo
from controller.planning.routing.pinning.phases import PairPaths, fits, pin_phase
from controller.planning.routing.router import Pinning
from intents.model import Among, Assurance, Hose, Intent, Match, Transfer
from tests.support import audit
from tests.support.fabrics import GBPS, HOUR_US, build

RACKS = 10


def pods(count=3, racks=RACKS, planes=3, cores=2, nics=2, odd=None):
    """With `odd`, some cables are slower, doubled or missing."""
    links = []

    def cable(lower, upper, essential):
        kind = odd.random() if odd else 1
        if essential or kind > 0.03:
            links.append(
                (lower, upper, 200 if 0.03 < kind < 0.06 else 400, {"count": 1 + (0.06 < kind < 0.09)})
            )

    for pod in range(count):
        for rack in range(racks):
            links += [
                (f"h{(pod * racks + rack) * nics + nic}", f"leaf{pod}x{rack}", 400) for nic in range(nics)
            ]
            for plane in range(planes):
                cable(f"leaf{pod}x{rack}", f"spine{pod}x{plane}", plane == 0)
        for plane in range(planes):
            for core in range(cores):
                cable(f"spine{pod}x{plane}", f"core{plane}x{core}", core == 0)
    return build(links)


def hose(luck, number, gbps, start_us=0, hours=2):
    """Between nine racks and nine, so that leaves are folded, but not always within two pods."""
    firsts = [pod * RACKS + luck.choice([0, 1, 1]) for pod in luck.sample(range(3), 2)]
    if min(firsts) < RACKS and max(firsts) >= 2 * RACKS:
        firsts[firsts.index(min(firsts))] += luck.choice([0, 5])
    a, b = (f"h[{2 * first}-{2 * first + 17}]" for first in firsts)
    demand = luck.choice([Hose, Transfer])(a, b, gbps * GBPS, match=Match(dscp=number))
    return make_request(number, Intent(demands=(demand,), start_us=start_us, duration_us=hours * HOUR_US), 0)


def answer(planner, request, forget=lambda: None):
    forget()
    outcome = planner.decide(request, 0)
    forget()
    return outcome if isinstance(outcome, Refusal) else planner.widen(request, outcome, 0)


@pytest.mark.parametrize("seed", [0, 1, 2, pytest.param(3, marks=pytest.mark.long)])
def test_a_planner_that_remembers_nothing_gives_the_same_answers(seed, monkeypatch):
    # The dearer splits use no memo, and would take most of the time.
    monkeypatch.setattr("controller.planning.routing.router._MOST_FINE", 0)
    luck = random.Random(seed)
    fabric = pods(odd=luck if seed == 3 else None)
    warm, cold, refused = Planner(fabric), Planner(fabric), 0
    for number in range(1, 8):
        if number == 5 and seed % 2:
            trunks = np.flatnonzero(fabric.tier[fabric.end_a] > 0).tolist()
            for planner in (warm, cold):
                planner.set_outages([Outage(frozenset(trunks[seed::29]), Window(0, HOUR_US))])
        request = hose(luck, number, 2400 if number == 7 else luck.choice([50, 200, 400]))
        found = answer(warm, request)
        with monkeypatch.context() as patch:
            patch.setattr(Memo, "recall", lambda _, key, work_out, size=None: work_out())
            patch.setattr(Peaks, "at_most", Peaks.of)
            expected = answer(cold, request, lambda: setattr(cold.reservations.graph, "last_granted", None))
        if isinstance(expected, Refusal):
            assert found == expected
            refused += 1
            continue
        assert [codec.encode(each.grant) for each in found] == [codec.encode(each.grant) for each in expected]
        for booking in found:
            warm.book(*booking)
            cold.book(*booking)
    assert 0 < refused < 5


@pytest.mark.parametrize("seed", range(8))
def test_pairings_can_be_pinned_where_rounding_up_was_proved_enough(seed, monkeypatch):
    monkeypatch.delattr(whole_shares, "_carries_pairings")
    luck = random.Random(seed)
    fabric = pods(4, 3, planes=luck.choice([2, 3]), cores=luck.choice([1, 2]), nics=5)
    sides = [",".join(f"h{host}" for host in luck.sample(range(first, first + 30), 23)) for first in (0, 30)]
    demand = Among(",".join(sides), 5 * GBPS) if seed % 2 else Transfer(*sides, 100 * GBPS)
    planner = Planner(fabric)
    request = make_request(1, Intent(demands=(demand,), duration_us=HOUR_US, assurance=Assurance.ADAPTIVE), 0)
    grant = planner.decide(request, 0)
    assert grant.assurance is Assurance.ADAPTIVE
    room = Allotment(planner.reservations.graph, grant.links, grant.link_bps)
    ((_, senders, receivers),) = audit.streams(grant)
    for _ in range(5):
        pairs = zip(senders, luck.sample(receivers, len(receivers)), strict=True)
        rows = [(a[0], b[0], a[1]) for a, b in pairs if fabric.nic_leaf[a[0]] != fabric.nic_leaf[b[0]]]
        phase = Edges(*np.array(rows).T)
        assert fits(room, phase, pin_phase(room, phase, PairPaths(), None))


def test_shares_that_a_full_link_lacks_are_made_up_only_where_all_pods_have_room(monkeypatch):
    monkeypatch.setattr(whole_shares, "_carries_pairings", lambda *_: False)
    fabric = pods(2, 3, planes=2, cores=4, nics=4)
    intent = Intent(demands=(Transfer("h[0-9]", "h[12-21]", 100 * GBPS),), assurance=Assurance.ADAPTIVE)
    request = make_request(1, replace(intent, duration_us=HOUR_US), 0)

    def booked_with(*tight):
        """Each plane needs five shares of 10 Gbps. A tight cable has room for the split, or one share."""
        ends = [(fabric.names[a], fabric.names[b]) for a, b in zip(fabric.end_a, fabric.end_b, strict=True)]
        is_tight = [(a[5:], b[4:]) in tight for a, b in ends]
        planner = Planner(replace(fabric, bookable_bps=np.where(is_tight, 15 * GBPS, fabric.bookable_bps)))
        trial = AdmissionTrial.of(planner.reservations, request, 0)
        (piece,), split = trial.pieces, next(trial.router().routings(Pinning.NOTHING)).parts[0]
        links, bps = next(whole_shares.whole_share_loads(trial.room(), piece, split[:2], even=True))
        return sorted(bps[fabric.tier[fabric.link_target[links]] == 3] / (10 * GBPS))

    assert booked_with(("0x0", "0x0"), ("0x0", "0x1"), ("1x0", "0x2")) == [1, 1, 2, 2, 2, 2, 2, 2]
    assert booked_with(("0x0", "0x0"), ("0x0", "0x1"), ("1x0", "0x2"), ("1x0", "0x3")) != [1, 1, *[2] * 6]


@pytest.mark.parametrize("routes", [16, 60])
def test_the_even_splits_routes_count_as_they_would_one_by_one(routes, monkeypatch):
    fabric = pods()
    spines = np.flatnonzero(fabric.tier == 2).tolist()
    fabric = replace(fabric, space_overrides=dict.fromkeys(spines, TableSpace(routes=routes + routes // 3)))

    def reasons():
        luck, planner = random.Random(0), Planner(fabric)
        for number in range(1, 16):
            outcome = planner.decide(request := hose(luck, number, 10), 0, offers=False)
            if isinstance(outcome, Grant):
                planner.book(request, outcome)
            yield getattr(outcome, "reason", None)

    found = list(reasons())
    monkeypatch.setattr(TableCalendar, "_surely_shared", lambda *_: 0)
    assert found == list(reasons()) and None in found


def test_the_start_that_is_offered_is_the_first_that_fits():
    luck, planner, ends = random.Random(0), Planner(pods()), set()
    for number in range(1, 13):
        request = hose(luck, number, 300, luck.randrange(3) * HOUR_US + number, luck.randint(1, 6))
        planner.book(request, planner.decide(request, 0))
        ends.add(request.window.end_us)
    for gbps in (1600, 2000, 2400):
        asked = hose(luck, 50, gbps)
        later = (replace(asked, window=Window(end, end + 2 * HOUR_US)) for end in sorted(ends))
        first = next(each for each in later if isinstance(planner.decide(each, 0, offers=False), Grant))
        assert planner.decide(asked, 0).earliest_start_us == first.window.start_us


def test_rivals_are_found_among_lanes_of_every_size():
    fabric, luck = pods(3, 40, 1, 1, nics=8), random.Random(0)
    request = make_request(1, Intent(demands=(Transfer("h0", "h1", GBPS),), duration_us=1), 0)
    claims, held, model = Claims(fabric), {}, Planner(fabric).decide(request, 0)

    def side(size):
        first = luck.randrange(len(fabric.nic_leaf) - size)
        return np.zeros(size, np.int64), np.arange(first, first + size)

    for number in range(120):
        size, start_us = luck.choice([4, 60, 270]), luck.randrange(6)
        ends = dict(zip(Claim._fields[1:], (*side(size), *side(size)), strict=True))
        window = Window(start_us, start_us + luck.randint(1, 3))
        grant = replace(model, number=number, window=window, lanes=(replace(model.lanes[0], **ends),))
        expected = [
            other.number
            for other in held.values()
            if other.window.overlaps(window) and overlap(claim_of(other.lanes[0]), claim_of(grant.lanes[0]))
        ]
        assert sorted(each.number for each in claims.rivals_of(grant, window)) == expected
        claims.add(held.setdefault(number, grant))
        if number % 3 == 2:
            claims.remove(held.pop(luck.choice(list(held))))


def test_a_memo_forgets_what_was_used_longest_ago():
    memo, worked_out = Memo(5), []
    for key in "abacab":
        memo.recall(key, lambda key=key: worked_out.append(key), lambda _: 2)
    assert worked_out == list("abcb")
