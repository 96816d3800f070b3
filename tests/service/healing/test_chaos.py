"""`python -m benchmarks chaos` runs the same for longer, and with other seeds."""

import pytest

from tests.support.chaos import FABRICS, Chaos


@pytest.mark.parametrize(("shape", "steps"), [("leaf-spine", 500), ("five-stage", 250), ("torus", 250)])
def test_no_link_is_oversold_no_packet_loops_no_rule_leaks_and_active_means_delivered(
    start_weft, shape, steps
):
    seen = Chaos(start_weft(FABRICS[shape]()), seed=0).run(steps)
    print(dict(seen))
    assert min(seen["deliveries"], seen["checks of DEGRADED"], seen["checks of every rule"]) > steps / 10
