from ipaddress import IPv4Address

import pytest

from controller.topology.reading import parse_topology
from controller.topology.summary import summarise
from intents.errors import InputError

G = 10**9
HEAD = "hosts: h[1-2]\nswitches: s1\nlinks:\n"
IB = """\
Switch 8 "S-1" # "MF0;leaf1:MQM/U1"
[1] "H-1"[1](1) # "gpu1 mlx5_0" lid 2 4xHDR
[2] "H-2"[1](2) # "gpu1 mlx5_1" lid 3 4xNDR

Ca 1 "H-1" # "gpu1 mlx5_0"
[1](1) "S-1"[1] # lid 2 "leaf1" 4xHDR

Ca 1 "H-2" # "gpu1 mlx5_1"
[1](2) "S-1"[2] # lid 3 "leaf1" 4xNDR
"""
GRAPHML = """\
<graphml><key id="k" for="node" attr.name="kind"/><key id="v" for="edge" attr.name="speed"/>
<graph>
<node id="h1"><data key="k">host</data></node><node id="s1"/>
<edge source="h1" target="s1"><data key="v">25Gbps</data></edge>
</graph></graphml>
"""
CLAB = """\
topology:
  nodes: {h1: {kind: linux}, s1: {kind: linux, image: frr}}
  links:
    - endpoints: ["h1:eth1", "s1:eth7"]
"""


def cables(fabric):
    return [(fabric.describe_link(2 * cable), speed // G) for cable, speed in enumerate(fabric.speed_bps)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (IB, [("gpu1:mlx5_0 -> leaf1:1", 200), ("gpu1:mlx5_1 -> leaf1:2", 400)]),
        (GRAPHML, [("h1:1 -> s1:1", 25)]),
        (GRAPHML.replace("</graph>", "<hyperedge/></graph>"), [("h1:1 -> s1:1", 25)]),
        (CLAB, [("h1:eth1 -> s1:eth7", 1)]),
        ('graph { "s1":"swp3" -- "h1":"eth2" [speed="10G"] }', [("h1:eth2 -> s1:swp3", 10)]),
        ("switchname=s1 \\\n nodes=h[1-2] # rack 1", [("h1:1 -> s1:1", 1), ("h2:1 -> s1:2", 1)]),
        (
            '{"hosts": ["h1"], "switches": {"s1": {}}, "links": [["h1", "s1-p4", 0, 2000]]}',
            [("h1:1 -> s1:4", 2)],
        ),
        (HEAD + "- {a: s1, b: h2, count: 2, port_a: 5}", [("h2:1 -> s1:5", 1), ("h2:2 -> s1:6", 1)]),
    ],
)
def test_each_format_is_told_by_its_content(text, expected):
    assert cables(parse_topology(text, G).fabric) == expected


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        (HEAD + "- {a: h1, b: s1, speed: 400}", 4, "unit"),
        (HEAD + "- {a: h1, b: s1, sped: 1G}", 4, "did you mean 'speed'"),
        (HEAD + "- {a: h1, b: s1}\n- {a: h2, b: S1}", 5, "did you mean 's1'"),
        (HEAD + "- {a: h1, b: s1}\n- {a: h1, b: h2}", 5, "packet switch"),
        (HEAD + "- {a: s1, b: s1}", 4, "cabled to itself"),
        (HEAD + "- {a: h1, b: s1, port_b: 1}\n- {a: h2, b: s1, port_b: 1}", 5, "two cables"),
        (HEAD + "- {a: h1, b: s1, address: 10.0.0.1}\n- {a: h2, b: s1, address: 10.0.0.1}", 5, "two NICs"),
        (HEAD + "- {a: h1, b: s1, reserve: 0.1}", 4, "ambiguous"),
        (HEAD + "- {a: h1, b: s1, count: 0}", 4, "count"),
        (HEAD + "- {a: h[1-2], b: s1}", 4, "quot"),
        ("hosts: h1\nswitches:\n  s1: {}\n  h1: {}", 4, "declared twice"),
        ("switches: s1\nhosts: h[1-9999999]", 2, "1,048,576"),
        ("SwitchName=s1 Nodes=h1\nSwitchName=s2 Switches=s3", 2, "no SwitchName line"),
        ("SwitchName=s1 Nodes=h1\n\nSwitchName=s2 Node=h2", 3, "did you mean 'Nodes'"),
        ("# racks\nSwitchName=s1 Nodes=h[1-", 2, "h\\[1-"),
        ("SwitchName=s1 Switches=s1", 1, "below itself"),
        (IB.replace('[1](2) "S-1"[2]', '[1](2) "S-1"[3]'), 3, "does not have this link"),
        (IB + "garbage", 10, "expected a device"),
        ("graph {\n s1 -- s2\n s1 -- \n}", 4, "expected a name"),
        ("graph {\n leaf-1 -- s2\n}", 2, "quotes"),
        (GRAPHML.replace('target="s1"', 'target="s2"'), 4, "s2 is not declared"),
        (GRAPHML.replace("</edge>", ""), 5, "not valid XML"),
        ('<!DOCTYPE graphml [<!ENTITY a "b">]>' + GRAPHML, 1, "entity declarations"),
        (CLAB.replace("s1:eth7", "s1"), 4, "node:interface"),
        ('{"hosts": ["h1"], "switches": ["s1"],\n"links": [["h1", "s9"]]}', 2, "s9 is not declared"),
    ],
)
def test_a_broken_file_gets_its_line_and_cause(text, line, cause):
    with pytest.raises(InputError, match=cause) as caught:
        parse_topology(text, G, file="fabric")
    assert str(caught.value).startswith(f"fabric:{line}: ")


@pytest.mark.parametrize("text", ["", "hello", "[]", "hosts: h1", "<html></html>", "graph {}"])
def test_what_is_no_topology_is_refused(text):
    with pytest.raises(InputError, match=r"^fabric"):
        parse_topology(text, G, file="fabric")


def test_graphml_edges_take_ports_in_the_order_of_the_file():
    nodes = "".join(f'<node id="{name}"/>' for name in "abc")
    edges = "".join(f'<edge id="e" source="{name}" target="c"/>' for name in "baa")
    fabric = parse_topology(f"<graphml><graph>{nodes}{edges}</graph></graphml>", G).fabric
    assert cables(fabric) == [("b:1 -> c:1", 1), ("a:1 -> c:2", 1), ("a:2 -> c:3", 1)]


def test_a_reserve_on_a_link_overrides_the_fabrics():
    text = HEAD + "- {a: h1, b: s1}\n- {a: h2, b: s1, reserve: 25%}\nreserve: 10%"
    assert parse_topology(text, 100 * G).fabric.bookable_bps.tolist() == [90 * G, 75 * G]


def test_a_stated_address_is_kept_and_its_neighbours_follow():
    fabric = parse_topology(HEAD + "- {a: h1, b: s1}\n- {a: h2, b: s1, address: 192.168.7.1}", G).fabric
    assert [str(IPv4Address(each)) for each in fabric.nic_address.tolist()] == ["192.168.7.2", "192.168.7.1"]


def test_names_that_yaml_would_convert_stay_text():
    fabric = parse_topology(
        "hosts: [no, 010, 1.10]\nswitches: [on]\nlinks: [{a: [no, 010], b: on}]", G
    ).fabric
    assert fabric.names == ("no", "010", "1.10", "on")
    assert summarise(fabric)["links"] == 2
