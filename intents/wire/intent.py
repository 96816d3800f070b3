"""Intents as `weft.v1` messages, and back. `validate` checks what the values mean."""

from __future__ import annotations

from dataclasses import replace
from enum import StrEnum
from typing import Any, TypeVar

from google.protobuf.duration_pb2 import Duration
from google.protobuf.timestamp_pb2 import Timestamp

from intents import model
from intents.errors import InputError
from intents.proto.weft.v1 import intent_pb2 as pb
from intents.rates import rate_for_deadline

E = TypeVar("E", bound=StrEnum)


def enum_to_proto(member: StrEnum | None) -> Any:
    """The number of a member of one of the model's enums. None is unspecified."""
    if member is None:
        return 0
    kind = type(member).__name__
    return getattr(pb, kind).Value(f"{kind.upper()}_{member.name}")


def enum_from_proto(kind: type[E], number: int, default: E | None = None) -> E:
    field = kind.__name__.lower()
    if number == 0:
        if default is None:
            raise InputError("is missing", field=field)
        return default
    try:
        name: str = getattr(pb, kind.__name__).Name(number)
    except ValueError:
        raise InputError(f"{number} is not a value that this version knows", field=field) from None
    return kind[name.removeprefix(f"{field.upper()}_")]


def time_to_proto(instant_us: int | None) -> Timestamp | None:
    if instant_us is None:
        return None
    seconds, microseconds = divmod(instant_us, 10**6)
    return Timestamp(seconds=seconds, nanos=microseconds * 1000)


def time_from_proto(timestamp: Timestamp) -> int:
    return timestamp.seconds * 10**6 + timestamp.nanos // 1000


def duration_to_proto(microseconds: int | None) -> Duration | None:
    return None if microseconds is None else _from_nanoseconds(microseconds * 1000)


def duration_from_proto(duration: Duration) -> int:
    """Microseconds."""
    return _nanoseconds(duration) // 1000


def intent_to_proto(intent: model.Intent) -> pb.Intent:
    """The intent must be valid: a message cannot hold two endings, or numbers out of range."""
    return pb.Intent(
        name=intent.name,
        demands=map(demand_to_proto, intent.demands),
        start_time=time_to_proto(intent.start_us),
        duration=duration_to_proto(intent.duration_us),
        end_time=time_to_proto(intent.end_us),
        max_latency=None if intent.max_latency_ns is None else _from_nanoseconds(intent.max_latency_ns),
        priority=intent.priority,
        protect=intent.protect,
        assurance=enum_to_proto(intent.assurance),
        balancing=enum_to_proto(intent.balancing),
        groups=intent.groups,
        min_bandwidth_bps=intent.min_bandwidth_bps,
        isolate=intent.isolate,
        circuits=enum_to_proto(intent.circuits),
        hold=duration_to_proto(intent.hold_us),
        lease=duration_to_proto(intent.lease_us),
        preempt=intent.preempt,
        preemption_notice=duration_to_proto(intent.preemption_notice_us),
        sample_every=intent.sample_every,
        **_limit_to_proto(intent.limit),
        # Even false would take the place of the other endings.
        **_OPEN_ENDED if intent.until_cancelled else {},
    )


_OPEN_ENDED: dict[str, Any] = {"until_cancelled": True}


def intent_from_proto(message: pb.Intent) -> model.Intent:
    has = message.HasField
    demands = []
    for index, demand in enumerate(message.demands):
        try:
            demands.append(demand_from_proto(demand))
        except InputError as error:
            raise InputError(error.cause, field=f"demands[{index}].{error.field}".rstrip(".")) from None
    return model.Intent(
        name=message.name,
        demands=tuple(demands),
        start_us=time_from_proto(message.start_time) if has("start_time") else None,
        duration_us=duration_from_proto(message.duration) if has("duration") else None,
        end_us=time_from_proto(message.end_time) if has("end_time") else None,
        until_cancelled=message.until_cancelled,
        max_latency_ns=_nanoseconds(message.max_latency) if has("max_latency") else None,
        priority=message.priority,
        protect=message.protect,
        assurance=enum_from_proto(model.Assurance, message.assurance) if message.assurance else None,
        balancing=enum_from_proto(model.Balancing, message.balancing, model.Balancing.FLOW),
        groups=dict(message.groups),
        min_bandwidth_bps=message.min_bandwidth_bps if has("min_bandwidth_bps") else None,
        isolate=message.isolate,
        circuits=enum_from_proto(model.Circuits, message.circuits, model.Circuits.AUTO),
        hold_us=duration_from_proto(message.hold) if has("hold") else None,
        lease_us=duration_from_proto(message.lease) if has("lease") else None,
        preempt=message.preempt,
        preemption_notice_us=duration_from_proto(message.preemption_notice)
        if has("preemption_notice")
        else None,
        sample_every=message.sample_every if has("sample_every") else None,
        limit=message.limit_bps if has("limit_bps") else model.BOOKED if message.limit_to_booked else None,
    )


def demand_to_proto(demand: model.Demand) -> pb.Demand:
    message = _kind_to_proto(demand)
    if demand.percent == model.MAX:
        message.max = True
    elif demand.percent is not None:
        message.percent = demand.percent
    return message


def demand_from_proto(message: pb.Demand) -> model.Demand:
    demand = _kind_from_proto(message)
    if message.max:
        return replace(demand, percent=model.MAX)
    return replace(demand, percent=message.percent) if message.HasField("percent") else demand


