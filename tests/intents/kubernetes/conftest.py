import json

import pytest

from tests.support.api_server_stand_in import StandInApiServer


@pytest.fixture
def server():
    with StandInApiServer() as server:
        yield server


@pytest.fixture
def connect(server, tmp_path):
    """Its keywords are the kubeconfig's user."""
    from intents.kubernetes import api

    def connect(**user):
        (tmp_path / "config").write_text(json.dumps(server.kubeconfig(**user)))
        return api.connect(str(tmp_path / "config"))

    return connect
