"""The protos may only grow."""

import pytest

from tools.compatibility import PROTO_BASELINE, baseline, proto_promises

EXAMPLE = """
syntax = "proto3";
package example;
service Shop { rpc Buy(Order) returns (Order); }
enum Size { SMALL = 0; LARGE = 1; }
message Order { int32 count = 1; Size size = 2; oneof pay { bool cash = 3; } }
"""


def test_the_protos_keep_every_promise_and_the_baseline_has_them_all():
    now = proto_promises()
    assert not baseline(PROTO_BASELINE) - now, "this breaks existing clients"
    assert not now - baseline(PROTO_BASELINE), "run python -m tools.compatibility protos"


@pytest.mark.parametrize(
    ("old", "new", "breaks"),
    [
        ("int32 count = 1;", "", True),
        ("int32 count", "int32 amount", True),
        ("int32 count", "repeated int32 count", True),
        ("int32 count", "string count", True),
        ("size = 2", "size = 9", True),
        ("oneof pay { bool cash = 3; }", "bool cash = 3;", True),
        ("LARGE = 1", "LARGE = 2", True),
        ("returns (Order)", "returns (stream Order)", True),
        ("LARGE = 1;", "LARGE = 1; HUGE = 2;", False),
        ("cash = 3;", "cash = 3; bool card = 4;", False),
    ],
)
def test_the_check_tells_a_break_from_an_addition(tmp_path, example_promises, old, new, breaks):
    (tmp_path / "shop.proto").write_text(EXAMPLE.replace(old, new))
    assert bool(example_promises - proto_promises(tmp_path)) == breaks


@pytest.fixture(scope="module")
def example_promises(tmp_path_factory):
    folder = tmp_path_factory.mktemp("protos")
    (folder / "shop.proto").write_text(EXAMPLE)
    return proto_promises(folder)
