"""What a tenant's part of its quota costs to keep."""

import pickle
from dataclasses import replace

from controller.model.resolve import make_request
from controller.model.time import Window
from controller.planning.admission.planner import Planner
from controller.planning.admission.usage import TenantUsage
from controller.topology import shapes
from controller.topology.document import fabric_from_document
from intents.model import Hose, Intent
from tests.support.fabrics import GBPS, HOUR_US


def test_a_tenants_calendars_do_not_grow_with_bookings_that_have_ended():
    fabric = fabric_from_document(shapes.leaf_spine(2, 32, 2))
    request = make_request(1, Intent(demands=(Hose("gpu[1-2]", "gpu[3-4]", GBPS),), duration_us=HOUR_US), 0)
    grant, usage = Planner(fabric).decide(request, 0), TenantUsage(fabric)
    request = replace(request, counted_bps=GBPS)
    for _ in range(2000):
        usage.book(request, grant)
        usage.release(1)
    assert len(pickle.dumps(usage)) < 1 << 19
    usage.book(request, grant)
    assert usage.peak_entries(grant.switches, Window(0, HOUR_US)).tolist() == grant.switch_space.tolist()
