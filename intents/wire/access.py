"""Quotas to and from their messages."""

from __future__ import annotations

from intents.access import Quota
from intents.proto.weft.v1 import access_service_pb2 as pb
from intents.wire.answers import message
from intents.wire.intent import duration_from_proto, duration_to_proto


def quota_to_proto(quota: Quota) -> pb.Quota:
    return message(
        pb.Quota,
        tenant=quota.tenant,
        max_bandwidth_bps=quota.max_bandwidth_bps,
        max_duration=duration_to_proto(quota.max_duration_us),
        max_priority=quota.max_priority,
    )


def quota_from_proto(quota: pb.Quota) -> Quota:
    has = quota.HasField
    return Quota(
        tenant=quota.tenant,
        max_bandwidth_bps=quota.max_bandwidth_bps if has("max_bandwidth_bps") else None,
        max_duration_us=duration_from_proto(quota.max_duration) if has("max_duration") else None,
        max_priority=quota.max_priority if has("max_priority") else None,
    )
