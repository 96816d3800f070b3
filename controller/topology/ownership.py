"""The `tenants`, `shared` and `agents` keys of a topology: who owns which hosts, and which run an agent."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

from controller.model.fabric import MAX_TENANT_LENGTH, Fabric, Kind, Tenancy
from controller.model.resolve import resolve_group
from controller.topology.notation import counted, some
from intents.documents import Node
from intents.syntax import hostlist
from intents.syntax.selectors import is_selector


def with_owners(fabric: Fabric, top: Mapping[str, Node], notes: list[str] | None) -> Fabric:
    """What `top` does not mention stays. Given `notes`, an unknown host is noted, not refused."""
    missing: list[str] | None = None if notes is None else []
    tenants, shared = dict(fabric.tenants), fabric.shared_hosts
    entries = top["tenants"].entries() if "tenants" in top else {}
    for name in entries:
        if not 0 < len(name) <= MAX_TENANT_LENGTH or not name.isprintable() or name != name.strip():
            raise top["tenants"].error(
                f"{name[:60]!r} cannot name a tenant; use 1 to {MAX_TENANT_LENGTH} printable characters, "
                "with no space at either end"
            )
        tenants.pop(name, None)
    owner = {host: name for name, tenancy in tenants.items() for host in tenancy.hosts}
    for name, entry in entries.items():
        given = entry.fields(optional=("hosts", "fenced"))
        hosts = _hosts(fabric, given["hosts"], missing) if "hosts" in given else ()
        for host in hosts:
            if owner.setdefault(host, name) != name:
                raise entry.error(f"{fabric.names[host]} belongs to {owner[host]} already")
        tenants[name] = Tenancy(hosts, "fenced" in given and given["fenced"].boolean())
    if "shared" in top:
        shared = _hosts(fabric, top["shared"], missing)
    for host in shared:
        if host in owner:
            blamed = top.get("shared") or entries[owner[host]]
            raise blamed.error(f"{fabric.names[host]} cannot both be shared and belong to {owner[host]}")
    if missing and notes is not None:
        notes.append(
            f"The import lacks {counted(len(missing), 'host')} of `tenants` or `shared` ({some(missing)})."
        )
    if "agents" in top:
        absent: list[str] | None = None if notes is None else []
        fabric = replace(fabric, agent_hosts=_hosts(fabric, top["agents"], absent))
        if absent and notes is not None:
            notes.append(f"The import lacks {counted(len(absent), 'host')} of `agents` ({some(absent)}).")
    return replace(fabric, tenants=tenants, shared_hosts=shared) if entries or "shared" in top else fabric


def listed(fabric: Fabric, hosts: Iterable[int]) -> str:
    return hostlist.compress(fabric.names[host] for host in hosts)


def _hosts(fabric: Fabric, node: Node, missing: list[str] | None) -> tuple[int, ...]:
    """A host's name means that host even if a group has it too, so that an export reads back."""
    hosts: set[int] = set()
    for item in node.items() if node.is_list else [node]:
        expression = item.text()
        with item.blame():
            whole = expression in fabric.groups or is_selector(expression)
            for name in dict.fromkeys([expression] if whole else hostlist.expand(expression)):
                host = fabric.node_by_name.get(name)
                if host is not None and fabric.kind[host] == Kind.HOST:
                    hosts.add(host)
                elif missing is not None and host is None and not whole and name not in fabric.groups:
                    missing.append(name)
                else:
                    hosts.update(resolve_group(fabric, name).tolist())
    return tuple(sorted(hosts))
