"""The converter for `weft.v1`, with the few fields whose shape differs between Python and the wire."""

from __future__ import annotations

from typing import Any, get_args

from intents import model
from intents.errors import InputError
from intents.proto.weft.v1 import intent_pb2 as pb
from intents.rates import rate_for_deadline
from intents.wire.batches import within_batch
from intents.wire.converter import Converter, Irregular

# The choices of a Demand's `kind` are named after the classes, and so are their messages.
_DEMANDS = {kind.__name__.lower(): kind for kind in get_args(model.Demand)}
_CHOICES = {kind: (choice, getattr(pb, kind.__name__)) for choice, kind in _DEMANDS.items()}
_MATCH = model.Match | None


def _read_demands(intent: pb.Intent) -> tuple[model.Demand, ...]:
    demands = []
    for index, demand in enumerate(intent.demands):
        with within_batch(index, "demands"):
            if (choice := demand.WhichOneof("kind")) is None:
                raise InputError("needs one of hose, transfer, among, collective, pairs, job and inference")
            match = read_field(demand, "match", _MATCH) or model.ANY_TRAFFIC
            kind, percent = _DEMANDS[choice], read_field(demand, "percent")
            demands.append(from_message(kind, getattr(demand, choice), match=match, percent=percent))
    return tuple(demands)


def _demand(demand: model.Demand) -> dict[str, Any]:
    """`match` and `percent` are common to all kinds, so the message keeps them outside the oneof."""
    choice, kind = _CHOICES[type(demand)]
    match = None if demand.match == model.ANY_TRAFFIC else demand.match
    common = _CONVERTER.to_fields(pb.Demand, match=match, percent=demand.percent)
    return common | {choice: _CONVERTER.to_fields(kind, demand, match=None, percent=None)}


def _number_or_flag(number: str, flag: str, flagged: object) -> Irregular:
    """A oneof of a number and a flag, which Python keeps as one field with a special value."""
    return Irregular(
        lambda message: (
            getattr(message, number)
            if message.HasField(number)
            else flagged
            if getattr(message, flag)
            else None
        ),
        lambda value: (flag, True) if value == flagged else (number, value),
    )


def _read_domain(demand: pb.Collective | pb.Job) -> model.ScaleUpDomain:
    domain = demand.scale_up_domain
    return domain.gpus if domain.HasField("gpus") else domain.label or None


def _write_domain(domain: int | str) -> tuple[str, Any]:
    return "scale_up_domain", {"gpus" if isinstance(domain, int) else "label": domain}


def _read_rate(dimension: pb.Dimension) -> int:
    if dimension.HasField("volume"):
        return rate_for_deadline(
            dimension.volume.size_bytes, read_field(dimension.volume, "deadline_us", int)
        )
    return dimension.bandwidth_bps


_LIMIT = _number_or_flag("limit_bps", "limit_to_booked", model.BOOKED)
_PERCENT = _number_or_flag("percent", "max", model.MAX)
_CONVERTER: Converter = Converter(
    {
        "Intent.demands": Irregular(_read_demands, lambda demands: ("demands", list(map(_demand, demands)))),
        "Intent.limit": _LIMIT,
        "AmendIntentRequest.limit": _LIMIT,
        "Demand.percent": _PERCENT,
        "AmendIntentRequest.percent": _PERCENT,
        "Collective.scale_up_domain": Irregular(_read_domain, _write_domain),
        "Job.scale_up_domain": Irregular(_read_domain, _write_domain),
        "Dimension.bandwidth_bps": Irregular(_read_rate),
    }
)
to_message = _CONVERTER.to_message
from_message = _CONVERTER.from_message
read_field = _CONVERTER.read_field
