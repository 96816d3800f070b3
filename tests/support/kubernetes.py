"""A real kube-apiserver and etcd on loopback. With no scheduler or kubelet, tests bind pods themselves."""

import json
import os
import secrets
import shutil
import socket
import subprocess
from contextlib import ExitStack, contextmanager

import pytest
import yaml

from mininet_labs.system import wait_until

PROGRAMS = ("kube-apiserver", "etcd", "kubectl", "openssl")


def require_kubernetes():
    pytest.importorskip("lightkube", reason="needs the kubernetes extra")
    if missing := [name for name in PROGRAMS if not shutil.which(name)]:
        packages = "kubernetes-server, kubernetes-client and etcd"
        pytest.skip(f"needs {', '.join(missing)} on PATH: conda-forge has {packages}")


class Cluster:
    def __init__(self, folder, port, admin_token):
        self.folder, self._port = folder, port
        self.admin = self._kubeconfig("admin", admin_token, "default")

    def kubectl(self, *words, stdin=None, status=0, config=None):
        """`stdin` is a list of objects. Returns standard output, or standard error if it must fail."""
        result = subprocess.run(
            ["kubectl", f"--kubeconfig={config or self.admin}", f"--cache-dir={self.folder}/cache", *words],
            input=yaml.safe_dump_all(stdin) if stdin else "",
            capture_output=True,
            text=True,
            timeout=60,
        )
        assert status is None or result.returncode == status, f"{words}: {result.stdout}{result.stderr}"
        return result.stderr if status else result.stdout

    def apply(self, *objects, status=0):
        return self.kubectl("apply", "-f", "-", stdin=objects, status=status)

    def get(self, *words):
        return json.loads(self.kubectl("get", *words, "-o", "json"))

    def kubeconfig_of(self, namespace, account):
        """A file with which one acts as a service account."""
        token = self.kubectl("create", "token", account, "-n", namespace).strip()
        return self._kubeconfig(account, token, namespace)

    def _kubeconfig(self, name, token, namespace):
        cluster = {
            "server": f"https://127.0.0.1:{self._port}",
            "certificate-authority": str(self.folder / "tls.crt"),
        }
        file = self.folder / f"{name}.kubeconfig"
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": name, "user": {"token": token}}],
            "contexts": [
                {"name": "test", "context": {"cluster": "test", "user": name, "namespace": namespace}}
            ],
            "current-context": "test",
        }
        file.write_text(json.dumps(config))
        return file


@contextmanager
def daemon(words, log, **options):
    with log.open("a") as output, subprocess.Popen(words, stdout=output, stderr=output, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def _free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


@contextmanager
def running_kubernetes(folder):
    require_kubernetes()
    clients, peers, api = _free_ports(3)
    token = secrets.token_hex()
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    certificate = """openssl req -x509 -newkey rsa:2048 -nodes -days 2 -keyout tls.key -out tls.crt
        -subj /CN=kubernetes -addext subjectAltName=IP:127.0.0.1"""
    subprocess.run(certificate.split(), cwd=folder, check=True, capture_output=True)
    etcd = f"""etcd --data-dir=etcd --unsafe-no-fsync --initial-cluster=default=http://127.0.0.1:{peers}
        --listen-client-urls=http://127.0.0.1:{clients} --advertise-client-urls=http://127.0.0.1:{clients}
        --listen-peer-urls=http://127.0.0.1:{peers} --initial-advertise-peer-urls=http://127.0.0.1:{peers}"""
    apiserver = f"""kube-apiserver --etcd-servers=http://127.0.0.1:{clients} --secure-port={api}
        --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --endpoint-reconciler-type=none
        --tls-cert-file=tls.crt --tls-private-key-file=tls.key --cert-dir=. --token-auth-file=tokens.csv
        --authorization-mode=RBAC --service-cluster-ip-range=10.96.0.0/24 --service-account-issuer=test
        --service-account-key-file=tls.key --service-account-signing-key-file=tls.key
        --disable-admission-plugins=ServiceAccount"""
    options = {"cwd": folder, "env": {"PATH": os.environ["PATH"]}}
    with (
        daemon(etcd.split(), folder / "etcd.log", **options),
        daemon(apiserver.split(), folder / "apiserver.log", **options) as server,
    ):
        cluster = Cluster(folder, api, token)

        def is_ready():
            assert server.poll() is None, f"kube-apiserver ended; its log is in {folder}"
            return cluster.kubectl("get", "--raw=/readyz", status=None) == "ok"

        wait_until(is_ready, "kube-apiserver", timeout_s=120)
        yield cluster
