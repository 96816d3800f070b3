import json
import shutil
import ssl
import subprocess

import pytest

from intents.errors import WeftError

pytest.importorskip("lightkube", reason="needs the kubernetes extra")

from intents.kubernetes import api

V1 = "client.authentication.k8s.io/v1"


@pytest.fixture
def plugin(tmp_path):
    """A plugin beside the kubeconfig, which notes what it is asked. `%RUN` in its answer counts its runs."""

    def plugin(status, **settings):
        answer = json.dumps({"apiVersion": V1, "kind": "ExecCredential", "status": status})
        (tmp_path / "answer").write_text(answer)
        script = 'cd "$HERE"; echo "$KUBERNETES_EXEC_INFO" >>asked; sed "s/%RUN/$(wc -l <asked)/" answer'
        (tmp_path / "plugin").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "plugin").chmod(0o755)
        env = [{"name": "HERE", "value": str(tmp_path)}]
        return {"apiVersion": V1, "command": "./plugin", "env": env, "interactiveMode": "Never"} | settings

    return plugin


@pytest.mark.parametrize("version", [V1, f"{V1}beta1"])
def test_a_token_is_kept_until_it_is_refused(server, connect, plugin, tmp_path, version):
    with connect(exec=plugin({"token": "t%RUN"}, apiVersion=version, provideClusterInfo=True)) as kubernetes:
        api.find(kubernetes, "team", "job")
        server.answers["watch"].append((401, {}, "expired"))
        list(kubernetes.changes(api.FabricIntent, "1"))
        api.find(kubernetes, "team", "job")
    assert server.tokens == ["t1", "t1", "t2", "t2"]
    assert json.loads((tmp_path / "asked").read_text().splitlines()[0]) == {
        "apiVersion": version,
        "kind": "ExecCredential",
        "spec": {"interactive": False, "cluster": {"server": server.url}},
    }


def test_an_expired_token_is_replaced_and_a_failure_can_be_retried(server, connect, plugin, tmp_path):
    with connect(
        exec=plugin({"token": "t%RUN", "expirationTimestamp": "2001-01-01T00:00:00Z"})
    ) as kubernetes:
        api.find(kubernetes, "team", "job")
        assert server.tokens == ["t2"]
        (tmp_path / "answer").unlink()
        with pytest.raises(api.KubernetesError, match="exited"):
            api.find(kubernetes, "team", "job")


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_a_plugin_s_certificate_is_presented(server, plugin, tmp_path):
    make = """openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key
        -out certificate -subj /CN=test -addext subjectAltName=IP:127.0.0.1"""
    subprocess.run(make.split(), cwd=tmp_path, check=True, capture_output=True)
    certificate, key = tmp_path / "certificate", tmp_path / "key"
    server.tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certificate)
    server.tls.load_cert_chain(certificate, key)
    server.tls.verify_mode = ssl.CERT_REQUIRED
    status = {"clientCertificateData": certificate.read_text(), "clientKeyData": key.read_text()}
    config = server.kubeconfig(exec=plugin(status))
    cluster = {"server": server.url.replace("http", "https"), "certificate-authority": "certificate"}
    config["clusters"][0]["cluster"] = cluster
    (tmp_path / "config").write_text(json.dumps(config))
    with api.connect(str(tmp_path / "config")) as kubernetes:
        assert api.find(kubernetes, "team", "job") is None


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"command": "./absent", "installHint": "Install it."}, "absent cannot be run.*Install it"),
        ({"command": "sh", "args": ["-c", "echo log in >&2; exit 3"]}, "exited 3: log in"),
        ({"command": "echo"}, "did not print an ExecCredential"),
        ({}, "with a token or a certificate"),
        ({"apiVersion": "v9"}, "apiVersion 'v9'"),
        ({"interactiveMode": "Always"}, "no terminal"),
    ],
)
def test_a_plugin_that_fails_says_why(connect, plugin, settings, cause):
    with pytest.raises(WeftError, match=cause):
        connect(exec=plugin({}, **settings))
