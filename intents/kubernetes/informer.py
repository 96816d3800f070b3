"""A local copy of what matters about one kind of object, kept current by listing and then watching."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from lightkube import ALL_NS, Client
from lightkube.core.resource import NamespacedResource

from intents.kubernetes.api import WATCH_S, KubernetesError

Summary = TypeVar("Summary")

_RETRY_S = 2.0
_PAGE = 500
_log = logging.getLogger(__name__)


class Mirror(Generic[Summary]):
    """`changed` gets the namespace, the name, and whichever of the old and new summaries exist."""

    def __init__(
        self,
        kubernetes: Client,
        kind: Any,
        summarise: Callable[[Any], Summary],
        changed: Callable[[str, str, list[Summary]], None],
    ) -> None:
        self._kubernetes, self._kind = kubernetes, kind
        self._summarise, self._changed = summarise, changed
        self._scope: dict[str, Any] = {"namespace": ALL_NS} if issubclass(kind, NamespacedResource) else {}
        self._by_namespace: dict[str, dict[str, Summary]] = {}
        self._lock = threading.Lock()
        self.loaded = threading.Event()

    def within(self, namespace: str) -> dict[str, Summary]:
        with self._lock:
            return dict(self._by_namespace.get(namespace, {}))

    def names(self) -> set[tuple[str, str]]:
        with self._lock:
            return {(namespace, name) for namespace, names in self._by_namespace.items() for name in names}

    def run(self) -> None:
        while True:
            try:
                changes = self._kubernetes.watch(
                    self._kind, resource_version=self._list(), server_timeout=WATCH_S, **self._scope
                )
                for change, each in changes:
                    self._set(_key(each), None if change == "DELETED" else self._summarise(each))
            except KubernetesError as error:
                _log.warning("cannot watch each %s: %s", self._kind.__name__, error)
                time.sleep(_RETRY_S)

    def _list(self) -> str:
        listing = self._kubernetes.list(self._kind, chunk_size=_PAGE, **self._scope)
        found = {_key(each): self._summarise(each) for each in listing}
        # Additions come first, so that a group whose pods were all replaced never looks empty.
        for key in [*found, *(self.names() - found.keys())]:
            self._set(key, found.get(key))
        self.loaded.set()
        return str(listing.resourceVersion)

    def _set(self, key: tuple[str, str], new: Summary | None) -> None:
        namespace, name = key
        with self._lock:
            names = self._by_namespace.setdefault(namespace, {})
            old = names.pop(name, None)
            if new is not None:
                names[name] = new
            elif not names:
                del self._by_namespace[namespace]
        if old != new:
            self._changed(namespace, name, [each for each in (old, new) if each is not None])


def _key(resource: Any) -> tuple[str, str]:
    metadata = resource.metadata
    return metadata.namespace or "", metadata.name
