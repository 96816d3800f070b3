"""`weft withdraw` on the twin. Real routers are in tests/mininet_labs."""

from intents.model import Steering
from tests.support.cli import run
from tests.support.controller import LEAF_SPINE


def pins(weft):
    controller = weft.controller
    installed = (controller.switches.reconciler.installed(each) for each in controller.switches.drivers)
    return [rule for rules in installed for rule in rules.values() if is_pin(rule)]


def is_pin(rule):
    return hasattr(rule, "next_hops") and rule.destination.length == 32


def test_a_withdrawal_outlasts_a_restart_and_a_new_topology_until_it_is_undone(start_weft):
    topology = LEAF_SPINE.read_text() + "steering: destination\n"
    weft = start_weft(topology)
    weft.book("100 Gbps from gpu01 to gpu09 for 1h pinned")
    assert pins(weft)
    for _ in range(2):
        assert run("withdraw", home=weft.home).status == 0
    weft.restart()
    assert weft.client.healing.apply_topology(topology.replace("spine[1-4]", "spine[1-5]")).accepted
    assert "Nothing is enforced" in weft.client.get("job").caveats[0]
    weft.settle()
    assert not pins(weft) and weft.controller.stored_fabric.steering is Steering.DESTINATION
    assert run("withdraw", "--undo", home=weft.home).status == 0
    weft.settle()
    assert pins(weft) and "Nothing is enforced" not in weft.client.get("job").caveats[0]


def test_refusals_name_the_withdrawal_and_not_shadow(start_weft):
    weft = start_weft(LEAF_SPINE.read_text() + "steering: destination\n")
    assert run("withdraw", home=weft.home).status == 0
    for words in (["drain", "spine1"], ["rules", "leaf1"], ["trace", "gpu01", "gpu09"], ["matrix"]):
        said = run(*words, home=weft.home).err
        assert "`weft withdraw --undo`" in said and "shadow" not in said, words
    assert "Nothing is enforced" in run("whatif", "--fail", "spine1", home=weft.home).out


def test_it_is_refused_where_it_could_do_nothing(start_weft):
    refused = run("withdraw", home=start_weft().home)
    assert refused.status and "nothing to withdraw" in refused.err
