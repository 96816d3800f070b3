import random
import re
from collections.abc import Mapping
from dataclasses import is_dataclass, replace
from enum import Enum
from types import NoneType, UnionType
from typing import Literal, Union, get_args, get_origin, get_type_hints

import pytest

from intents import access, advice, answers, model, optical, telemetry
from intents.client import fabric, healing, leases, ranks, twin
from intents.errors import InputError
from intents.proto.weft.v1 import (
    access_service_pb2,
    advice_service_pb2,
    fabric_service_pb2,
    healing_service_pb2,
    intent_pb2,
    intent_service_pb2,
    lease_service_pb2,
    optical_service_pb2,
    rank_service_pb2,
    telemetry_service_pb2,
    twin_service_pb2,
)
from intents.wire.messages import from_message, read_field, to_message

MODULES = {
    access: access_service_pb2,
    advice: advice_service_pb2,
    answers: intent_service_pb2,
    fabric: fabric_service_pb2,
    healing: healing_service_pb2,
    leases: lease_service_pb2,
    optical: optical_service_pb2,
    ranks: rank_service_pb2,
    telemetry: telemetry_service_pb2,
    twin: twin_service_pb2,
}
MESSAGE_NAMES = {
    advice.Opening: "AdviseWindowResponse",
    advice.Preview: "PreviewPreemptionResponse",
    answers.Page: "ListIntentsResponse",
    fabric.Status: "ControllerStatus",
    fabric.Trace: "PacketTrace",
    healing.Forecast: "WhatIfResponse",
    healing.Health: "FabricHealth",
    healing.Recabling: "ApplyTopologyResponse",
}
MESSAGES = {model.Intent: intent_pb2.Intent} | {
    kind: getattr(messages, MESSAGE_NAMES.get(kind, name))
    for module, messages in MODULES.items()
    for name, kind in vars(module).items()
    if is_dataclass(kind) and kind.__module__ == module.__name__
}
# The client gives these to `from_message` itself.
GIVEN = {access.AuditEntry: "request", answers.Event: "resume_token", fabric.Status: "problems"}


def arbitrary(hint, rng):
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        return arbitrary(rng.choice(arguments), rng)
    if origin is Literal:
        return rng.choice(arguments)
    if origin is tuple:
        return tuple(arbitrary(arguments[0], rng) for _ in range(rng.randrange(3)))
    if origin is Mapping:
        return {key: arbitrary(arguments[1], rng) for key in "ab"[: rng.randrange(3)]}
    if issubclass(hint, Enum):
        return rng.choice(list(hint))
    if hints := get_type_hints(hint):
        return hint(**sendable(hint, {name: arbitrary(each, rng) for name, each in hints.items()}, rng))
    number = rng.choice([0, rng.randrange(2**31)])
    return {NoneType: None, bool: bool(number), int: number, float: number / 7}.get(hint, "é" * (number % 3))


def sendable(kind, fields, rng):
    if kind is model.Intent:
        endings = [{"duration_us": None}, {"end_us": None}, {"until_cancelled": False}]
        for dropped in rng.sample(endings, 2):
            fields |= dropped
    if fields.get("scale_up_domain") == "":
        fields["scale_up_domain"] = None
    if "percent" in fields and rng.random() < 0.2:
        fields["percent"] = model.MAX
    if "match" in fields and rng.random() < 0.3:
        fields["match"] = model.ANY_TRAFFIC
    return fields


@pytest.mark.parametrize("kind", MESSAGES, ids=lambda kind: kind.__name__)
def test_every_type_survives_the_wire(kind):
    rng = random.Random(kind.__name__)
    for _ in range(100 if kind is model.Intent else 10):
        value = arbitrary(kind, rng)
        given = {GIVEN[kind]: getattr(value, GIVEN[kind])} if kind in GIVEN else {}
        sent = to_message(MESSAGES[kind], value, **dict.fromkeys(given)).SerializeToString()
        assert from_message(kind, MESSAGES[kind].FromString(sent), **given) == value


def test_times_keep_their_unit_and_their_sign():
    intent = model.Intent(demands=(), start_us=-1, duration_us=-1_500_000, max_latency_ns=7)
    assert to_message(intent_pb2.Intent, replace(intent, lease_us=0)) == intent_pb2.Intent(
        start_time={"seconds": -1, "nanos": 999_999_000},
        duration={"seconds": -1, "nanos": -500_000_000},
        max_latency={"nanos": 7},
        lease={},
        balancing="BALANCING_FLOW",
        circuits="CIRCUITS_AUTO",
    )


def test_what_is_absent_is_none_or_the_default():
    assert from_message(model.Intent, intent_pb2.Intent()) == model.Intent(demands=())
    assert read_field(intent_pb2.Intent(), "lease_us") is None
    assert read_field(intent_pb2.Intent(lease={}), "lease_us") == 0


def test_a_volume_is_read_as_a_rate():
    volume = {"size_bytes": 10**9, "deadline": {"seconds": 2}}
    dimension = intent_pb2.Dimension(parallelism="PARALLELISM_DATA", volume=volume)
    assert from_message(model.Dimension, dimension) == (model.Parallelism.DATA, None, 4 * 10**9)


def test_a_value_that_does_not_fit_is_named_however_deep_it_lies():
    flow = twin.Flow(fabric.Packet("a", "b", dscp=2**40), 1)
    with pytest.raises(InputError, match=re.escape(f"dscp: {2**40} is out of range or of the wrong type")):
        to_message(twin_service_pb2.OfferFlowsRequest, flows=[flow])


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"start_us": 10**30}, "start_time"),
        ({"lease_us": 10**30}, "lease"),
        ({"demands": (model.Collective(model.Pattern.RING, "a", 1, scale_up_domain=-1),)}, "scale_up_domain"),
    ],
)
def test_a_value_that_is_sent_in_parts_is_named_as_a_whole(fields, named):
    intent = replace(model.Intent(demands=(model.Hose("a", "b", 1),)), **fields)
    with pytest.raises(InputError, match=f"^{named}: "):
        to_message(intent_service_pb2.CreateIntentRequest, intent=intent)


def test_a_field_that_the_message_lacks_is_not_dropped_in_silence():
    with pytest.raises(TypeError, match="Hose has no field for match"):
        to_message(intent_pb2.Hose, model.Hose("a", "b", 1))
