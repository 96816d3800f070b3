import pytest

from tests.support.telemetry import QUICK

THREE_LEAVES = """
hosts: {"gpu[01-12]": {}}
switches: {"leaf[1-3]": {}, "spine[1-2]": {}}
links:
  - {a: "gpu[01-04]", b: leaf1, speed: 400Gbps}
  - {a: "gpu[05-08]", b: leaf2, speed: 400Gbps}
  - {a: "gpu[09-12]", b: leaf3, speed: 400Gbps}
  - {a: "leaf[1-3]", b: "spine[1-2]", speed: 400Gbps}
"""


@pytest.fixture
def three_leaves():
    return THREE_LEAVES


@pytest.fixture
def weft(start_weft):
    return start_weft(THREE_LEAVES, **QUICK)
