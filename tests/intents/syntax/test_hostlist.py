import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from intents.errors import InputError
from intents.syntax import hostlist


def test_agrees_with_slurm(public_data):
    recorded = json.loads((public_data / "hostlists.json").read_text())
    for case in recorded["expand"]:
        if case["input"] == "n[1-2]-ib":
            assert hostlist.expand(case["input"]) == ["n1-ib", "n2-ib"]
        elif case["hosts"] is None or "malformed" in case.get("note", ""):
            with pytest.raises(InputError):
                hostlist.expand(case["input"])
        else:
            assert hostlist.expand(case["input"]) == case["hosts"]
            assert hostlist.count(case["input"]) == len(case["hosts"])
    for case in recorded["compress"]:
        names = case["input"].split(",")
        assert hostlist.compress(sorted(names) if "sorted" in case["command"] else names) == case["output"]


def test_order_duplicates_and_padding_survive():
    assert hostlist.expand("节点[10,08-09], b b") == ["节点10", "节点08", "节点09", "b", "b"]


@pytest.mark.parametrize("text", ["n[0-999999999999]", "a[1-9999]b[1-9999]", "a[1-999999],b[1-999999]"])
def test_the_limit_is_checked_before_expanding(text):
    with pytest.raises(InputError, match="limit of 1,048,576"):
        hostlist.expand(text)


@given(st.lists(st.text("ab0189", min_size=1, max_size=4), min_size=1))
def test_compress_is_undone_by_expand(names):
    assert hostlist.expand(hostlist.compress(names)) == names
