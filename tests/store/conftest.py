import pytest

from controller.store import Store


@pytest.fixture
def location(tmp_path):
    return tmp_path / "a ?odd% name.db"


@pytest.fixture
def store(location):
    opened = Store(location)
    opened.take_over()
    yield opened
    opened.close()
