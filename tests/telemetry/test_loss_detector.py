"""The loss detector under the noise of real switches, which the twin does not have."""

import numpy as np
import pytest

from controller.model.counters import CounterSample, PortCount
from controller.telemetry.detectors.loss import LossDetector
from controller.telemetry.wiring import LinkLookup
from tests.support.controller import fabric_of

LINKS = 32
TOPOLOGY = f"""
hosts: {{h1: {{}}}}
switches: {{leaf: {{}}, spine: {{}}}}
links:
  - {{a: leaf, b: spine, speed: 1Gbps, count: {LINKS}}}
  - {{a: h1, b: leaf, speed: 1Gbps}}
"""
TICK_US = 10_000
PERIODS = 600


def named(loss, seed):
    """Each link has bursts of its own length. The far end is read up to 100 ms late, over up to 80 ms."""
    fabric, luck = fabric_of(TOPOLOGY), np.random.default_rng(seed)
    leaf, spine = fabric.node_by_name["leaf"], fabric.node_by_name["spine"]
    links = [link for link in fabric.links_from(leaf).tolist() if fabric.link_target[link] == spine]
    ticks = np.arange(50 * PERIODS + 100)
    cycle = luck.uniform(5, 2000, (LINKS, 1))
    rate = 40 * (ticks / cycle % 1 < luck.uniform(0.2, 1, (LINKS, 1))) * np.linspace(0.3, 1, len(ticks))
    sent = luck.poisson(rate)
    totals = sent.cumsum(axis=1), luck.binomial(sent, 1 - np.reshape(loss, (-1, 1))).cumsum(axis=1)

    detector, found = LossDetector(LinkLookup(fabric)), set()
    for period in range(1, PERIODS):
        start = 50 * period + luck.integers(-5, 6)
        for end, switch in enumerate((leaf, spine)):
            began, took = start + end * luck.integers(11), luck.integers(1, 9)
            counts = totals[end][:, began + luck.integers(took + 1)].tolist()
            ports = {
                int(fabric.link_port[link ^ end]): PortCount(0, count) if end else PortCount(count, 0)
                for link, count in zip(links, counts, strict=True)
            }
            sample = CounterSample(senders={}, receivers={}, tallies={}, queues={}, ports=ports)
            detector.sampled(switch, int((began + took / 2) * TICK_US), int(took * TICK_US), sample)
        found |= {links.index(finding.link) for finding in detector.close()[0]}
    return found


@pytest.mark.parametrize("seed", range(3))
def test_only_the_links_that_lose_are_named_however_bursty_and_skewed(seed):
    lossy = {3, 17, 30}
    assert named([0.01 * (link in lossy) for link in range(LINKS)], seed) == lossy
