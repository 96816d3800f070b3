"""Everything that the database holds. Each name here is in users' databases, so none may change.

Tables (see `tables`)
    fabrics       the topology                     events     what `watch` streams
    intents       each intent, with its `Detail`s  answers    replies, kept for a repeated request id
    grants        each intent's paths and rates    audit      who changed what
    documents     JSON of each `DocumentKind`      periods    telemetry
    writer, lease which controller leads           commits    what each one touched, for standbys

    usage_accounts    whose each intent was, and how it ended
    usage_spans       what it held, from when to when
    usage_deliveries  what its receivers got
    usage_counts      the leaves' counters, as far as they are in the deliveries
"""

from enum import StrEnum


class DocumentKind(StrEnum):
    """A document is small JSON about the fabric or its users, under a kind and a key."""

    # By name: its digest, role, tenant and expiry.
    TOKEN = "token"
    # By tenant.
    QUOTA = "quota"
    # By tenant: the number in the last name that Weft made up for one of its intents.
    NAMING = "naming"
    # By target and start.
    DRAIN = "drain"
    # "findings": the faulty cables, and the switches that are out of reach.
    HEALTH = "health"
    # By number.
    ALERT = "alert"
    # "settings": sampling, ECN curves, retention and the drain budget.
    TELEMETRY = "telemetry"
    # "weights": those of traffic engineering, and the cabling that they suit.
    BEST_EFFORT = "best-effort"
    # By intent number: the pins that were learned from its traffic.
    PINS = "pins"
    # By pair of fibres: how far the circuit has been made.
    CIRCUIT = "circuit"
    # "rollout": the standing circuits, and the steps of a change to them.
    MESH = "mesh"
    # "deleted": the highest intent number, event sequence and audit sequence that retention has deleted.
    # "clock": the time that it last went by, and its setting then.
    RETENTION = "retention"
    # "planned": present while the bookings are planned for shadow, and not for the topology's steering.
    # "withdrawn": present from `weft withdraw` until it is undone.
    SHADOW = "shadow"
    # "tables": on InfiniBand, the subnet manager's own forwarding tables as they were last read.
    BASELINE = "baseline"
    # "live" and "ended": present from an upgrade until those of its intents are in the record of usage.
    USAGE = "usage"


class Detail(StrEnum):
    """The keys of an intent's `details`."""

    # What keeps it from being ACTIVE.
    CONDITIONS = "conditions"
    # Set once it has started, so that a clock that steps back cannot undo the start.
    STARTED = "started"
    # Of one that repeats: when an occurrence next starts or ends.
    NEXT_TURN_US = "next_turn_us"
    # The last version of its grant that every switch acknowledged, or 0 between occurrences.
    ACKNOWLEDGED = "acknowledged"
    # The state in which it is to end instead of EXPIRED.
    ENDING = "ending"
    # What a booking shows of its grant.
    GRANT = "grant"
    # The grant whose rules stay while those of the next one wait for circuits.
    OUTGOING_GRANT = "outgoing_grant"
    # Set while it has fallen back on its reserve.
    WAS_WIDE = "was_wide"
    # When its lease was last renewed.
    RENEWED_US = "renewed_us"
    # Under notice: who displaces it, where its window was cut, and where it used to end.
    PREEMPTION = "preemption"
    # After an outage: the rate that it is owed, its revision at the time, and the cables that it lost.
    SHORTFALL = "shortfall"
    # While a planner process is to repair it: what has broken its paths, or "" if nothing has.
    AWAITS_REPAIR = "awaits_repair"
    # Set if it was repaired ahead of a higher priority that still waits.
    WENT_AHEAD = "went_ahead"
    # What it counts as against its tenant's quota on rate.
    COUNTED_BPS = "counted_bps"
    # The hosts that `isolate` fences in.
    ISOLATED_HOSTS = "isolated_hosts"
    # The sampling rate that an operator set for it.
    SAMPLE_EVERY = "sample_every"
