"""The monitoring that a site would have: node_exporter and lldpd on each router, and one Prometheus.

The exporters listen on the lab's management network, and Prometheus on the lab's own loopback.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from controller.devices.prometheus import lldp_textfile
from controller.model.fabric import Fabric
from mininet_labs import site_plan, wiring
from mininet_labs.requirements import require_monitoring
from mininet_labs.system import Daemon, listens, run

_PROMETHEUS_PORT, _EXPORTER_PORT = 9090, 9100
_SCRAPE_S = 1
# Each router has its own.
_FOLDER = "/run/lldpd"
_SOCKET = f"{_FOLDER}/socket"
_LIST_NEIGHBOURS = f"lldpcli -u {_SOCKET} -f json0 show neighbors"
_EXPORT_NEIGHBOURS = f'while sleep {_SCRAPE_S}; do {_LIST_NEIGHBOURS} | "$@" {_FOLDER}/lldp.prom; done'


class LabMonitoring:
    """`processes` gives a process in each router's namespaces. `section` is for weft.yaml."""

    def __init__(self, fabric: Fabric, processes: Mapping[int, int], folder: Path) -> None:
        require_monitoring()
        self.daemons: dict[str, Daemon] = {}
        self.section = {
            "url": f"http://127.0.0.1:{_PROMETHEUS_PORT}",
            "port_pattern": r"s\d+p(\d+)",
            "interval": f"{500 * _SCRAPE_S}ms",
            "stale_after": f"{10 * _SCRAPE_S}s",
        }
        self._fabric, self._folder = fabric, folder
        for switch, process in processes.items():
            self._start_on(switch, process)
        self._start_prometheus(list(processes))
        for daemon in self.daemons.values():
            daemon.check()

    def _start_on(self, switch: int, process: int) -> None:
        name, number = self._fabric.names[switch], wiring.switch_number(self._fabric, switch)
        enter = ["nsenter", f"--target={process}", "--net", "--mount"]
        run(*enter, "mount", "--no-mtab", "--mkdir", "-t", "tmpfs", "-o", "mode=755", "tmpfs", _FOLDER)
        settings = Path(f"/proc/{process}/root{_FOLDER}/lldpd.conf")
        quoted = json.dumps(name, ensure_ascii=False)
        settings.write_text(f"configure system hostname {quoted}\nconfigure lldp tx-interval 1\n", "utf-8")
        settings.chmod(0o644)
        commands = {
            "lldpd": ["lldpd", "-d", "-u", _SOCKET, "-O", f"{_FOLDER}/lldpd.conf", "-I", f"s{number}p*"],
            "lldp_textfile": [
                "sh",
                "-c",
                _EXPORT_NEIGHBOURS,
                "sh",
                sys.executable,
                "-IS",
                lldp_textfile.__file__,
            ],
            "node_exporter": [
                "prometheus-node-exporter",
                f"--web.listen-address={self._target(switch)}",
                "--web.disable-exporter-metrics",
                "--collector.disable-defaults",
                *(f"--collector.{each}" for each in ("netdev", "netclass", "textfile")),
                f"--collector.textfile.directory={_FOLDER}",
            ],
        }
        log = self._folder / f"s{number}-monitoring.log"
        for program, command in commands.items():
            self.daemons[f"{name} {program}"] = Daemon(f"{name}'s {program}", [*enter, *command], log)

    def _start_prometheus(self, switches: list[int]) -> None:
        targets = [
            {"targets": [self._target(switch)], "labels": {"instance": self._fabric.names[switch]}}
            for switch in switches
        ]
        job = {"job_name": "routers", "scrape_interval": f"{_SCRAPE_S}s", "static_configs": targets}
        (settings := self._folder / "prometheus.yml").write_text(
            json.dumps({"scrape_configs": [job]}, ensure_ascii=False), "utf-8"
        )
        command = [
            "prometheus",
            f"--config.file={settings}",
            f"--storage.tsdb.path={self._folder / 'prometheus'}",
            "--storage.tsdb.retention.time=6h",
            f"--web.listen-address=127.0.0.1:{_PROMETHEUS_PORT}",
        ]
        self.daemons["prometheus"] = Daemon("Prometheus", command, self._folder / "prometheus.log")
        self.daemons["prometheus"].wait_for(partial(listens, _PROMETHEUS_PORT))

    def _target(self, switch: int) -> str:
        return f"{site_plan.management_address(self._fabric, switch)}:{_EXPORTER_PORT}"
