"""A lab's routers: Linux forwards, and a private FRR runs BGP. Each has network and mount namespaces."""

from __future__ import annotations

import json
import shlex
from collections.abc import Mapping
from pathlib import Path

from controller.model.fabric import Endpoint, Fabric
from mininet_labs import site_plan, wiring
from mininet_labs.hosts import OFFLOADS_OFF
from mininet_labs.system import Daemon, batch, run, wait_until

FRR_PROGRAMS = Path("/usr/lib/frr")
# Takes the place of ssh, for the controller.
REMOTE_SHELL = "router-shell"
_SETTINGS = [
    "net.ipv4.ip_forward=1",
    # The five-tuple, as in a switch. Policy 1 would reuse the hash of the sender's socket.
    "net.ipv4.fib_multipath_hash_policy=3",
    "net.ipv4.fib_multipath_hash_fields=0x37",
    "net.ipv4.conf.all.ignore_routes_with_linkdown=1",
    "net.ipv4.conf.all.send_redirects=0",
    "net.ipv4.icmp_errors_use_inbound_ifaddr=1",
]
# The kernel takes a dead link out of a next-hop group, and FRR 8.4 never puts it back.
_ZEBRA = "no zebra nexthop kernel enable\nno ip nht resolve-via-default\n"
# FRR keeps crash logs in /var/tmp, by process id, and would leave them there.
_PRIVATE_TMP = ("unshare", "--mount", "sh", "-c", 'mount -n -t tmpfs tmpfs /var/tmp && exec "$@"', "sh")


class Routers:
    """`processes` gives a process in each router's namespaces, where its ports already are."""

    def __init__(self, fabric: Fabric, processes: Mapping[int, int], folder: Path) -> None:
        self.daemons: dict[str, Daemon] = {}
        self.endpoints = {switch: _endpoint(fabric, switch) for switch in processes}
        self.controller_settings = {
            "WEFT_BGP_ADDRESSES": f"{site_plan.CONTROLLER},{site_plan.CONTROLLER_UNGUARDED}",
            "WEFT_BGP_PASSWORD": "",
            "WEFT_SSH": shlex.join(["sh", str(folder / REMOTE_SHELL)]),
        }
        self._fabric, self._processes, self._folder = fabric, processes, folder
        self._join_management_network()
        self._write_remote_shell()
        for switch in processes:
            self._configure(switch)
        zebras = {switch: self._start(switch, "zebra") for switch in processes}
        for switch, zebra in zebras.items():
            # A bgpd that finds no zebra waits before it tries again.
            zebra.wait_for(self._path(switch, "run/frr/zserv.api").exists)
            self._start(switch, "bgpd")

    def wait_converged(self) -> None:
        """Until every session is up, and no table has changed between two looks."""
        tables: list[object] = [None]

        def converged() -> bool:
            for daemon in self.daemons.values():
                daemon.check()
            if not all(map(self._sessions_are_up, self._processes)):
                return False
            tables.append([run(*self._enter(switch), "ip", "route") for switch in self._processes])
            return tables[-1] == tables[-2]

        wait_until(converged, "the routers' BGP to converge")

    def _sessions_are_up(self, switch: int) -> bool:
        if not self._path(switch, "run/frr/bgpd.vty").exists():
            return False
        summary = run(
            *self._enter(switch), "vtysh", "-H", "/dev/null", "-c", "show bgp ipv4 unicast summary json"
        )
        peers = json.loads(summary or "{}").get("peers", {})
        far_ends = (str(site_plan.link_address(link ^ 1)) for link in site_plan.trunks(self._fabric, switch))
        return all(peers.get(address, {}).get("pfxRcd") for address in far_ends)

    def _enter(self, switch: int) -> list[str]:
        return ["nsenter", f"--target={self._processes[switch]}", "--net", "--mount"]

    def _path(self, switch: int, path: str) -> Path:
        return Path(f"/proc/{self._processes[switch]}/root", path)

    def _join_management_network(self) -> None:
        lines = ["link add mgmt up type bridge"]
        for address in (site_plan.CONTROLLER, site_plan.CONTROLLER_UNGUARDED):
            lines.append(f"address add {address}/{site_plan.MANAGEMENT.prefixlen} dev mgmt")
        for switch, process in self._processes.items():
            name = f"mgmt{wiring.switch_number(self._fabric, switch)}"
            lines.append(f"link add {name} master mgmt up type veth peer name mgmt netns {process}")
        batch("ip", lines)

    def _write_remote_shell(self) -> None:
        cases = "".join(
            f'{endpoint.address}) exec {" ".join(self._enter(switch))} "$@";;\n'
            for switch, endpoint in self.endpoints.items()
        )
        script = f"router=$1\nshift\ncase $router in\n{cases}esac\nexit 255\n"
        (self._folder / REMOTE_SHELL).write_text(script)

    def _configure(self, switch: int) -> None:
        fabric, enter = self._fabric, self._enter(switch)
        run(*enter, "sysctl", *_SETTINGS)
        for link in fabric.links_from(switch).tolist():
            run(*enter, "ethtool", "--offload", wiring.interface(fabric, link), *OFFLOADS_OFF)
        batch("ip", site_plan.interfaces(fabric, switch), enter)
        batch("tc", site_plan.queues(fabric, switch), enter)
        # With folders of its own in the usual places, plain `vtysh` on a router finds that router.
        for folder in ("/run/frr", "/etc/frr"):
            run(*enter, "mount", "--no-mtab", "--mkdir", "-t", "tmpfs", "tmpfs", folder)
        files = {
            "vtysh": "",
            "zebra": _ZEBRA,
            "bgpd": site_plan.bgp_configuration(fabric, switch),
        }
        for name, text in files.items():
            path = self._path(switch, f"etc/frr/{name}.conf")
            path.write_text(text)
            path.chmod(0o644)

    def _start(self, switch: int, program: str) -> Daemon:
        name = f"{self._fabric.names[switch]} {program}"
        options = ["--vty_port=0", "--log=stdout", "--log-level=info"]
        command = [*self._enter(switch), *_PRIVATE_TMP, str(FRR_PROGRAMS / program), *options]
        log = self._folder / f"s{wiring.switch_number(self._fabric, switch)}.log"
        self.daemons[name] = Daemon(name, command, log)
        return self.daemons[name]


def _endpoint(fabric: Fabric, switch: int) -> Endpoint:
    options = {
        "interface": f"s{wiring.switch_number(fabric, switch)}p{{number}}",
    }
    return Endpoint("bgp", str(site_plan.management_address(fabric, switch)), options)
