import pytest

from intents.slurm.site import Site


@pytest.fixture
def site(tmp_path):
    return Site("lab", tmp_path, shared_groups=frozenset({"storage"}), max_priority=3)
