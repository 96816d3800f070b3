"""Measures rates between a lab's hosts with iperf3."""

import itertools
import json
from contextlib import ExitStack
from dataclasses import dataclass

FRAME_BYTES = 1514
TCP_PAYLOAD_BYTES = 1448
UDP_PAYLOAD_BYTES = 1472
_ports = itertools.count(5201)


@dataclass(frozen=True)
class Traffic:
    """TCP (CUBIC) as fast as it will go; or UDP that ignores loss, at `udp_bps` in the topology's units."""

    source: str
    destination: str
    flows: int = 1
    dscp: int = 0
    udp_bps: float = 0

    @property
    def payload_share(self):
        return (UDP_PAYLOAD_BYTES if self.udp_bps else TCP_PAYLOAD_BYTES) / FRAME_BYTES


def measure(lab, seconds=6, warm_up=2, **parties):
    """Runs each party's list of Traffic, all at once, and returns the rate that each party's receivers saw.

    Rates are as an intent's are: in bit/s of whole frames, at the topology's speeds.
    """
    everything = [(party, traffic, next(_ports)) for party, each in parties.items() for traffic in each]
    with ExitStack() as stack:

        def start(host, *command):
            process = stack.enter_context(lab.start(host, *command))
            stack.callback(process.terminate)
            return process

        servers = [start(t.destination, *_server(port, warm_up + seconds + 60)) for _, t, port in everything]
        # The last second is left out too, because the senders do not all stop at one instant.
        clients = [
            start(t.source, *_client(t, port, lab, warm_up + seconds + 1)) for _, t, port in everything
        ]
        for process in servers + clients:
            assert process.stdout.readline() == "ready\n"
        for client in clients:
            client.stdin.close()
        rates = dict.fromkeys(parties, 0.0)
        for (party, traffic, _), server in zip(everything, servers, strict=True):
            report = json.loads(server.stdout.read())
            steady = [interval["sum"] for interval in report["intervals"][warm_up : warm_up + seconds]]
            assert len(steady) == seconds, f"{traffic}: {report.get('error')}"
            payload_bps = 8 * sum(each["bytes"] for each in steady) / sum(each["seconds"] for each in steady)
            rates[party] += payload_bps / traffic.payload_share * lab.scale
        return rates


def _server(port, lifetime_s):
    script = (
        f"timeout {lifetime_s} iperf3 --server --one-off --json --port {port} & "
        f"until ss -Hltn sport = {port} | grep -q .; do kill -0 $! || exit; sleep 0.05; done; "
        "echo ready; wait"
    )
    return "sh", "-c", script


def _client(traffic, port, lab, seconds):
    """It waits for its input to close, so that all start together however long each took to launch."""
    iperf3 = ["iperf3", "--client", traffic.destination, "--port", port, "--time", seconds, "--interval", 0]
    iperf3 += ["--parallel", traffic.flows, "--tos", traffic.dscp << 2]
    if traffic.udp_bps:
        payload_bps = traffic.udp_bps / lab.scale * traffic.payload_share / traffic.flows
        iperf3 += ["--udp", "--length", UDP_PAYLOAD_BYTES, "--bitrate", round(payload_bps)]
    else:
        iperf3 += ["--congestion", "cubic", "--length", "8K"]
    return "sh", "-c", 'echo ready; read -r go; exec "$@" >&2', "sh", *iperf3
