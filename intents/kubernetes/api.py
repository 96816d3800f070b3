"""The FabricIntent resource, and the way to the API server."""

from __future__ import annotations

import os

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


def connect(kubeconfig: str | None) -> Client:
    """The file given, or else $KUBECONFIG, or else the pod's service account, or else ~/.kube/config."""
    path = kubeconfig or os.environ.get("KUBECONFIG")
    try:
        config = KubeConfig.from_file(path) if path else KubeConfig.from_env()
        return Client(config, field_manager="weft-operator")
    except (ConfigError, OSError) as error:
        raise WeftError(f"cannot find a Kubernetes cluster: {error}") from None


def find(kubernetes: Client, namespace: str, name: str) -> GenericNamespacedResource | None:
    try:
        return kubernetes.get(FabricIntent, name, namespace=namespace)
    except ApiError as error:
        # A missing resource definition is a 404 too, but one that names no object.
        if error.status.code == 404 and error.status.details and error.status.details.name == name:
            return None
        raise
