"""Answers to protobuf, and back."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from google.protobuf.message import Message

from intents.answers import Booking, Circuit, Condition, Decision, Enforcer, Event
from intents.errors import InputError
from intents.model import Assurance, State
from intents.proto.weft.v1 import intent_service_pb2 as pb
from intents.wire.intent import (
    enum_from_proto,
    enum_to_proto,
    intent_from_proto,
    intent_to_proto,
    time_from_proto,
    time_to_proto,
)

M = TypeVar("M", bound=Message)


def message(kind: type[M], /, **fields: Any) -> M:
    """Builds a request from a caller's values, and names the one that protobuf cannot hold."""
    try:
        return kind(**fields)
    except (TypeError, ValueError):
        for name, value in fields.items():
            try:
                kind(**{name: value})
            except (TypeError, ValueError) as error:
                raise InputError(f"{value!r} is out of range or of the wrong type", field=name) from error
        raise


@contextmanager
def within_batch(index: int) -> Iterator[None]:
    """Makes bad input name its place in a batch."""
    try:
        yield
    except InputError as error:
        raise InputError(error.cause, field=f"intents[{index}].{error.field}".rstrip(".")) from None


def enforcer_to_proto(enforcer: Enforcer | None) -> pb.Enforcer.ValueType:
    return pb.Enforcer.Value(f"ENFORCER_{enforcer.name if enforcer else 'UNSPECIFIED'}")


def enforcer_from_proto(value: pb.Enforcer.ValueType) -> Enforcer:
    return Enforcer[pb.Enforcer.Name(value).removeprefix("ENFORCER_")]


def booking_to_proto(booking: Booking) -> pb.Booking:
    return pb.Booking(
        id=booking.id,
        name=booking.name,
        tenant=booking.tenant,
        etag=booking.etag,
        intent=intent_to_proto(booking.intent),
        state=enum_to_proto(booking.state),
        reason=booking.reason,
        message=booking.message,
        conditions=[
            pb.Condition(reason=each.reason, message=each.message, since=time_to_proto(each.since_us))
            for each in booking.conditions
        ],
        enforced_by=enforcer_to_proto(booking.enforced_by),
        create_time=time_to_proto(booking.created_us),
        update_time=time_to_proto(booking.updated_us),
        start_time=time_to_proto(booking.start_us),
        end_time=time_to_proto(booking.end_us),
        requested_bps=booking.requested_bps,
        held_bps=booking.held_bps,
        grant_version=booking.grant_version,
        **_promise_to_proto(booking),
    )


def booking_from_proto(booking: pb.Booking) -> Booking:
    return Booking(
        id=booking.id,
        name=booking.name,
        tenant=booking.tenant,
        etag=booking.etag,
        intent=intent_from_proto(booking.intent),
        state=enum_from_proto(State, booking.state),
        reason=booking.reason,
        message=booking.message,
        conditions=tuple(
            Condition(c.reason, c.message, time_from_proto(c.since)) for c in booking.conditions
        ),
        enforced_by=enforcer_from_proto(booking.enforced_by),
        created_us=time_from_proto(booking.create_time),
        updated_us=time_from_proto(booking.update_time),
        start_us=time_from_proto(booking.start_time),
        end_us=time_from_proto(booking.end_time) if booking.HasField("end_time") else None,
        requested_bps=tuple(booking.requested_bps),
        held_bps=tuple(booking.held_bps),
        grant_version=booking.grant_version,
        **_promise_from_proto(booking),
    )


def decision_to_proto(decision: Decision) -> pb.Decision:
    return pb.Decision(
        name=decision.name,
        admitted=decision.admitted,
        enforced_by=enforcer_to_proto(decision.enforced_by),
        booking=booking_to_proto(decision.booking) if decision.booking else None,
        held_bps=decision.held_bps,
        reason=decision.reason,
        message=decision.message,
        bottleneck=decision.bottleneck,
        blockers=decision.blockers,
        max_bandwidth_bps=decision.max_bandwidth_bps,
        earliest_start=time_to_proto(decision.earliest_start_us),
        **_promise_to_proto(decision),
    )


def decision_from_proto(decision: pb.Decision) -> Decision:
    return Decision(
        name=decision.name,
        admitted=decision.admitted,
        enforced_by=enforcer_from_proto(decision.enforced_by),
        booking=booking_from_proto(decision.booking) if decision.HasField("booking") else None,
        held_bps=tuple(decision.held_bps),
        reason=decision.reason,
        message=decision.message,
        bottleneck=decision.bottleneck,
        blockers=tuple(decision.blockers),
        max_bandwidth_bps=decision.max_bandwidth_bps,
        earliest_start_us=(
            time_from_proto(decision.earliest_start) if decision.HasField("earliest_start") else None
        ),
        **_promise_from_proto(decision),
    )


def event_from_proto(event: pb.Event, resume_token: str) -> Event:
    return Event(
        sequence=event.sequence,
        time_us=time_from_proto(event.time),
        kind=event.kind,
        id=event.id,
        name=event.name,
        tenant=event.tenant,
        state=enum_from_proto(State, event.state) if event.state else None,
        reason=event.reason,
        message=event.message,
        enforced_by=enforcer_from_proto(event.enforced_by),
        resume_token=resume_token,
    )


def _promise_to_proto(source: Booking | Decision) -> dict[str, Any]:
    return {
        "assurance": enum_to_proto(source.assurance),
        "flows_per_nic": source.flows_per_nic,
        "latency_ns": source.latency_ns,
        "circuits": [pb.Circuit(ocs=each.ocs, a=each.a, b=each.b) for each in source.circuits],
        "ring_only": source.ring_only,
    }


def _promise_from_proto(source: pb.Booking | pb.Decision) -> dict[str, Any]:
    return {
        "assurance": enum_from_proto(Assurance, source.assurance) if source.assurance else None,
        "flows_per_nic": source.flows_per_nic,
        "latency_ns": source.latency_ns,
        "circuits": tuple(Circuit(each.ocs, each.a, each.b) for each in source.circuits),
        "ring_only": source.ring_only,
    }