def _kind_to_proto(demand: model.Demand) -> pb.Demand:
    match, bps = _match_to_proto(demand.match), demand.bandwidth_bps
    if isinstance(demand, model.Hose):
        return pb.Demand(match=match, hose=pb.Hose(a=demand.a, b=demand.b, bandwidth_bps=bps))
    if isinstance(demand, model.Transfer):
        transfer = pb.Transfer(source=demand.source, destination=demand.destination, bandwidth_bps=bps)
        return pb.Demand(match=match, transfer=transfer)
    if isinstance(demand, model.Among):
        return pb.Demand(match=match, among=pb.Among(hosts=demand.hosts, bandwidth_bps=bps))
    if isinstance(demand, model.Collective):
        collective = pb.Collective(
            pattern=enum_to_proto(demand.pattern),
            hosts=demand.hosts,
            bandwidth_bps=bps,
            scale_up_domain=_domain_to_proto(demand.scale_up_domain),
        )
        return pb.Demand(match=match, collective=collective)
    if isinstance(demand, model.Pairs):
        pairs = (pb.Pair(source=source, destination=destination) for source, destination in demand.pairs)
        return pb.Demand(match=match, pairs=pb.Pairs(pairs=pairs, bandwidth_bps=bps))
    if isinstance(demand, model.Job):
        job = pb.Job(
            hosts=demand.hosts,
            dimensions=(
                pb.Dimension(parallelism=enum_to_proto(parallelism), degree=degree, bandwidth_bps=rate)
                for parallelism, degree, rate in demand.dimensions
            ),
            gpus_per_host=demand.gpus_per_host,
            scale_up_domain=_domain_to_proto(demand.scale_up_domain),
            framework=enum_to_proto(demand.framework),
            budget_bps=demand.budget_bps,
        )
        return pb.Demand(match=match, job=job)
    inference = pb.Inference(
        prefill=demand.prefill,
        decode=demand.decode,
        bandwidth_bps=bps,
        tools=demand.tools,
        tools_bandwidth_bps=demand.tools_bandwidth_bps,
    )
    return pb.Demand(match=match, inference=inference)


def _kind_from_proto(message: pb.Demand) -> model.Demand:
    match = _match_from_proto(message.match) if message.HasField("match") else model.ANY_TRAFFIC
    match message.WhichOneof("kind"):
        case "hose":
            return model.Hose(message.hose.a, message.hose.b, message.hose.bandwidth_bps, match)
        case "transfer":
            transfer = message.transfer
            return model.Transfer(transfer.source, transfer.destination, transfer.bandwidth_bps, match)
        case "among":
            return model.Among(message.among.hosts, message.among.bandwidth_bps, match)
        case "collective":
            collective = message.collective
            pattern = enum_from_proto(model.Pattern, collective.pattern)
            domain = _domain_from_proto(collective.scale_up_domain)
            return model.Collective(pattern, collective.hosts, collective.bandwidth_bps, match, domain)
        case "pairs":
            pairs = tuple(model.Pair(pair.source, pair.destination) for pair in message.pairs.pairs)
            return model.Pairs(pairs, message.pairs.bandwidth_bps, match)
        case "job":
            job = message.job
            dimensions = tuple(map(_dimension_from_proto, job.dimensions))
            gpus = job.gpus_per_host if job.HasField("gpus_per_host") else None
            domain = _domain_from_proto(job.scale_up_domain)
            framework = enum_from_proto(model.Framework, job.framework) if job.framework else None
            return model.Job(job.hosts, dimensions, gpus, match, domain, framework, job.budget_bps)
        case "inference":
            pools = message.inference
            return model.Inference(
                pools.prefill,
                pools.decode,
                pools.bandwidth_bps,
                pools.tools,
                pools.tools_bandwidth_bps,
                match,
            )
    raise InputError("needs one of hose, transfer, among, collective, pairs, job and inference")


def _limit_to_proto(limit: int | str | None) -> dict[str, Any]:
    if limit is None:
        return {}
    return {"limit_to_booked": True} if limit == model.BOOKED else {"limit_bps": limit}


def _from_nanoseconds(nanoseconds: int) -> Duration:
    duration = Duration()
    duration.FromNanoseconds(nanoseconds)
    return duration


def _nanoseconds(duration: Duration) -> int:
    return duration.seconds * 10**9 + duration.nanos


def _match_to_proto(match: model.Match) -> pb.Match | None:
    if match == model.ANY_TRAFFIC:
        return None
    source, destination = (
        None if ports is None else pb.PortRange(first=ports.first, last=ports.last)
        for ports in (match.source_ports, match.destination_ports)
    )
    return pb.Match(protocol=match.protocol, source_ports=source, destination_ports=destination)


def _match_from_proto(message: pb.Match) -> model.Match:
    source, destination, has = message.source_ports, message.destination_ports, message.HasField
    return model.Match(
        message.protocol if has("protocol") else None,
        model.PortRange(source.first, source.last) if has("source_ports") else None,
        model.PortRange(destination.first, destination.last) if has("destination_ports") else None,
    )


def _domain_to_proto(domain: model.ScaleUpDomain) -> pb.ScaleUpDomain | None:
    if domain is None:
        return None
    return pb.ScaleUpDomain(gpus=domain) if isinstance(domain, int) else pb.ScaleUpDomain(label=domain)


def _domain_from_proto(message: pb.ScaleUpDomain) -> model.ScaleUpDomain:
    return message.gpus if message.HasField("gpus") else message.label or None


def _dimension_from_proto(message: pb.Dimension) -> model.Dimension:
    bps = message.bandwidth_bps
    if message.HasField("volume"):
        bps = rate_for_deadline(message.volume.size_bytes, duration_from_proto(message.volume.deadline))
    degree = message.degree if message.HasField("degree") else None
    return model.Dimension(enum_from_proto(model.Parallelism, message.parallelism), degree, bps)
