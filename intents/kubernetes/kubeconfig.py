"""Which cluster to use, and as whom. lightkube reads only one file, so several are merged here."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from lightkube import KubeConfig
from lightkube.config.kubeconfig import DEFAULT_KUBECONFIG, SingleConfig
from lightkube.exceptions import ConfigError

from intents.kubernetes.credentials import ExecPlugin

_KINDS = ("cluster", "context", "user")
_FILE_KEYS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


class ClusterAccess(NamedTuple):
    config: SingleConfig
    plugin: ExecPlugin | None = None


def find_access(kubeconfig: str | None) -> ClusterAccess:
    """The file given, or else $KUBECONFIG, or else the pod's service account, or else ~/.kube/config."""
    paths = (
        [kubeconfig] if kubeconfig else [*filter(None, os.environ.get("KUBECONFIG", "").split(os.pathsep))]
    )
    if not paths:
        with suppress(ConfigError, KeyError):
            return ClusterAccess(_current(KubeConfig.from_service_account()))
        paths = [DEFAULT_KUBECONFIG]
    files = [file for path in paths if (file := Path(path).expanduser().absolute()).exists()]
    if not files:
        raise ConfigError(f"there is no file {' or '.join(paths)}")
    name, entries = _merged(files)
    if not name:
        raise ConfigError(f"no current-context is set in {', '.join(map(str, files))}")
    try:
        return _access(name, entries)
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise ConfigError(f"the context {name!r} is malformed: {error}") from None


def _merged(files: Sequence[Path]) -> tuple[str, dict[tuple[str, str], Any]]:
    """The current context, and the entries by kind and name. The first file to give each wins."""
    current = ""
    entries: dict[tuple[str, str], Any] = {}
    for file in files:
        try:
            document = yaml.safe_load(file.read_bytes()) or {}
            current = current or str(document.get("current-context") or "")
            for kind in _KINDS:
                for each in document.get(f"{kind}s") or ():
                    entries.setdefault((kind, each["name"]), _anchored(each.get(kind) or {}, file.parent))
        except (yaml.YAMLError, TypeError, KeyError, AttributeError):
            # The parser's own message would quote the file, which holds secrets.
            raise ConfigError(f"{file} is not a kubeconfig file") from None
    return current, entries


def _anchored(entry: dict[str, Any], folder: Path) -> dict[str, Any]:
    """A relative path starts at the file that has it. A command with no slash is looked for on PATH."""
    entry = entry | {key: str(folder / entry[key]) for key in _FILE_KEYS if entry.get(key)}
    if os.sep in (command := (entry.get("exec") or {}).get("command", "")):
        entry["exec"] = entry["exec"] | {"command": str(folder / command)}
    return entry


def _access(name: str, entries: dict[tuple[str, str], Any]) -> ClusterAccess:
    def entry(kind: str, named: str) -> Any:
        if (kind, named) not in entries:
            raise ConfigError(f"no {kind} is named {named!r}")
        return entries[kind, named]

    context = entry("context", name)
    cluster = entry("cluster", context.get("cluster", ""))
    user = entry("user", context["user"]) if context.get("user") else {}
    if not cluster.get("server"):
        raise ConfigError(f"the cluster {context['cluster']!r} has no server")
    chosen = {"cluster": cluster, "user": user, "context": context | {"cluster": name, "user": name}}
    document = {f"{kind}s": [{"name": name, kind: each}] for kind, each in chosen.items()}
    config = _current(KubeConfig.from_dict(document | {"current-context": name}))
    uses_plugin = user.get("exec") and not (user.get("token") or user.get("tokenFile"))
    return ClusterAccess(config, ExecPlugin(user["exec"], cluster) if uses_plugin else None)


def _current(kubeconfig: KubeConfig) -> SingleConfig:
    config = kubeconfig.get()
    assert config is not None
    return config
