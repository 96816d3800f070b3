from collections import Counter

import pytest

from intents.model import Hose
from tests.support.desk import Desk
from tests.support.fabrics import GBPS, build


def test_a_hose_is_offered_only_what_each_plane_can_both_send_and_receive():
    nics = [("h1", "a", 400), ("h1", "b", 100), ("h2", "a", 100), ("h2", "b", 400)]
    desk = Desk(build(nics))
    assert desk.refusal(Hose("h1", "h2", 500 * GBPS)).max_bandwidth_bps == 200 * GBPS
    sent, received = Counter(), Counter()
    for lane in desk.book(Hose("h1", "h2", 200 * GBPS)).lanes:
        sent[int(desk.fabric.nic_leaf[lane.sender_nic[0]])] += int(lane.sender_bps.sum())
        received[int(desk.fabric.nic_leaf[lane.receiver_nic[0]])] += int(lane.receiver_bps.sum())
    assert sent == received and list(sent.values()) == pytest.approx([200 * GBPS] * 2)
