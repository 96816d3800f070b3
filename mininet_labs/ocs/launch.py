"""Starts the emulator inside a lab, and injects its faults."""

from __future__ import annotations

import json
import secrets
import sys
import urllib.request
from pathlib import Path

from controller.devices.ocs.options import DEFAULT_PORT
from controller.model.fabric import Endpoint, Fabric, Kind
from intents.errors import InputError
from mininet_labs import wiring
from mininet_labs.system import Daemon, LabError, listens

_USERNAME = "weft"


class LabOptics:
    """One process serves every optical switch, each on a TCP port of its own."""

    def __init__(self, fabric: Fabric, folder: Path) -> None:
        self._fabric = fabric
        self._password = secrets.token_urlsafe()
        self.endpoints: dict[int, Endpoint] = {}
        password_file, description = folder / "ocs.password", folder / "ocs.json"
        switches = []
        for tcp_port, ocs in enumerate(fabric.optical_switches.tolist(), DEFAULT_PORT):
            links = fabric.links_from(ocs).tolist()
            stubs = [(int(fabric.link_port[link]), wiring.stub(link ^ 1)) for link in links]
            ports = max((port for port, _ in stubs), default=1)
            switches.append(
                {"tcp_port": tcp_port, "ports": ports, "stubs": stubs, "timing": fabric.ocs_timing[ocs]}
            )
            options = {"ports": str(ports), "username": _USERNAME, "password_file": str(password_file)}
            self.endpoints[ocs] = Endpoint("polatis", f"127.0.0.1:{tcp_port}", options)
        password_file.write_text(self._password)
        description.write_text(
            json.dumps({"username": _USERNAME, "password": self._password, "switches": switches})
        )
        command = [sys.executable, "-Pm", "mininet_labs.ocs", str(description)]
        self.daemon = Daemon("the OCS emulator", command, folder / "ocs.log")

    def wait_ready(self) -> None:
        self.daemon.wait_for(lambda: listens(DEFAULT_PORT + len(self.endpoints) - 1))

    def set_faults(self, name: str, api: str, dark: list[str], failed: list[str]) -> None:
        """Replaces a switch's faults. A port is its name or number, or the `switch:port` cabled to it."""
        from controller.devices.ocs.polatis import basic_authorization
        from mininet_labs.ocs.restconf import FAULTS

        ocs = wiring.find_node(self._fabric, name)
        if self._fabric.kind[ocs] != Kind.OCS:
            raise InputError(f"{name} is not an optical switch")
        faults = {"api": api, "dark": self._ports(ocs, dark), "failed": self._ports(ocs, failed)}
        request = urllib.request.Request(
            f"http://{self.endpoints[ocs].address}{FAULTS}",
            json.dumps(faults).encode(),
            {"Authorization": basic_authorization(_USERNAME, self._password)},
            method="PUT",
        )
        self.daemon.check()
        try:
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=10).close()
        except OSError as error:
            raise LabError(f"the emulator did not take the faults of {name}: {error}") from None

    def _ports(self, ocs: int, names: list[str]) -> list[int]:
        return [self._fabric.link_port.item(wiring.find_fibre(self._fabric, ocs, name)) for name in names]
