"""A kubeconfig's `exec` plugin. lightkube refuses version v1, and does not set KUBERNETES_EXEC_INFO."""

from __future__ import annotations

import base64
import json
import math
import os
import ssl
import subprocess
import tempfile
import threading
import time
from collections.abc import Generator, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import httpx2

_VERSIONS = tuple(f"client.authentication.k8s.io/{each}" for each in ("v1", "v1beta1", "v1alpha1"))
_EXTENSION = "client.authentication.k8s.io/exec"
_CLUSTER_KEYS = ("server", "tls-server-name", "insecure-skip-tls-verify", "certificate-authority-data")
_TIMEOUT_S = 60


class CredentialError(httpx2.HTTPError):
    """It is tried again, like any other failure to reach the API server."""


class _Credential(NamedTuple):
    token: str
    # A certificate and its key, as PEM.
    identity: str
    expires_s: float


class ExecPlugin:
    def __init__(self, settings: Mapping[str, Any], cluster: Mapping[str, Any]) -> None:
        self._settings, self._cluster = settings, cluster

    def run(self) -> _Credential:
        settings = self._settings
        if settings["apiVersion"] not in _VERSIONS:
            raise self.error(f"has the apiVersion {settings['apiVersion']!r}; use {_VERSIONS[0]}")
        if settings.get("interactiveMode") == "Always":
            raise self.error("has interactiveMode Always, but Weft gives it no terminal")
        env = {each["name"]: each["value"] for each in settings.get("env") or ()}
        try:
            result = subprocess.run(
                [settings["command"], *(settings.get("args") or ())],
                env=os.environ | env | {"KUBERNETES_EXEC_INFO": json.dumps(self._question())},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=_TIMEOUT_S,
            )
        except OSError as error:
            raise self.error(
                f"cannot be run: {error.strerror}. {settings.get('installHint') or ''}"
            ) from None
        except subprocess.TimeoutExpired:
            raise self.error(f"did not answer in {_TIMEOUT_S} s") from None
        if result.returncode:
            raise self.error(f"exited {result.returncode}: {result.stderr}")
        try:
            return _credential(json.loads(result.stdout)["status"])
        except (ValueError, TypeError, KeyError, AttributeError):
            raise self.error("did not print an ExecCredential with a token or a certificate") from None

    def error(self, what: str) -> CredentialError:
        return CredentialError(f"the credential plugin {self._settings['command']} {what}".strip())

    def _question(self) -> dict[str, Any]:
        spec: dict[str, Any] = {"interactive": False}
        if self._settings.get("provideClusterInfo"):
            spec["cluster"] = cluster = {
                key: self._cluster[key] for key in _CLUSTER_KEYS if key in self._cluster
            }
            if file := self._cluster.get("certificate-authority"):
                cluster["certificate-authority-data"] = base64.b64encode(Path(file).read_bytes()).decode()
            for each in self._cluster.get("extensions") or ():
                if each.get("name") == _EXTENSION:
                    cluster["config"] = each.get("extension")
        return {"apiVersion": self._settings["apiVersion"], "kind": "ExecCredential", "spec": spec}


class PluginAuth(httpx2.Auth):
    """Runs the plugin at once, and again when its credential expires or is refused."""

    def __init__(self, plugin: ExecPlugin, tls: ssl.SSLContext) -> None:
        self._plugin, self._tls = plugin, tls
        self._lock = threading.Lock()
        self._credential = self._fetch()

    def auth_flow(self, request: httpx2.Request) -> Generator[httpx2.Request, httpx2.Response, None]:
        used = self._sign(request, refused=None)
        if (yield request).status_code == 401:
            self._sign(request, refused=used)
            yield request

    def _sign(self, request: httpx2.Request, refused: _Credential | None) -> _Credential:
        with self._lock:
            if self._credential is refused or self._credential.expires_s <= time.time():
                self._credential = self._fetch()
            credential = self._credential
        if credential.token:
            request.headers["Authorization"] = f"Bearer {credential.token}"
        if credential.identity:
            # An open connection would keep its certificate past the expiry.
            request.headers["Connection"] = "close"
        return credential

    def _fetch(self) -> _Credential:
        credential = self._plugin.run()
        if credential.identity:
            try:
                with tempfile.NamedTemporaryFile("w") as file:
                    print(credential.identity, file=file, flush=True)
                    self._tls.load_cert_chain(file.name)
            except OSError as error:
                raise self._plugin.error(f"gave a certificate that cannot be loaded: {error}") from None
        return credential


def _credential(status: Mapping[str, Any]) -> _Credential:
    token, certificate = (status.get("token") or "").strip(), status.get("clientCertificateData")
    if not (token or certificate):
        raise ValueError
    expiry = status.get("expirationTimestamp")
    return _Credential(
        token,
        f"{certificate}\n{status['clientKeyData']}" if certificate else "",
        datetime.fromisoformat(expiry).timestamp() if expiry else math.inf,
    )
