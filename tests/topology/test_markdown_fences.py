"""A topology that was copied from a page or a chat, fence and all."""

import pytest

from controller.topology.reading import parse_topology
from controller.topology.writing import to_document
from intents import InputError
from tests.support.topologies import CASES


@pytest.mark.parametrize(
    "name",
    ["two-leaves.yaml", "clab-vyos.clab.yml", "p4utils-p4app.json", "dot-mlag.dot", "slurm-uneven.conf"],
)
def test_a_fenced_topology_reads_like_the_bare_one(name):
    text = (CASES / name).read_text().rstrip()
    bare, fenced = (parse_topology(each, 10**11).fabric for each in (text, f"```text\n{text}\n```\n"))
    assert to_document(fenced) == to_document(bare)


def test_a_fence_with_prose_around_it_is_named():
    with pytest.raises(InputError, match="```yaml is a Markdown fence") as raised:
        parse_topology(f"Our fabric:\n```yaml\n{(CASES / 'two-leaves.yaml').read_text()}```\n")
    assert raised.value.line == 2
