"""A lab's agents: an ordinary `weft-agent` on each host, which reaches the controller by its Unix socket."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import yaml

from controller.model.fabric import Fabric
from controller.model.resolve import resolve_group
from controller.topology.ownership import listed
from intents.access import AGENT_ROLE
from intents.client import Client
from intents.client.errors import NotFound
from mininet_labs.system import Daemon, LabError, run, wait_until

_AGENT = (sys.executable, "-Pm", "intents.agent")


class LabAgents:
    """`enter` gives the command prefix that runs a program on a host."""

    def __init__(self, fabric: Fabric, enter: Callable[[int], list[str]], folder: Path) -> None:
        self._fabric, self._enter, self._folder = fabric, enter, folder
        self._hosts: list[int] = list(fabric.agent_hosts) or fabric.hosts.tolist()
        self._running: dict[int, Daemon] = {}

    @property
    def daemons(self) -> dict[str, Daemon]:
        return {daemon.name: daemon for daemon in self._running.values()}

    def start(self, group: str = "") -> None:
        """On these hosts and no others. Returns when each enforces its policy."""
        hosts = sorted(resolve_group(self._fabric, group).tolist()) if group else self._hosts
        with Client() as weft:
            self._declare(weft, listed(self._fabric, hosts))
            self._remove(self._running.keys() - hosts)
            for host in hosts:
                if host not in self._running or not self._running[host].running:
                    self._running[host] = self._launch(weft, host)

            def in_sync() -> bool:
                for daemon in self._running.values():
                    daemon.check()
                status = weft.fabric.status()
                return status.agents_in_sync == status.agents and status.switches_in_sync == status.switches

            try:
                wait_until(in_sync, "the agents")
            except LabError as error:
                problems = (f"; {host}: {each}" for host, each in weft.fabric.status().agent_problems.items())
                raise LabError(f"{error}{''.join(problems)}") from None

    def stop(self) -> None:
        """Leaves the hosts as if they had never had agents."""
        with Client() as weft:
            self._declare(weft, "")
        self._remove(set(self._running))

    def _remove(self, hosts: set[int]) -> None:
        for host in hosts:
            self._running.pop(host).stop()
            run(*self._enter(host), *_AGENT, "remove", self._state_option(host))

    def _launch(self, weft: Client, host: int) -> Daemon:
        name, token = self._fabric.names[host], f"lab-agent-{host}"
        with suppress(NotFound):
            weft.access.revoke_token(token)
        _, secret = weft.access.create_token(token, AGENT_ROLE, host=name)
        command = [*self._enter(host), *_AGENT, "run", self._state_option(host)]
        env = os.environ | {"WEFT_TOKEN": secret, "WEFT_ADDRESS": ""}
        return Daemon(f"{name} agent", command, self._folder / f"agent{host}.log", env)

    def _state_option(self, host: int) -> str:
        return f"--state={self._folder / f'agent{host}'}"

    @staticmethod
    def _declare(weft: Client, hosts: str) -> None:
        document = yaml.safe_load(weft.fabric.export_topology())
        if document.pop("agents", "") != hosts:
            weft.healing.apply_topology(json.dumps(document | ({"agents": hosts} if hosts else {})))
