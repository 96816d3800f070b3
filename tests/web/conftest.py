import pytest

from tests.support.browser import serving_dashboard
from tests.support.telemetry import QUICK


@pytest.fixture
def weft(start_weft):
    return start_weft(**QUICK)


@pytest.fixture
def url(weft):
    with serving_dashboard(weft) as url:
        yield url


@pytest.fixture
def token(weft):
    return weft.embedded.home.read_token()
