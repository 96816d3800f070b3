"""Traffic between pods counts as their NICs', on leaves that have several prefixes."""

from ipaddress import IPv4Address

from pytest import approx

from tests.support.cli import run
from tests.support.telemetry import GBPS, QUICK, elapse, flow, offer

TOPOLOGY = """
hosts: h[1-4]
switches: [leaf1, leaf2, spine1]
links:
  - {a: h1, b: leaf1, speed: 400G, address: 172.16.0.1/31, further_addresses: 10.244.1.0/24}
  - {a: h2, b: leaf2, speed: 400G, address: 172.16.0.3/31, further_addresses: 10.244.2.0/24}
  - {a: h3, b: leaf1, speed: 400G, address: 172.16.0.5/31}
  - {a: h4, b: leaf2, speed: 400G, address: 172.16.0.7/31}
  - {a: "leaf[1-2]", b: spine1, speed: 400G}
"""
PODS = {
    "source_address": int(IPv4Address("10.244.1.7")),
    "destination_address": int(IPv4Address("10.244.2.9")),
}


def test_the_matrix_and_the_report_cover_pods(start_weft):
    weft = start_weft(TOPOLOGY, **QUICK)
    weft.book("100Gbps between h1 and h2 for 1h")
    offer(weft, [flow(weft, "h1", "h2", 60, **PODS), flow(weft, "h3", "h4", 30)])
    elapse(weft, 2)
    telemetry = weft.client.telemetry
    [cell] = telemetry.matrix().cells
    assert (cell.source, cell.destination, cell.bps) == ("leaf1", "leaf2", approx(90 * GBPS))
    assert max(each.delivered_bps for each in telemetry.report("job").directions) == approx(60 * GBPS)


def test_a_trace_takes_any_of_a_nics_addresses(start_weft):
    weft = start_weft(TOPOLOGY)
    weft.book("100Gbps between h1 and h2 for 1h")
    found = run("trace", "10.244.1.7", "10.244.2.9", "--json", home=weft.home).json
    assert found["delivered"] and found["intent"] == "job"
    assert "10.244.2.0/24" in str(found["hops"][-1]["rules"])
    refused = run("trace", "h1", "10.244.3.9", home=weft.home)
    assert refused.status == 2 and "no NIC has the address 10.244.3.9" in refused.err
