import json
from ipaddress import ip_network

import pytest

pytest.importorskip("lightkube", reason="needs the kubernetes extra")

from lightkube.resources import core_v1

from intents.kubernetes.addresses import STATUS_ANNOTATION, nic_networks
from intents.kubernetes.pods import place, summarise_pod
from intents.kubernetes.status import address_finding

NETWORKS = {
    "gpu01": {ip_network("10.0.1.2"): "", ip_network("10.9.0.0/24"): ""},
    "gpu02": {ip_network("10.0.1.3"): ""},
}
CLUSTER = {"name": "calico", "interface": "eth0", "ips": ["10.244.0.5"], "default": True}
ASKS = {"k8s.v1.cni.cncf.io/networks": "net/roce"}


def attached(*addresses, name="net/roce", **keys):
    return {
        STATUS_ANNOTATION: json.dumps(
            [CLUSTER, {"name": name, "interface": "net1", "ips": addresses, **keys}]
        )
    }


def finding(annotations=None, own=(), ignored=(), networks=NETWORKS, **spec):
    pod = {
        "metadata": {"name": "w-0", "annotations": annotations or {}},
        "spec": {"containers": [], "nodeName": "gpu01", **spec},
        "status": {"podIPs": [{"ip": each} for each in own]},
    }
    pods = {"w-0": summarise_pod(core_v1.Pod.from_dict(pod))}
    placement = place({"w": {"podSelector": {}, "minPods": 1}}, pods, {"gpu01": "gpu01"})
    return address_finding(placement, networks, ignored)


@pytest.mark.parametrize(
    "pod",
    [
        {"hostNetwork": True, "own": ["192.168.0.1"], "annotations": ASKS},
        {"annotations": attached("10.0.1.2"), "own": ["10.244.0.5"]},
        {"annotations": attached("10.9.0.77/24", "fd00::1")},
        {"annotations": attached("fe80::1")},
        {
            "annotations": {
                STATUS_ANNOTATION: attached("10.0.1.2")[STATUS_ANNOTATION].replace("true", "false")
            }
        },
        {"own": ["10.9.0.3"]},
        {"own": ["10.244.0.5"], "ignored": {"default"}},
        {"annotations": attached("192.0.2.7"), "own": ["10.9.0.3"], "ignored": {"net/roce"}},
        {},
    ],
)
def test_pods_whose_packets_pass(pod):
    assert finding(**pod) is None


@pytest.mark.parametrize(
    ("pod", "cause"),
    [
        ({"annotations": attached("192.0.2.7")}, "192.0.2.7 on the network net/roce"),
        ({"annotations": attached("10.0.1.2", "192.0.2.7")}, "192.0.2.7 on the network net/roce"),
        ({"annotations": attached("10.0.1.3")}, "10.0.1.3 on the network net/roce"),
        ({"annotations": attached("fd00::1")}, "fd00::1 on the network net/roce"),
        ({"own": ["10.244.0.5"]}, "10.244.0.5 on the network default"),
        ({"annotations": ASKS, "own": ["10.244.0.5"]}, "10.244.0.5 on the network default"),
        ({"annotations": attached("10.0.1.2"), "ignored": {"net/roce"}}, "10.244.0.5 on the network default"),
    ],
)
def test_pods_whose_packets_are_dropped(pod, cause):
    ready, reason, message, problem = finding(**pod)
    assert (ready, reason, problem) == (False, "ForeignAddress", True)
    assert f"w-0 has {cause}, but Weft knows gpu01 by 10.0.1.2, 10.9.0.0/24." in message


@pytest.mark.parametrize("text", ["", "{", "5", "[5]", "[{}]", '[{"name": "a", "ips": ["x"]}]', "[" * 5000])
def test_a_pod_whose_networks_are_not_known_is_waited_for(text):
    assert finding(ASKS | {STATUS_ANNOTATION: text})[:2] == (False, "WaitingForAddresses")


def test_a_pod_range_in_the_topology_lets_its_own_nodes_pods_pass(start_weft):
    link = {"a": "gpu0[1-2]", "b": "leaf1", "speed": "400G", "further_addresses": "192.0.2.0/25"}
    weft = start_weft({"hosts": "gpu0[1-2]", "switches": "leaf1", "links": [link]})
    weft.book("ring 100Gbps on gpu0[1-2] for 1h")
    networks = nic_networks(weft.client.ranks.of("job"), {"gpu01": "gpu01"})
    assert finding(attached("192.0.2.7"), networks=networks) is None
    assert finding(attached("192.0.2.200"), networks=networks).reason == "ForeignAddress"


def test_a_pod_with_a_mac_of_its_own_needs_it_in_the_topology(start_weft):
    nic, function = "02:bb:00:00:00:01", "02:aa:00:00:00:01"
    further = ["192.0.2.0/25", {"address": "192.0.2.9", "mac": function}]
    links = [
        {"a": "gpu01", "b": "leaf1", "speed": "400G", "mac": nic, "further_addresses": further},
        {"a": "gpu02", "b": "leaf1", "speed": "400G"},
    ]
    weft = start_weft({"hosts": "gpu0[1-2]", "switches": "leaf1", "links": links})
    weft.book("ring 100Gbps on gpu0[1-2] for 1h")
    networks = nic_networks(weft.client.ranks.of("job"), {"gpu01": "gpu01"})
    for address, mac in (
        ("192.0.2.9", function.upper()),
        ("192.0.2.7", nic),
        ("192.0.2.7", "00:" * 19 + "01"),
    ):
        assert finding(attached(address, mac=mac), networks=networks) is None
    for address, mac, known in (("192.0.2.7", function, nic), ("192.0.2.9", nic, function)):
        ready, reason, message, _ = finding(attached(address, mac=mac), networks=networks)
        assert (ready, reason) == (False, "ForeignAddress")
        assert f"{address} at the MAC {mac}" in message and f"sends its packets to {known}." in message
    routed = {STATUS_ANNOTATION: json.dumps([CLUSTER | {"ips": ["192.0.2.7"], "mac": function}])}
    assert finding(routed, networks=networks) is None
