"""The FabricIntent resource, and the way to the API server."""

from __future__ import annotations

import json
import time
from collections.abc import Generator
from contextlib import suppress
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any, NamedTuple, cast

import httpx2
from lightkube import Client
from lightkube.config.client_adapter import user_auth, verify_cluster
from lightkube.core.resource import api_info
from lightkube.exceptions import ApiError, ConfigError
from lightkube.generic_resource import GenericNamespacedResource, create_namespaced_resource
from lightkube.models.meta_v1 import Status

from intents.errors import WeftError
from intents.kubernetes.credentials import CredentialError, PluginAuth
from intents.kubernetes.kubeconfig import ClusterAccess, find_access

GROUP = "fabric.weft"
FINALIZER = f"{GROUP}/release"
# On a node whose name in Weft's topology is not its name in Kubernetes.
HOST_LABEL = f"{GROUP}/host"

FabricIntent = create_namespaced_resource(GROUP, "v1", "FabricIntent", "fabricintents")
KubernetesError = httpx2.HTTPError
# The server ends each watch after this long.
_WATCH_S = 120
_CALL_S = 10
_LONGEST_RETRY_AFTER_S = 300.0


class WatchEvent(NamedTuple):
    """A bookmark has only a version."""

    version: str
    resource: Any = None
    deleted: bool = False


class ApiServer(Client):
    def __init__(self, access: ClusterAccess, silence_s: float) -> None:
        config, plugin = access
        assert config.user is not None
        if config.user.token_file:
            # lightkube would find it missing only in the first call.
            Path(config.user.token_file).stat()
        super().__init__(config, field_manager="weft-operator")
        tls = verify_cluster(config.cluster, config.user, config.abs_file)
        auth = PluginAuth(plugin, tls) if plugin else user_auth(config.user)
        self._http = httpx2.Client(base_url=config.cluster.server, verify=tls, auth=auth, timeout=_CALL_S)
        self._watch_timeout = httpx2.Timeout(_CALL_S, read=silence_s)
        # lightkube has no public way to take other credentials.
        self.close()
        self._client._client = self._http

    def changes(self, kind: Any, version: str) -> Generator[WatchEvent, None, None]:
        """One watch of every namespace, until the server ends it.

        lightkube's own leaves the connection open after an error, and waits for ever on a silent server.
        """
        info = api_info(kind)
        path = f"{'apis' if info.resource.group else 'api'}/{info.resource.api_version}/{info.plural}"
        query = {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": version,
            "timeoutSeconds": str(_WATCH_S),
        }
        with self._http.stream("GET", path, params=query, timeout=self._watch_timeout) as response:
            if response.status_code != 200:
                response.read()
                raise ApiError(response.request, response)
            # Not `iter_lines`, which also splits at Unicode's separators, and JSON may have those in text.
            pending = b""
            for chunk in response.iter_bytes():
                *lines, pending = (pending + chunk).split(b"\n")
                yield from (_event(kind, line) for line in lines if line.strip())


def connect(kubeconfig: str | None, silence_s: float = _WATCH_S + 30) -> ApiServer:
    try:
        return ApiServer(find_access(kubeconfig), silence_s)
    except (ConfigError, OSError, ValueError, httpx2.InvalidURL) as error:
        raise WeftError(f"cannot find a Kubernetes cluster: {error}") from None
    except CredentialError as error:
        raise WeftError(str(error)) from None


def find(kubernetes: Client, namespace: str, name: str) -> GenericNamespacedResource | None:
    try:
        return kubernetes.get(FabricIntent, name, namespace=namespace)
    except ApiError as error:
        # A missing resource definition is a 404 too, but one that names no object.
        if error.status.code == 404 and error.status.details and error.status.details.name == name:
            return None
        raise


def is_throttling(error: Exception) -> bool:
    if not isinstance(error, ApiError):
        return False
    return (error.response.status_code if error.response else error.status.code) == 429


def retry_after_s(error: Exception) -> float:
    """How long the server asked to be left alone, or 0."""
    if not isinstance(error, ApiError):
        return 0.0
    asked_s = float(error.status.details.retryAfterSeconds or 0) if error.status.details else 0.0
    header = error.response.headers.get("Retry-After", "") if error.response else ""
    with suppress(ValueError, OverflowError):
        asked_s = int(header) if header.isdigit() else parsedate_to_datetime(header).timestamp() - time.time()
    return min(max(asked_s, 0.0), _LONGEST_RETRY_AFTER_S)


def _event(kind: Any, line: bytes) -> WatchEvent:
    try:
        event = json.loads(line)
        change, body = event["type"], event["object"]
        if change == "ERROR":
            raise ApiError(status=cast("Status", Status.from_dict(body)))
        version = body["metadata"]["resourceVersion"]
        return WatchEvent(
            version, None if change == "BOOKMARK" else kind.from_dict(body), change == "DELETED"
        )
    except (ValueError, TypeError, KeyError):
        raise httpx2.DecodingError(f"this is not a watch event: {line[:80]!r}") from None
