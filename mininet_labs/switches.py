"""Private software switches. They listen on fixed ports, so start them in a network namespace of their own.

`ports` maps a port number to an interface that exists and is up. Files go in `folder` and nowhere else.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from controller.model.fabric import Endpoint
from mininet_labs.buffers import enlarge_packet_sockets
from mininet_labs.system import START_TIMEOUT_S, Daemon, listens, run

# Each is a base, to which a switch adds its number. All stay below the ports that Linux gives to clients.
_GRPC_PORT = 10_000
_THRIFT_PORT = 14_000
_OPENFLOW_PORT = 18_000
BMV2_CPU_PORT = 510
# A switch that waits for the processor behind its own hosts drops packets that its queues would have kept.
_FAVOURED = ("nice", "-n", "-5")


class Bmv2:
    """One `simple_switch_grpc` with no pipeline. `number` counts from 1."""

    def __init__(
        self,
        folder: Path,
        number: int,
        ports: Mapping[int, str],
        target_options: Sequence[str] = (),
        pipeline: Path | None = None,
    ) -> None:
        self._listeners = grpc_port, thrift_port = _GRPC_PORT + number, _THRIFT_PORT + number
        options = {"device_id": str(number), "thrift_port": str(thrift_port)}
        options |= {"pipeline": str(pipeline)} if pipeline else {}
        self.endpoint = Endpoint("bmv2", f"127.0.0.1:{grpc_port}", options)
        command = [
            *_FAVOURED,
            "simple_switch_grpc",
            "--no-p4",
            f"--device-id={number}",
            f"--thrift-port={thrift_port}",
            # The default is a file in /tmp, which every lab would share.
            "--notifications-addr=inproc://notifications",
            "--log-console",
            "--log-level=warn",
            *(f"--interface={port}@{interface}" for port, interface in ports.items()),
            "--",
            *("--grpc-server-addr", self.endpoint.address),
            *("--cpu-port", str(BMV2_CPU_PORT)),
            *("--priority-queues", "8"),
            *target_options,
        ]
        self.daemon = Daemon("simple_switch_grpc", command, folder / f"s{number}.log")

    def wait_ready(self) -> None:
        self.daemon.wait_for(lambda: all(map(listens, self._listeners)))

    def stop(self) -> None:
        self.daemon.kill()


class OpenVswitch:
    """A database and one `ovs-vswitchd` on the userspace datapath. A namespace has room for only one."""

    def __init__(self, folder: Path) -> None:
        # With these variables, every Open vSwitch tool finds this instance and not the machine's.
        self.env = os.environ | {f"OVS_{kind}DIR": str(folder) for kind in ("RUN", "LOG", "DB", "SYSCONF")}
        self.daemons: list[Daemon] = []
        self._folder = folder
        try:
            run("ovsdb-tool", "create", env=self.env)
            self._start("ovsdb-server", "--remote=punix:db.sock").wait_for((folder / "db.sock").exists)
            self.vsctl("--retry", "--no-wait", "init")
            # Flows' counters lag behind the packets by this many milliseconds.
            self.vsctl("--no-wait", "set", "Open_vSwitch", ".", "other_config:max-revalidator=100")
            self._start("ovs-vswitchd", "--disable-system")
        except BaseException:
            self.stop()
            raise

    def add_bridge(self, number: int, ports: Mapping[int, str]) -> Endpoint:
        """Adds the bridge `s<number>`, which drops everything until a controller dials its endpoint."""
        bridge, listener = f"s{number}", _OPENFLOW_PORT + number
        steps = [
            f"add-br {bridge}",
            f"set bridge {bridge} datapath_type=netdev fail_mode=secure controller=@listener"
            f" protocols=OpenFlow13,OpenFlow14,OpenFlow15 other-config:datapath-id={number:016x}"
            " other-config:disable-in-band=true",
            f'--id=@listener create controller target="ptcp:{listener}:127.0.0.1"',
        ]
        for port, interface in ports.items():
            steps += [
                f"add-port {bridge} {interface} qos=@untouched",
                f"set interface {interface} ofport_request={port}",
            ]
        if ports:
            # The controller makes the queues, and ovs-vswitchd would otherwise remove them.
            steps.append("--id=@untouched create qos type=linux-noop")
        self.vsctl(*(word for step in steps for word in ("--", *step.split())))
        self.daemons[-1].wait_for(lambda: listens(listener))
        # The socket for sending is made on first use.
        run("ovs-ofctl", "-OOpenFlow13", "packet-out", bridge, "controller", "all", "00" * 60, env=self.env)
        enlarge_packet_sockets(self.daemons[-1].process.pid)
        return Endpoint("ovs", f"127.0.0.1:{listener}")

    def vsctl(self, *arguments: str) -> str:
        return run("ovs-vsctl", f"--timeout={START_TIMEOUT_S:.0f}", *arguments, env=self.env)

    def stop(self) -> None:
        for daemon in reversed(self.daemons):
            daemon.stop()

    def _start(self, program: str, *arguments: str) -> Daemon:
        command = [*_FAVOURED, program, *arguments, "--pidfile", "-vsyslog:off", "-vconsole:info"]
        self.daemons.append(Daemon(program, command, self._folder / f"{program}.log", self.env))
        return self.daemons[-1]
