import json
import zlib
from dataclasses import replace

import numpy as np
import pytest

from controller.model import codec
from controller.model.grant import Grant, Routes
from controller.model.resolve import make_request
from controller.planning.admission.planner import Planner
from controller.topology import shapes
from controller.topology.document import fabric_from_document
from intents.model import Hose, Intent, Match, PortRange


def test_a_large_array_that_a_grant_shares_with_its_reserve_is_stored_once():
    fabric = fabric_from_document(shapes.rail_optimised(rails=8, spines=16))
    hose = Hose("gpu1", "gpu8", 10**9, Match(6, None, PortRange(1, 9), 26))
    reserve = Planner(fabric).decide(make_request(1, Intent(demands=(hose,), duration_us=1), 0), 0)
    blob = codec.encode(replace(reserve, reserve=reserve, roomy=True))

    raw = zlib.decompress(blob[1:])
    header = json.loads(raw[4 : 4 + int.from_bytes(raw[:4])])
    assert header["routes"] == header["reserve"]["routes"]
    grant = codec.decode(Grant, blob)
    assert codec.encode(grant) == blob
    for each in (grant, grant.reserve):
        assert np.array_equal(each.routes.link, reserve.routes.link) and each.lanes[0].match == hose.match
        assert (each.window, each.held_bps, each.assurance) == (reserve.window, (10**9,), reserve.assurance)
    assert grant.roomy is True and grant.reserve.reserve is None


@pytest.mark.parametrize("bits", [7, 15, 31, 62])
def test_narrowed_integers_come_back_whole(bits):
    for edge in (-(1 << bits) - 1, -(1 << bits), (1 << bits) - 1, 1 << bits):
        values = np.append(np.arange(300) % 100, edge)
        routes = Routes(label=values, leaf=values[::-1], link=values[:9], weight=values * 0)
        blob = codec.encode(routes, narrow=True)
        assert len(zlib.decompress(blob[1:])) < len(zlib.decompress(codec.encode(routes)[1:]))
        assert codec.encode(codec.decode(Routes, blob)) == codec.encode(routes)
