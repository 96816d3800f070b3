"""iperf3 for a test's lab."""

from mininet_labs import traffic
from mininet_labs.lab import Lab
from mininet_labs.traffic import Traffic

__all__ = ["Traffic", "measure"]


def measure(lab, seconds=6, warm_up=2, meanwhile=lambda: None, first="", **parties):
    """Runs each party's list of Traffic, all at once, and returns the rate that reached its receivers."""
    deliveries = traffic.measure(Lab(lab.home), parties, seconds, warm_up, meanwhile, first)
    return {party: delivery.bps for party, delivery in deliveries.items()}
