from pathlib import Path

import pytest
from hypothesis import settings

ROOT = Path(__file__).resolve().parents[1]

settings.register_profile("weft", derandomize=True, deadline=None, database=None)
settings.load_profile("weft")


@pytest.fixture(scope="session")
def public_data():
    """The folder of real topologies and traces, which is kept beside the checkout."""
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip(f"the public data folder {folder} is absent")
    return folder


@pytest.fixture(scope="session")
def examples():
    return ROOT / "examples"
