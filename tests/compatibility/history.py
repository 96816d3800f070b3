"""What each stored database has been through. Add to it, but change nothing that older ones rest on."""

from collections.abc import Callable
from typing import NamedTuple
from unittest import mock

from google.protobuf import json_format

from intents import Collective, Intent, Pattern, State
from intents.access import Quota
from intents.client.fabric import Packet
from intents.client.twin import Flow
from intents.proto.weft.v1 import access_service_pb2 as access
from intents.proto.weft.v1 import telemetry_service_pb2 as telemetry
from intents.proto.weft.v1.access_service_pb2_grpc import AccessServiceStub
from intents.proto.weft.v1.healing_service_pb2 import GetHealthRequest
from intents.proto.weft.v1.healing_service_pb2_grpc import HealingServiceStub
from intents.proto.weft.v1.intent_service_pb2 import ListIntentsRequest
from intents.proto.weft.v1.intent_service_pb2_grpc import IntentServiceStub
from intents.proto.weft.v1.telemetry_service_pb2_grpc import TelemetryServiceStub
from tests.support.controller import LEAF_SPINE, START_US, Weft, eventually, intent
from tests.support.fabrics import build
from tests.support.healing import cut, rest
from tests.support.optics import Optical, mesh
from tests.support.telemetry import QUICK, elapse, flow, link, offer

HOUR_US = 3600 * 10**6
SECRET = "weft_example"
REPEATED = intent("400 Gbps between gpu[01-02] and gpu[09-10] for 24h", "訓練")
TRAFFIC = [Flow(Packet("gpu01", "gpu09"), 200 * 10**9)]


def _bookings(weft):
    client = weft.client
    client.access.create_token("ana", "tenant", tenant="lab", lifetime_us=1000 * HOUR_US)
    client.access.set_quota(Quota(tenant="lab", max_bandwidth_bps=10**14, max_priority=5))
    weft.book("100 Gbps between A and B for 1 min", "expired")
    weft.clock.advance("1 min")
    client.wait("expired", [State.EXPIRED])
    client.cancel(weft.book(name="cancelled").name)
    client.wait(client.create(REPEATED, request_id="first").name)
    ring = Collective(Pattern.RING, "gpu[03-04,11-12]", 100 * 10**9)
    client.create(Intent(name="ring", demands=(ring,), until_cancelled=True, priority=3), tenant="lab")
    client.amend("ring", bandwidth_bps=200 * 10**9, tenant="lab")
    client.wait("ring", tenant="lab")
    weft.book("100 Gbps between gpu05 and gpu13 for 24h", "protected", protect=True)
    weft.book("100 Gbps between gpu06 and gpu14 for 24h", "held", hold_us=HOUR_US)
    weft.book("200 Gbps between gpu07 and gpu15 for 1h", "later", start_us=START_US + 2 * HOUR_US)


def _troubles(weft):
    client = weft.client
    with mock.patch("secrets.token_urlsafe", return_value=SECRET.removeprefix("weft_")):
        client.access.create_token("ana", "tenant", tenant="lab", lifetime_us=1000 * HOUR_US)
    client.access.set_quota(
        Quota(tenant="lab", max_bandwidth_bps=10**14, max_duration_us=HOUR_US, max_priority=5)
    )
    client.telemetry.update_settings(retention_s=10**6, drain_budget=3)
    weft.book("100 Gbps between gpu01 and gpu09 for 24h", "job", lease_us=HOUR_US)
    client.leases.renew("job")
    weft.book("1 Gbps between gpu03 and gpu04 for 24h", "apart", isolate=True)
    weft.book("400 Gbps between gpu05 and gpu06 for 24h, notice 1h", "victim")
    weft.book("400 Gbps between gpu05 and gpu06 for 1h, over tcp, priority 9, preempting", "urgent")
    weft.book("100 Gbps between gpu15 and gpu16 for 24h", "stranded")
    client.healing.drain("spine4", start_us=START_US + 5 * HOUR_US, duration_us=HOUR_US, reason="firmware")
    offer(weft, [flow(weft, "gpu01", "gpu09", 100, elastic=False)])
    spine = next(hop.next_switch for hop in client.fabric.explain("job").paths if hop.switch == "leaf1")
    weft.call(lambda _: weft.twin.set_loss(link(weft, "leaf1", spine), 0.01))
    elapse(weft, 7.5)
    eventually(client.telemetry.alerts, "an alert")
    cut(weft, "gpu16:1")


def _circuits(weft):
    rig = Optical(weft)
    weft.client.optical.optimise(apply=True, spare_ports=1)
    rig.until(lambda: not weft.client.optical.get().mesh_stages_left)
    rig.run("800 Gbps between A and B for 24h")


def _weights(weft):
    offer(weft, [flow(weft, "h1", "h2", 0.4, source_port=port) for port in range(1000, 1400)])
    eventually(lambda: elapse(weft, 1) or any(e.kind == "REWEIGHTED" for e in _events(weft)), "weights")


def _events(weft):
    return weft.controller.store.events(limit=1000)


class History(NamedTuple):
    live_through: Callable
    topology: object
    settings: dict


_TRIANGLE = [("s1", "s2", 100), ("s1", "s3", 100), ("s2", "s3", 100)]
_TRIANGLE += [(f"h{n}", f"s{n}", 400) for n in (1, 2, 3)]
# By what follows the schema version in a file's name.
HISTORIES = {
    "": History(_bookings, LEAF_SPINE, {}),
    "-troubles": History(_troubles, LEAF_SPINE, QUICK),
    "-circuits": History(_circuits, mesh(3, fibres=3), {}),
    "-weights": History(_weights, build(_TRIANGLE), QUICK | {"te_interval_s": 1}),
}


def relive(name, folder):
    """Leaves the database in `folder`, and returns what a controller that opens it must still answer."""
    history = HISTORIES[name]
    with Weft(folder, history.topology, **history.settings) as weft:
        history.live_through(weft)
        rest(weft)
        return {"now_us": weft.clock()} | answers(weft)


def answers(weft):
    def ask(stub, method, request, field=None):
        reply = json_format.MessageToDict(getattr(weft.client.connection.stub(stub), method)(request))
        return reply.get(field, []) if field else reply

    return {
        "bookings": ask(IntentServiceStub, "ListIntents", ListIntentsRequest(), "bookings"),
        "tokens": ask(AccessServiceStub, "ListTokens", access.ListTokensRequest()),
        "quotas": ask(AccessServiceStub, "ListQuotas", access.ListQuotasRequest()),
        "audit": ask(AccessServiceStub, "ListAuditEntries", access.ListAuditEntriesRequest()),
        "drains": ask(HealingServiceStub, "GetHealth", GetHealthRequest(), "drains"),
        "alerts": ask(TelemetryServiceStub, "ListAlerts", telemetry.ListAlertsRequest()),
        "settings": ask(
            TelemetryServiceStub, "GetTelemetrySettings", telemetry.GetTelemetrySettingsRequest()
        ),
    }
