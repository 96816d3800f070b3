import pytest

from intents.slurm.site import Site
from tests.support.slurm_stand_in import StandInSlurm


@pytest.fixture
def site(tmp_path):
    return Site("lab", tmp_path, shared_groups=frozenset({"storage"}), max_priority=3)


@pytest.fixture
def slurm(monkeypatch):
    # Keeps the hooks out of the system log.
    monkeypatch.setenv("JOURNAL_STREAM", "")
    return StandInSlurm(monkeypatch)


@pytest.fixture
def live_site(site, weft):
    return site._replace(home=weft.home)
