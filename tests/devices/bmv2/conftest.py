import pytest

from tests.support.bench import device_bench, running_device


@pytest.fixture(scope="package")
def device(tmp_path_factory):
    with running_device("bmv2", tmp_path_factory.mktemp("bmv2")) as running:
        yield running


@pytest.fixture
async def leaf(device):
    with device_bench(device) as made:
        async with made.emptied():
            yield made
