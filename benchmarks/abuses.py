"""What one tenant can ask of a controller, inside its quota, to slow the others. `tenants` runs each.

An abuse is a generator: it sets itself up, yields once, and then yields what came of each of its attempts.
It checks that its set-up was admitted.
"""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import grpc

from controller.topology import shapes
from intents import Among, Decision, Hose, Intent, Match, PortRange
from intents.access import Quota
from intents.client import Client
from intents.client.fabric import Packet
from intents.proto.weft.v1 import intent_service_pb2 as pb
from intents.wire.messages import to_message
from tests.support.controller import eventually, intent

TENANT = "greedy"
HOUR_US = 3600 * 10**6
QUOTA = Quota(tenant=TENANT, max_table_entries=1024, max_priority=1)


class Access(NamedTuple):
    address: str
    secret: str
    tenant: Client
    operator: Client


def _hour_after_hour(text: str, count: int, first: int = 0) -> list[Intent]:
    """On the links that the other tenant uses, from the next whole hour but one."""
    asked, start_us = intent(text, ""), (time.time_ns() // 1000 // HOUR_US + 2) * HOUR_US
    return [replace(asked, start_us=start_us + k * HOUR_US) for k in range(first, first + count)]


def _outcome(decisions: Iterable[Decision]) -> str:
    return " and ".join(dict.fromkeys("admitted" if each.admitted else each.reason for each in decisions))


def _book(access: Access, intents: list[Intent]) -> None:
    assert _outcome(access.tenant.create_batch(intents)) == "admitted"


def _send_unchecked(access: Access, asked: Intent) -> Iterator[str]:
    """Weft's own client would refuse to send it."""
    request = to_message(pb.CreateIntentRequest, intent=asked).SerializeToString()
    with grpc.insecure_channel(access.address) as channel:
        create = channel.unary_unary("/weft.v1.IntentService/CreateIntent")
        yield ""
        while True:
            try:
                create(request, metadata=(("authorization", f"Bearer {access.secret}"),))
                yield "answered"
            except grpc.RpcError as error:
                yield error.code().name
            time.sleep(0.1)


def endless_plan(access: Access) -> Iterator[str]:
    """A dry run of a protected all-to-all on the whole torus"""
    endless = intent("all-to-all 400Gbps on gpu[001-216] for 1h, protected, over roce")
    yield ""
    while True:
        yield _outcome([access.tenant.create(endless, validate_only=True)])


def link_failures(access: Access, is_repaired: Callable[[], bool] = lambda: True) -> Iterator[str]:
    """No abuse, but what `hard_repairs` is compared with: best effort is rerouted whoever uses a link"""
    yield ""
    for host in itertools.cycle(range(205, 216)):
        hop = access.operator.fabric.trace(Packet(f"gpu{host}", f"gpu{host + 1}", 17, 1, 4791)).hops[0]
        link = access.operator.twin.fail(f"{hop.switch}:{hop.out_port}")
        time.sleep(3)
        eventually(is_repaired, "its repair", 120)
        yield "link failed"
        access.operator.twin.restore(link)
        time.sleep(3)


def hard_repairs(access: Access) -> Iterator[str]:
    """Links fail under a booking that takes seconds to plan"""
    access.operator.access.delete_quota(TENANT)
    _book(access, [intent("all-to-all 100Gbps on gpu[205-216] for 1h, protected, over roce", "hard")])
    versions = [access.tenant.wait("hard").grant_version]

    def is_repaired() -> bool:
        time.sleep(0.2)
        versions.append(access.tenant.get("hard").grant_version)
        return versions[-1] > versions[-2]

    return link_failures(access, is_repaired)


def large_dry_run(access: Access) -> Iterator[str]:
    """A dry run of 10,000 intents"""
    intents = _hour_after_hour("1 Gbps from gpu001 to gpu009 for 1h, over udp", 10_000)
    yield ""
    while True:
        yield _outcome(access.tenant.create_batch(intents, validate_only=True))


def nested_groups(access: Access) -> Iterator[str]:
    """Nested groups that repeat hosts"""
    groups = {"g0": "gpu[001-016]"} | {f"g{k}": ",".join([f"g{k - 1}"] * 16) for k in range(1, 5)}
    groups |= {f"c{k}": "g4" for k in range(100)}
    demands = tuple(Among(f"c{k}", 1) for k in range(100))
    return _send_unchecked(access, Intent(demands=demands, duration_us=HOUR_US, groups=groups))


def huge_names(access: Access) -> Iterator[str]:
    """A group name of 31 MB"""
    asked = intent("1 Gbps from gpu001 to gpu009 for 1h, over udp", "", groups={"x" * 31_000_000: "gpu003"})
    return _send_unchecked(access, asked)


def large_listing(access: Access) -> Iterator[str]:
    """Listing intents that are as large as Weft will store"""
    groups = {f"{k:01000}": "gpu003" for k in range(2800)}
    for each in _hour_after_hour("1 Gbps from gpu001 to gpu009 for 1h, over udp", 9):
        asked = replace(each, groups=groups)
        assert access.operator.create(asked, tenant=TENANT).admitted
    yield ""
    while True:
        yield f"{sum(1 for _ in access.tenant.bookings())} listed"


def full_classifiers(access: Access) -> Iterator[str]:
    """64 intents of 1 bit/s with port ranges, booked and cancelled"""
    yield ""
    while True:
        decisions = []
        for k in range(64):
            ports = Match(17, PortRange(1, 65534), PortRange(1000 * k + 1, 1000 * k + 2))
            demand = Hose("gpu001", "gpu009", 1, ports)
            decisions.append(access.tenant.create(Intent(demands=(demand,), duration_us=HOUR_US)))
        yield _outcome(decisions)
        for each in decisions:
            if each.admitted:
                access.tenant.cancel(each.name)


def full_quota(access: Access) -> Iterator[str]:
    """4,000 intents under a rate quota, and then its refusals"""
    access.operator.access.set_quota(replace(QUOTA, max_bandwidth_bps=10**9))
    text = "1 Gbps from gpu001 to gpu009 for 1h, over udp"
    yield ""
    yield _outcome(access.tenant.create_batch(_hour_after_hour(text, 4000)))
    while True:
        yield _outcome(map(access.tenant.create, _hour_after_hour(text.replace("009", "010"), 1)))


def long_preemption(access: Access) -> Iterator[str]:
    """Preempting 200 consecutive bookings"""
    text = "300 Gbps from gpu001 to gpu009 for 1h, over udp"
    yield ""
    for turn in itertools.count():
        victims = _hour_after_hour(text, 200, 200 * turn)
        _book(access, victims)
        urgent = replace(victims[0], duration_us=200 * HOUR_US, priority=1, preempt=True)
        yield _outcome([access.tenant.create(urgent)])


def drain_previews(access: Access) -> Iterator[str]:
    """An operator's drain preview over its 2,000 bookings"""
    _book(access, _hour_after_hour("1 Gbps from gpu001 to gpu009 for 1h, over udp", 2000))
    yield ""
    while True:
        impacts = access.operator.healing.drain("spine[1-7]", validate_only=True).impacts
        yield f"{len(impacts):,} impacts"


def elastic_crowd(access: Access) -> Iterator[str]:
    """Unrelated cancels beside 500 elastic intents"""
    in_the_way = _hour_after_hour("300 Gbps from gpu001 to gpu003 for 500h, over udp", 1)
    elastic = _hour_after_hour("400 Gbps from gpu001 to gpu009 for 1h, at least 1Gbps, over udp", 500)
    _book(access, in_the_way + elastic)
    (unrelated,) = _hour_after_hour("1 Gbps from gpu101 to gpu102 for 500h, over udp", 1)
    yield ""
    while True:
        yield access.tenant.cancel(access.tenant.create(unrelated).name).state


Abuse = Callable[[Access], Iterator[str]]


class Series(NamedTuple):
    """Abuses that share a fabric, of 216 hosts, and the run that they are compared with."""

    shape: object
    baseline: Abuse | None
    abuses: tuple[Abuse, ...]


_TORUS = shapes.torus(sides=(6, 6, 6))
_SPAM = (large_dry_run, nested_groups, huge_names, large_listing, full_classifiers)
_CROWDS = (full_quota, long_preemption, drain_previews, elastic_crowd)
SERIES = (
    Series(shapes.leaf_spine(leaves=27, spines=8, hosts_per_leaf=8), None, _SPAM + _CROWDS),
    Series(_TORUS, None, (endless_plan,)),
    Series(_TORUS, link_failures, (hard_repairs,)),
)
