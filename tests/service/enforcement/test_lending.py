"""Random bookings on the twin, and traffic that takes no notice of them."""

import random

import numpy as np
import pytest

from controller.devices.twin.flows import OfferedFlow
from controller.model.rules import LEAST_CONTROL_SHARE
from controller.topology import generate
from intents.model import Assurance
from intents.syntax import hostlist
from tests.support.controller import eventually, intent
from tests.support.pinning import GBPS, QUICK, ROCE, nics, run
from tests.support.telemetry import elapse

SENTENCES = [
    "{rate} among {all}",
    "all-reduce {rate} on {all}",
    "ring {rate} on {all}",
    "tree {rate} on {all}",
    "all-to-all {rate} on {all}",
    "{rate} between {a} and {b}",
    "{rate} from {a} to {b}",
]


def random_fabric(luck):
    if luck.random() < 0.25:
        return generate.clos(stages=5, radix=luck.choice([4, 6]))
    return generate.leaf_spine(luck.randint(2, 5), luck.choice([1, 2, 4, 6]), luck.choice([4, 6]))


def book_jobs(weft, luck, count):
    """Each on hosts of its own. Gives the name, rate and NICs of those that are admitted."""
    free = [weft.fabric.names[host] for host in weft.fabric.hosts]
    luck.shuffle(free)
    jobs = []
    for index, hosts in enumerate(np.array_split(free, count + 1)[:count]):
        hosts = hosts.tolist()[: luck.randint(4, 12)]
        groups = {"all": hosts, "a": hosts[: len(hosts) // 2], "b": hosts[len(hosts) // 2 :]}
        rate = f"{luck.choice([5, 10, 25, 50, 80, 100])}%"
        words = luck.choice(SENTENCES).format(
            rate=rate, **{k: hostlist.compress(v) for k, v in groups.items()}
        )
        if weft.client.create(intent(f"{words} for 1h", f"job{index}")).admitted:
            jobs.append((words, weft.client.wait(f"job{index}"), nics(weft.fabric, ",".join(hosts))))
    return jobs


def random_traffic(luck, own, **fields):
    """A pairing, an incast or scattered pairs, in from 1 to 16 flows each."""
    order = luck.sample(own, len(own))
    pairs = luck.choice(
        [
            list(zip(order, order[1:] + order[:1], strict=True)),
            [(source, order[0]) for source in order[1:]],
            [luck.sample(own, 2) for _ in own],
        ]
    )
    each, transport = luck.choice([1, 1, 2, 16]), luck.choice([ROCE, {}])
    return [
        OfferedFlow(a, b, source_port=luck.randrange(32768, 61000), **transport, **fields)
        for a, b in pairs
        for _ in range(each)
    ]


def reweight(weft, rounds):
    """Lets traffic engineering see the traffic for some intervals."""
    feature = weft.controller.traffic_engineering
    for _ in range(rounds):
        before = feature.rounds
        elapse(weft, 1)
        eventually(lambda before=before: feature.rounds > before)
    weft.settle()


def mean_total_bps(weft, draws):
    return np.mean(weft.call(lambda _: [weft.twin.carry(flows).delivered_bps.sum() for flows in draws]))


@pytest.mark.parametrize("seed", [*range(9), 18, 21, 66])
def test_no_job_on_an_idle_fabric_is_slower_for_having_booked(start_weft, seed):
    luck = random.Random(seed)
    weft = start_weft(random_fabric(luck), te_interval_s=1, **QUICK)
    unbooked = start_weft(weft.fabric)
    unbooked.settle()
    for words, booking, own in book_jobs(weft, luck, 3):
        flows = random_traffic(luck, own)
        run(weft, flows, 2)
        reweight(weft, 5)
        # Which paths a hash picks is luck, so both are judged over many draws of the source ports.
        draws = [
            [flow._replace(source_port=luck.randrange(32768, 61000)) for flow in flows] for _ in range(24)
        ]
        got, alone = (mean_total_bps(each, draws) for each in (weft, unbooked))
        assert got >= 0.95 * alone, (words, booking.assurance, len(flows), round(got / alone, 2))


def conforming_traffic(luck, grant):
    """One flow for each sender, all that it can send, and the floor that each is owed."""
    flows, floors = [], []
    for lane in grant.lanes:
        for stream in np.unique(lane.sender_stream).tolist():
            sending, receiving = lane.sender_stream == stream, lane.receiver_stream == stream
            senders = luck.sample(lane.sender_nic[sending].tolist(), sending.sum())
            receivers = lane.receiver_nic[receiving].tolist()
            if set(senders) == set(receivers):
                receivers = senders[1:] + senders[:1]
            floor_bps = min(lane.sender_bps[sending].min(), lane.receiver_bps[receiving].min())
            for a, b in zip(senders, receivers, strict=False):
                flows.append(OfferedFlow(a, b, source_port=luck.randrange(32768, 61000), **ROCE))
                floors.append(floor_bps)
    return flows, np.array(floors)


@pytest.mark.parametrize("seed", range(30))
def test_lending_never_takes_another_jobs_floor(start_weft, seed):
    luck = random.Random(seed)
    weft = start_weft(random_fabric(luck), **QUICK)
    jobs, judged = book_jobs(weft, luck, 3), 0
    everyone = list(range(len(weft.fabric.nic_cable)))
    for words, booking, own in jobs:
        number = weft.controller.cache.number_by_id[booking.id]
        grant = weft.controller.cache.grants[number]
        if grant.assurance is Assurance.STATISTICAL:
            continue
        flows, floors = conforming_traffic(luck, grant)
        # The others borrow, and aim as they like, and some ignore loss. The rest flood this job's receivers.
        noise = [
            flow
            for _, other, theirs in jobs
            if other is not booking
            for flow in random_traffic(luck, theirs, elastic=luck.random() < 0.3)
        ]
        idle = sorted(set(everyone).difference(*(theirs for _, _, theirs in jobs)))
        noise += [OfferedFlow(source, luck.choice(own), elastic=False, protocol=17) for source in idle]
        got = run(weft, flows + noise, 2)[: len(flows)]
        # The control share is not booked, and keeps a sliver even of a port that is booked to the brim.
        assert (got >= 0.999 * floors - LEAST_CONTROL_SHARE * 400 * GBPS).all(), (
            words,
            grant.assurance,
            (got / floors).min(),
        )
        judged += 1
    assert judged
