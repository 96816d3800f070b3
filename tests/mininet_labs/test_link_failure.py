"""A protected intent through cuts on real switches. Run with `-s` to see the figures."""

import pytest

from benchmarks.link_failure import TOPOLOGY, cuts
from mininet_labs.requirements import SWITCH_KINDS
from tests.support.lab import running_lab

pytestmark = pytest.mark.lab

LONGEST_GAP_MS = {"ovs": 100, "bmv2": 500}


@pytest.fixture(scope="module", params=SWITCH_KINDS)
def lab(request, tmp_path_factory):
    (topology := tmp_path_factory.mktemp("topology") / "fabric.yaml").write_text(TOPOLOGY)
    with running_lab(tmp_path_factory.mktemp("home"), topology, request.param) as lab:
        yield lab


@pytest.mark.parametrize("with_controller", [True, False], ids=["repaired", "switches alone"])
def test_traffic_resumes_quickly_and_at_its_rate_whichever_link_is_cut(lab, with_controller):
    found = list(cuts(lab.home, with_controller=with_controller))
    print(lab.switch, found)
    assert len(found) == 2
    assert all(cut.gap_ms <= LONGEST_GAP_MS[lab.switch] and cut.share >= 0.95 for cut in found), found
