"""The FabricIntent resource, and the way to the API server."""

from __future__ import annotations

import os
from contextlib import suppress

import httpx2
from lightkube import Client, KubeConfig
from lightkube.exceptions import ApiError, ConfigError
from lightkube.generic_resource import GenericNamespacedResource, create_namespaced_resource

from intents.errors import WeftError

GROUP = "fabric.weft"
FINALIZER = f"{GROUP}/release"
# On a node whose name in Weft's topology is not its name in Kubernetes.
HOST_LABEL = f"{GROUP}/host"

FabricIntent = create_namespaced_resource(GROUP, "v1", "FabricIntent", "fabricintents")
KubernetesError = httpx2.HTTPError
# The server ends each watch after this long, and lightkube resumes it.
WATCH_S = 120


def connect(kubeconfig: str | None, silence_s: float = WATCH_S + 30) -> Client:
    """The file given, or else $KUBECONFIG, or else the pod's service account, or else ~/.kube/config."""
    path = kubeconfig or os.environ.get("KUBECONFIG")
    try:
        config = KubeConfig.from_file(path) if path else KubeConfig.from_env()
        client = Client(config, field_manager="weft-operator")
    except (ConfigError, OSError) as error:
        raise WeftError(f"cannot find a Kubernetes cluster: {error}") from None
    # lightkube has no public limit on a silent watch, and would wait for ever on a server that has vanished.
    with suppress(AttributeError):
        client._client._watch_timeout.read = silence_s
    return client


def find(kubernetes: Client, namespace: str, name: str) -> GenericNamespacedResource | None:
    try:
        return kubernetes.get(FabricIntent, name, namespace=namespace)
    except ApiError as error:
        # A missing resource definition is a 404 too, but one that names no object.
        if error.status.code == 404 and error.status.details and error.status.details.name == name:
            return None
        raise
