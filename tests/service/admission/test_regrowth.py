"""An elastic intent grows whenever room comes free, whatever had taken it."""

import pytest

from tests.support.healing import GBPS, cut, mend, rest

ELASTIC = "1.6 Tbps between A and B for 2h, at least 100Gbps"


def held_gbps(weft):
    rest(weft)
    return weft.client.get("job").held_bps[0] / GBPS


@pytest.mark.parametrize("ending", ["undrain", "its window ends"])
def test_an_intent_that_was_booked_during_a_drain_grows_after_it(weft, ending):
    assert weft.client.healing.drain("spine1", end_us=weft.clock() + 600 * 10**6).accepted
    weft.book(ELASTIC)
    assert held_gbps(weft) == 1200
    if ending == "undrain":
        weft.client.healing.undrain("spine1")
    else:
        weft.clock.advance("11m")
    assert held_gbps(weft) == 1600


def test_an_intent_that_was_booked_while_a_link_was_down_grows_once_it_is_mended(weft):
    cut(weft, "leaf1 spine1")
    weft.book(ELASTIC)
    assert held_gbps(weft) == 1200
    mend(weft, "leaf1 spine1")
    assert held_gbps(weft) == 1600
