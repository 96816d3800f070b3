import pytest

from tests.support.bench import device_bench, running_device


@pytest.fixture(scope="module")
def device(tmp_path_factory):
    with running_device("ovs", tmp_path_factory.mktemp("ovs")) as device:
        yield device


@pytest.fixture
async def bench(device):
    with device_bench(device) as made:
        async with made.emptied():
            yield made
