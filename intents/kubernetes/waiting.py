"""For an init container: waits until a FabricIntent's booking is in force."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from typing import Any

from lightkube import Client
from lightkube.exceptions import ApiError

from intents.errors import WeftError
from intents.kubernetes import api
from intents.kubernetes.status import condition_of
from intents.syntax import hostlist

# Every pod of a job waits, so polling slows down to spare the API server.
_FIRST_PAUSE_S = 0.1
_LONGEST_PAUSE_S = 3.0


def wait_until_ready(
    kubernetes: Client,
    namespace: str,
    name: str,
    node: str | None,
    timeout_s: float,
    say: Callable[[str], None],
) -> Mapping[str, Any]:
    """Returns its status."""
    deadline, pause_s, said = time.monotonic() + timeout_s, _FIRST_PAUSE_S, ""
    while True:
        asked_s = 0.0
        try:
            resource: Any = api.find(kubernetes, namespace, name)
            obstacle = _obstacle(resource, node)
        except api.KubernetesError as error:
            if isinstance(error, ApiError) and error.status.code == 403:
                raise WeftError(f"{error}; bind the ClusterRole weft-waiter to this pod's account") from None
            obstacle = f"the API server does not answer: {error}"
            asked_s = min(api.retry_after_s(error), deadline - time.monotonic())
        if not obstacle:
            return dict(resource["status"])
        if time.monotonic() >= deadline:
            raise WeftError(f"after {timeout_s:g} s, {namespace}/{name} is not ready: {obstacle}")
        if obstacle != said:
            say(f"waiting: {(said := obstacle)}")
        time.sleep(max(pause_s, asked_s))
        pause_s = min(pause_s * 1.3, _LONGEST_PAUSE_S)


def _obstacle(resource: Mapping[str, Any] | None, node: str | None) -> str:
    if resource is None:
        return "there is no such FabricIntent"
    ready = condition_of(resource, "Ready")
    if ready.get("observedGeneration") != resource["metadata"]["generation"]:
        return "the operator has not yet seen it"
    if ready["status"] != "True":
        return f"{ready['reason']}: {ready['message']}"
    # After a move, the booking is still ACTIVE for a moment, but on the pod's old node.
    if node and node not in hostlist.expand(resource["status"]["nodes"]):
        return f"the booking does not include {node}"
    return ""
