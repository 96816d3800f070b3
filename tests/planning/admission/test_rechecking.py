import numpy as np
import pytest

from intents.model import Assurance, Hose
from tests.support.desk import Desk, two_leaves
from tests.support.fabrics import GBPS

A, B, C, D = "h[1-4]", "h[9-12]", "h[5-8]", "h[13-16]"


def race(desk, first, second):
    """Both are planned on the same books. Says whether the second still fits once the first is booked."""
    plans = [(request, desk.planner.decide(request, 0)) for request in (first, second)]
    for request, grant in plans:
        desk.planner.book(request, grant)
    masks = np.zeros(len(desk.fabric.link_source), bool), np.zeros(len(desk.fabric.names), bool)
    for mask, marked in zip(masks, plans[0][1].footprint(), strict=True):
        mask[marked] = True
    return desk.planner.still_fits(second.number, *masks, 0)


@pytest.mark.parametrize(
    ("demand", "fields", "fits"),
    [
        (Hose(C, D, 400 * GBPS), {}, True),
        (Hose(C, D, 401 * GBPS), {}, False),
        (Hose(A, B, GBPS), {}, False),
        (Hose(A, D, GBPS), {}, True),
        (Hose(A, D, GBPS), {"isolate": True}, False),
        (Hose(C, D, GBPS), {"isolate": True}, True),
    ],
)
def test_a_plan_from_older_books_fits_only_beside_what_was_booked_since(demand, fields, fits):
    desk = Desk(two_leaves(spines=2))
    first = desk.request(Hose(A, B, 400 * GBPS), number=1, assurance=Assurance.SPRAYED)
    assert race(desk, first, desk.request(demand, number=2, assurance=Assurance.SPRAYED, **fields)) is fits
