"""A local copy of what matters about one kind of object, kept current by listing and then watching."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable
from contextlib import closing
from typing import Any, Generic, TypeVar

from lightkube import ALL_NS
from lightkube.core.resource import NamespacedResource

from intents.kubernetes.api import ApiServer, KubernetesError, is_throttling, retry_after_s
from intents.kubernetes.liveness import Liveness

Summary = TypeVar("Summary")

_RETRY_S = 2.0
# In case a proxy ends each watch at once.
_BETWEEN_WATCHES_S = 0.1
_PAGE = 500
_log = logging.getLogger(__name__)


class Mirror(Generic[Summary]):
    """`changed` gets the namespace, the name, and whichever of the old and new summaries exist."""

    def __init__(
        self,
        kubernetes: ApiServer,
        liveness: Liveness,
        kind: Any,
        summarise: Callable[[Any], Summary],
        changed: Callable[[str, str, list[Summary]], None],
    ) -> None:
        self._kubernetes, self._liveness, self._kind = kubernetes, liveness, kind
        self._summarise, self._changed = summarise, changed
        self._scope: dict[str, Any] = {"namespace": ALL_NS} if issubclass(kind, NamespacedResource) else {}
        self._by_namespace: dict[str, dict[str, Summary]] = {}
        self._lock = threading.Lock()
        # Where the next watch starts. Empty if the objects must be listed first.
        self._version = ""
        self.loaded = threading.Event()

    def within(self, namespace: str) -> dict[str, Summary]:
        with self._lock:
            return dict(self._by_namespace.get(namespace, {}))

    def names(self) -> set[tuple[str, str]]:
        with self._lock:
            return {(namespace, name) for namespace, names in self._by_namespace.items() for name in names}

    def run(self) -> None:
        while True:
            self._liveness.pause(self.follow())

    def follow(self) -> float:
        """Follows one watch to its end, and returns how long to pause before the next."""
        try:
            self._version = self._version or self._list()
            with closing(self._kubernetes.changes(self._kind, self._version)) as changes:
                for version, each, deleted in changes:
                    self._version = version
                    self._liveness.beat()
                    if each is not None:
                        self._set(_key(each), None if deleted else self._summarise(each))
        except KubernetesError as error:
            _log.warning("cannot watch each %s: %s", self._kind.__name__, error)
            # Listing every pod again would add to the load that the server is shedding.
            if not is_throttling(error):
                self._version = ""
            return max(_RETRY_S, retry_after_s(error))
        return _BETWEEN_WATCHES_S

    def _list(self) -> str:
        listing = self._kubernetes.list(self._kind, chunk_size=_PAGE, **self._scope)
        found = {}
        for each in listing:
            self._liveness.beat()
            found[_key(each)] = self._summarise(each)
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
