import resource

import pytest

from controller.api.open_files import raise_open_file_limit


@pytest.fixture
def hard():
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    yield before[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, before)


def test_a_shells_limit_does_not_bound_the_number_of_switches(hard):
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, hard))
    raise_open_file_limit()
    soft, still_hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    assert soft >= min(hard, 65_536) > 256 and still_hard == hard
