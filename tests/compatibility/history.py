"""What each stored database has been through. Add to it, but change nothing that older ones rest on."""

from intents import Collective, Intent, Pattern, State
from intents.access import Quota
from intents.client.fabric import Packet
from intents.client.twin import Flow
from tests.support.controller import START_US, intent

HOUR_US = 3600 * 10**6
REPEATED = intent("400 Gbps between gpu[01-02] and gpu[09-10] for 24h", "訓練")
TRAFFIC = [Flow(Packet("gpu01", "gpu09"), 200 * 10**9)]


def live_through(weft):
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
