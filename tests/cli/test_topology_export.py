"""`weft topology export` of a running controller."""

import pytest

from controller.api.servicers import fabric as servicer
from tests.support.cli import run
from tests.support.topologies import load

SITE = """
hosts: {'gpü[1-4].example.org': {aliases: 'node-[1-4]', labels: {rack: '010'}}}
switches: leaf[1-2],spine[1-2]
links:
  - {a: 'gpü[1-2].example.org', b: leaf1, port_a: mlx5_0, port_b: 'swp1s[0-1]', speed: 400G}
  - {a: 'gpü[3-4].example.org', b: leaf2, port_a: 0, port_b: 0, speed: 400G}
  - {a: 'leaf[1-2]', b: 'spine[1-2]', port_a: swp33, speed: 800G, reserve: 10%}
groups: {A: 'node-[1-2]'}
tenants: {acme: {hosts: 'node-[1-2]', fenced: true}}
shared: node-3
"""


@pytest.mark.parametrize("form", ["yaml", "json", "slurm", "dot", "svg"])
def test_every_format_is_what_the_file_would_give(start_weft, tmp_path, form):
    (file := tmp_path / "site.yaml").write_text(SITE, encoding="utf-8")
    exported = run("topology", "export", "--format", form, home=start_weft(file).home)
    assert exported.status == 0 and "leaf2" in exported.out
    assert exported.out == run("topology", "export", file, "--format", form).out


def test_it_follows_recabling_and_applies_back_as_no_change(start_weft, tmp_path):
    weft = start_weft(SITE)
    smaller = SITE.replace("spine[1-2]", "spine2").replace("[3-4]", "3").replace("[1-4]", "[1-3]")
    grown = SITE.replace("spine[1-2]", "spine[1-3]").replace("swp1s[0-1]", "swp2s[0-1]")
    for text, has_spine3 in ((smaller, False), (grown, True), (SITE, False)):
        assert weft.client.healing.apply_topology(text).changes
        for file in (tmp_path / "running.yaml", tmp_path / "running.json"):
            assert run("topology", "export", "-o", file, home=weft.home).status == 0
            assert ("spine3" in load(file)[0].node_by_name) == has_spine3
            assert run("topology", "apply", file, "--json", home=weft.home).json["changes"] == []


def test_a_large_topology_comes_in_parts(start_weft, monkeypatch):
    weft = start_weft(SITE)
    whole = weft.client.fabric.export_topology()
    monkeypatch.setattr(servicer, "PART_CHARACTERS", len(whole) // 5)
    assert weft.client.fabric.export_topology() == whole


def test_without_a_controller_no_file_is_touched(tmp_path):
    (file := tmp_path / "running.yaml").write_text("mine")
    assert "no controller is running" in run("topology", "export", "-o", file).err
    assert "needs FILE" in run("topology", "export", "--default-speed", "1G").err
    assert file.read_text() == "mine"
