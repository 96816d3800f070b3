import pytest

from controller.store import Store


@pytest.fixture
def location(database):
    return database


@pytest.fixture
def store(location):
    opened = Store(location)
    opened.take_over()
    yield opened
    opened.close()
