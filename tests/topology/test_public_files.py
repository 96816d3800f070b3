"""Real files that other people wrote. The counts are those that come with them."""

from collections import Counter

import numpy as np
import pytest

from controller.topology.document import fabric_from_document
from controller.topology.reading import parse_draft, parse_topology, read_topology
from controller.topology.recable import recable
from controller.topology.summary import summarise
from controller.topology.writing import to_document, to_yaml
from intents.errors import InputError

SPEED = 100 * 10**9
# Nodes, switches, links, and what the notes must say.
FILES = {
    "dgx-ndr.out": (234, 40, 532 + 542, ["40 aggregation nodes"]),
    "leonardo.scontrol.txt": (5024 + 418, 418, 5441, ["Ignored LinkSpeed"]),
    "topograph-tree.conf": (96 + 19, 19, 114, []),
    "guide-multiroot-linkspeed.conf": (16 + 8, 8, 32, []),
    "testsuite-disconnected.conf": (40 + 7, 7, 44, ["3 islands"]),
    "clos02.clab.yml": (14, 10, 16, ["16 of 16 links"]),
    "reference_topology.dot": (16 - 2, 9, 59 - 12 - 15, ["12 self-loops", "network: 2 nodes", "15 links"]),
    "pod.topology.json": (4 + 4, 4, 8, []),
    "ecn.topology.json": (5 + 3, 3, 8, []),
    "Geant2012.graphml": (40, 40, 61, ["22 of 61 links"]),
    "Rnp.graphml": (31, 31, 34, []),
    "Kdl.graphml": (754, 754, 899, ["Renamed"]),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_loads_with_its_counts_or_says_what_it_dropped(public_data, name):
    nodes, switches, links, remarks = FILES[name]
    fabric, notes = read_topology(public_data / "topology" / name, SPEED)
    summary = summarise(fabric)
    assert (summary["hosts"], summary["switches"], summary["links"]) == (nodes - switches, switches, links)
    assert [remark for remark in remarks if remark not in " ".join(notes)] == []
    document = to_document(fabric)
    assert to_document(parse_topology(to_yaml(document)).fabric) == document


@pytest.mark.parametrize("name", [name for name in FILES if name[:3] not in ("leo", "Kdl")])
def test_a_file_saved_on_windows_is_the_same_fabric(public_data, tmp_path, name):
    text = (public_data / "topology" / name).read_text()
    (tmp_path / "saved").write_bytes(("\n" + text).replace("\n", "\r\n").encode("utf-16"))
    saved = read_topology(tmp_path / "saved", SPEED).fabric
    assert recable(fabric_from_document(to_document(saved)), parse_draft(text, SPEED)[0]).changes == []


def test_the_dgx_fabric_has_its_rails(public_data):
    fabric = read_topology(public_data / "topology" / "dgx-ndr.out").fabric
    assert len(fabric.nic_cable) == 542
    assert set(fabric.speed_bps.tolist()) == {400 * 10**9}
    sizes = Counter(len(fabric.nics_of(host)) for host in fabric.hosts)
    assert sizes[1] >= 69
    assert sizes[4] > 100
    named = np.flatnonzero([not fabric.names[host].startswith("H-") for host in fabric.nic_host])
    served = set(zip(fabric.nic_leaf[named], fabric.port_a[fabric.nic_cable[named]], strict=True))
    assert {(int(fabric.names[leaf].split("-")[3]), rail) for leaf, rail in served} == {
        (n, n) for n in range(1, 5)
    }
    unit = [fabric.node_by_name[f"a08-p1-dgx-04-c{n:02}"] for n in range(1, 18)]
    nics = np.concatenate([fabric.nics_of(host) for host in unit])
    assert len(set(zip(fabric.port_a[fabric.nic_cable[nics]], fabric.nic_leaf[nics], strict=True))) == 4


def test_missing_speeds_are_never_guessed(public_data):
    with pytest.raises(InputError, match="22 of 61 links; pass --default-speed"):
        read_topology(public_data / "topology" / "Geant2012.graphml")


@pytest.mark.parametrize(
    "name", ["dgx-ndr.out", "reference_topology.dot", "pod.topology.json", "Rnp.graphml"]
)
def test_a_file_that_is_cut_short_is_refused_with_a_line(public_data, name):
    text = (public_data / "topology" / name).read_text()
    with pytest.raises(InputError) as caught:
        parse_topology(text[: len(text) // 2], SPEED, file=name)
    assert caught.value.file == name
    assert 0 < caught.value.line <= text[: len(text) // 2].count("\n") + 1
