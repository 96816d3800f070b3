import pytest

from tests.support.controller import eventually
from tests.support.fabrics import build
from tests.support.healing import rest
from tests.support.telemetry import GBPS, QUICK, elapse, flow, offer

TRIANGLE = [(f"h{n}", f"s{n}", 400) for n in (1, 2, 3)] + [
    ("s1", "s2", 100),
    ("s1", "s3", 100),
    ("s2", "s3", 100),
]


@pytest.fixture
def weft(start_weft):
    return start_weft(build(TRIANGLE), te_interval_s=1, **QUICK)


def flows(weft, gbps):
    return [flow(weft, "h1", "h2", gbps / 400, source_port=port) for port in range(1000, 1400)]


def run(weft, gbps, rounds=1):
    """Offers this much for some intervals, and returns once each has been acted on."""
    offer(weft, flows(weft, gbps) if gbps else [])
    for _ in range(rounds):
        before = weft.call(lambda controller: controller.traffic_engineering.rounds)
        elapse(weft, 1)
        eventually(lambda: weft.call(lambda controller: controller.traffic_engineering.rounds) > before)  # noqa: B023
    weft.settle()


def carries_gbps(weft, gbps):
    return weft.call(lambda _: sum(weft.twin.carry(flows(weft, gbps)).delivered_bps)) / GBPS


def test_a_hot_link_is_relieved_and_the_weights_survive_a_restart(weft):
    ecmp = weft.rules()
    assert carries_gbps(weft, 160) == pytest.approx(100)
    run(weft, 160, rounds=3)
    assert carries_gbps(weft, 160) == pytest.approx(160)

    weighted = weft.rules()
    run(weft, 150, rounds=2)
    weft.restart()
    weft.settle()
    assert weft.rules() == weighted
    run(weft, 10, rounds=3)
    assert weft.rules() == ecmp


def test_routes_move_before_a_periodic_burst(weft):
    for cycle in range(3):
        run(weft, 160)
        run(weft, 0)
        assert cycle < 2 or carries_gbps(weft, 160) == pytest.approx(100)
        run(weft, 0)
    assert carries_gbps(weft, 160) == pytest.approx(160)


def test_stale_telemetry_brings_ecmp_back(weft):
    run(weft, 160, rounds=3)
    weft.call(lambda _: weft.twin.set_reachable(weft.node("s3"), False))
    run(weft, 160, rounds=2)
    assert carries_gbps(weft, 160) == pytest.approx(100)


def test_no_weights_count_on_a_switch_that_cannot_be_written(start_weft):
    links = [link for link in TRIANGLE if link[0] != "h3"]
    weft = start_weft(build(links), te_interval_s=1, **QUICK)
    weft.settle()
    weft.call(lambda _: weft.twin.set_reachable(weft.node("s3"), False))
    rest(weft)
    run(weft, 160, rounds=3)
    assert carries_gbps(weft, 160) == pytest.approx(100)
    weft.call(lambda _: weft.twin.set_reachable(weft.node("s3"), True))
    rest(weft)
    run(weft, 160, rounds=3)
    assert carries_gbps(weft, 160) == pytest.approx(160)
