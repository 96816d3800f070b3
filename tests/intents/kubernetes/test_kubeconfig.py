import json

import pytest

from intents.errors import WeftError

pytest.importorskip("lightkube", reason="needs the kubernetes extra")

from intents.kubernetes import api


def test_several_files_are_merged_and_the_first_wins(server, tmp_path, monkeypatch):
    whole = server.kubeconfig(token="shadowed")
    files = {
        "empty": None,
        "context": {"current-context": "test", "clusters": None},
        "users/config": {"users": [{"name": "test", "user": {"tokenFile": "token"}}]},
        "rest": whole | {"current-context": "other"},
    }
    (tmp_path / "users").mkdir()
    (tmp_path / "users/token").write_text("beside-its-file")
    for name, document in files.items():
        (tmp_path / name).write_text(json.dumps(document) if document else "")
    monkeypatch.setenv("KUBECONFIG", ":" + ":".join(str(tmp_path / name) for name in ("missing", *files)))
    with api.connect(None) as kubernetes:
        assert api.find(kubernetes, "team", "job") is None
    assert server.tokens == ["beside-its-file"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"current-context": ""}, "no current-context"),
        ({"current-context": "other"}, "no context is named 'other'"),
        ({"users": []}, "no user is named 'test'"),
        ({"clusters": [{"name": "test"}]}, "has no server"),
        ({"clusters": "test"}, "is not a kubeconfig file"),
        ({"users": [{"name": "test", "user": {"token": 5}}]}, "malformed.*token"),
        ({"users": [{"name": "test", "user": {"exec": {"command": "true"}}}]}, "malformed.*apiVersion"),
        ({"users": [{"name": "test", "user": {"tokenFile": "gone"}}]}, "No such file.*gone"),
    ],
)
def test_a_mistake_is_named(server, tmp_path, change, cause):
    (tmp_path / "config").write_text(json.dumps(server.kubeconfig() | change))
    with pytest.raises(WeftError, match=cause):
        api.connect(str(tmp_path / "config"))


def test_every_missing_file_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", f"{tmp_path}/one:{tmp_path}/two")
    with pytest.raises(WeftError, match=r"no file .*/one or .*/two"):
        api.connect(None)
