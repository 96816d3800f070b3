import pytest

from intents.client.fabric import Packet
from intents.slurm.commands import Slurm
from intents.slurm.prolog import Prolog
from intents.slurm.records import Records
from intents.slurm.task_order import TaskOrders
from intents.syntax import hostlist

TREE = """\
SwitchName=top Level=1 LinkSpeed=1 Nodes=gpu[01-08] Switches=even,odd,empty
SwitchName=even Level=0 LinkSpeed=1 Nodes=gpu[08,06,04,02]
SwitchName=empty Level=0 LinkSpeed=1
SwitchName=odd Level=0 LinkSpeed=1 Nodes=gpu[01-03,05,07]
"""
BLOCKS = """\
BlockName=b1 BlockIndex=0 Nodes=gpu[03-04] BlockSize=2
BlockName=b2 BlockIndex=1 Nodes=gpu[01-02] BlockSize=2
AggregatedBlock=b[1-2] BlockIndex=2 Nodes=gpu[01-04] BlockSize=4
"""
RING = "RingName=r Nodes=gpu[03,01,05,06,04,02] RingSize=6\n"
FLAT = "---\n- topology: cloud\n  cluster_default: true\n  flat:\n    alpha_step_rank: true\n...\n"


def order_of(slurm, site, nodes="gpu[01-04]", **fields):
    slurm.start("1", nodes, **fields)
    order = TaskOrders(Slurm(site)).of(Slurm(site).running()["1"], hostlist.expand(nodes))
    return hostlist.compress(order.nodes), order.caveat


@pytest.mark.parametrize(
    ("topology", "nodes", "expected"),
    [
        (TREE, "gpu[01-04]", "gpu[02,04,01,03]"),
        (BLOCKS, "gpu[01-04]", "gpu[03-04,01-02]"),
        (RING, "gpu[01-04]", "gpu[04,02-03,01]"),
        (RING, "gpu[04-06]", "gpu[05-06,04]"),
        (RING, "gpu[01-06]", "gpu[03,01,05-06,04,02]"),
        ("", "gpu[10,09]", "gpu[10,09]"),
    ],
)
def test_tasks_follow_the_topology(slurm, site, topology, nodes, expected):
    slurm.topologies[""] = topology
    assert order_of(slurm, site, nodes)[0] == expected


def test_a_flat_topology_may_rank_by_name(slurm, site):
    slurm.topoconf = FLAT
    assert order_of(slurm, site, "n[10,9,11]")[0] == "n[9-11]"


def test_a_partition_may_have_its_own_topology(slurm, site):
    slurm.topologies = {"": TREE, "racks": BLOCKS}
    slurm.partitions["big"] = "racks"
    assert order_of(slurm, site, Partition="big")[0] == "gpu[03-04,01-02]"


@pytest.mark.parametrize(
    "settings",
    [
        {"SLURM_VERSION": "22.05.8"},
        {"SLURM_VERSION": "25.11.4"},
        {"SelectType": "select/linear"},
        {"SelectTypeParameters": "CR_CORE,CR_NO_DIST_TOPO_BLOCK"},
    ],
)
def test_tasks_follow_the_node_list_where_slurm_ignores_the_topology(slurm, site, settings):
    slurm.topologies[""] = TREE
    slurm.settings |= settings
    assert order_of(slurm, site) == ("gpu[01-04]", "")


def test_one_task_a_node_follows_the_node_list(slurm, site):
    slurm.topologies[""] = TREE
    nodes, caveat = order_of(slurm, site, NumTasks=4)
    assert nodes == "gpu[01-04]" and "--ntasks-per-node" in caveat


def test_nothing_is_said_if_both_orders_agree(slurm, site):
    slurm.topologies[""] = BLOCKS
    assert order_of(slurm, site, "gpu[01-02]") == ("gpu[01-02]", "")


def test_an_order_that_cannot_be_known_is_said_to_be_so(slurm, site):
    slurm.topologies[""] = "TorusName=t Dims=2x2x1 Nodes=gpu[01-04]\n"
    nodes, caveat = order_of(slurm, site)
    assert nodes == "gpu[01-04]" and "TorusName" in caveat
    slurm.broken.add("config")
    assert "did not answer" in order_of(slurm, site)[1]


def test_the_ring_that_the_tasks_form_is_the_one_booked(slurm, live_site, weft):
    slurm.topologies[""] = TREE
    assert Prolog(live_site, slurm.start("1", "gpu[01-04]"), "ring 100Gbps").run()
    nodes = ["gpu02", "gpu04", "gpu01", "gpu03"]
    pairs = [(a, b) for a in nodes for b in nodes if a != b]
    claimed = {pair for pair in pairs if weft.client.fabric.trace(Packet(*pair)).intent}
    assert claimed == set(zip(nodes, nodes[1:] + nodes[:1], strict=True))
    script = Records(live_site).environment("1")
    assert "gpu02) WEFT_HOST_RANK=0" in script and "srun -m block" in script


def test_each_part_of_a_heterogeneous_job_is_ordered_by_itself(slurm, live_site, weft):
    slurm.topologies[""] = TREE
    env = slurm.start("1", "gpu[01,04]", HetJobID=1, HetJobOffset=0) | {"SLURM_HET_JOB_ID": "1"}
    slurm.start("2", "gpu[05-06]", HetJobID=1, HetJobOffset=1, NumTasks=2)
    assert Prolog(live_site, env, "ring 100Gbps").run()
    assert weft.client.get("slurm:lab:1:0").intent.groups == {"all": "gpu[04,01,05-06]"}
