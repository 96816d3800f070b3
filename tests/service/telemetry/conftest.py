import pytest

from tests.support.telemetry import QUICK, THREE_LEAVES


@pytest.fixture
def three_leaves():
    return THREE_LEAVES


@pytest.fixture
def weft(start_weft):
    return start_weft(THREE_LEAVES, **QUICK)
