"""`weft kubernetes`."""

from __future__ import annotations

import importlib.util
import logging
import re
import signal
import sys
from pathlib import Path

import click

from controller.cli import options
from controller.cli.output import say
from intents.errors import InputError, WeftError

_kubeconfig_option = click.option(
    "--kubeconfig",
    type=options.FILE,
    metavar="FILE",
    help="By default $KUBECONFIG, or the pod's service account.",
)


@click.group("kubernetes")
def command() -> None:
    """Book the network for pods, through FabricIntent resources.

    \b
    Example:
      weft kubernetes operator --kubeconfig ~/.kube/config
    """


@command.command()
@_kubeconfig_option
@click.option("--cluster", default="default", show_default=True, help="Tells apart clusters that share Weft.")
@click.option(
    "--max-priority", default=0, show_default=True, help="The most that a FabricIntent may ask for."
)
@click.option(
    "--shared-group",
    "shared",
    multiple=True,
    metavar="NAME",
    help="A topology's group that pods may book to.",
)
@click.option(
    "--ignore-network",
    "ignored",
    multiple=True,
    metavar="NAME",
    help="A pod network that is tunnelled or is not on the fabric: NAMESPACE/NAME, or `default`.",
)
@click.option("--health-address", metavar="[HOST]:PORT", help="Answer a liveness probe at /healthz.")
def operator(
    kubeconfig: str | None,
    cluster: str,
    max_priority: int,
    shared: tuple[str, ...],
    ignored: tuple[str, ...],
    health_address: str | None,
) -> None:
    """Keep a booking for each FabricIntent, on the nodes of its pods.

    \b
    Example:
      weft kubernetes operator --cluster east --max-priority 10 --shared-group storage
    """
    if not re.fullmatch(r"[\w.-]{1,40}", cluster):
        raise InputError("use up to 40 letters, digits, dots and hyphens", field="--cluster")
    probe = None if health_address is None else _host_and_port(health_address)
    _prepare()
    from intents.kubernetes import api
    from intents.kubernetes.liveness import Liveness, serve_probe
    from intents.kubernetes.spec import Rules
    from intents.kubernetes.watching import Operator

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("intents").setLevel(logging.INFO)
    rules = Rules(cluster, max_priority, frozenset(shared), frozenset(ignored))
    liveness = Liveness()
    if probe:
        serve_probe(liveness, *probe)
    Operator(api.connect(kubeconfig), options.connect(timeout_s=30), rules, liveness).run()


@command.command()
@click.argument("name")
@_kubeconfig_option
@click.option("-n", "--namespace", help="By default, the pod's own.")
@click.option("--node", envvar="NODE_NAME", show_envvar=True, help="Also wait until this node is booked.")
@click.option(
    "--timeout", "timeout_s", type=options.parse_seconds, default="10m", show_default=True, metavar="DURATION"
)
@click.option(
    "--env-file", type=options.FILE, metavar="FILE", help="Write the job's environment, for `. FILE`."
)
def wait(
    name: str,
    kubeconfig: str | None,
    namespace: str | None,
    node: str | None,
    timeout_s: float,
    env_file: str | None,
) -> None:
    """Exit 0 once the FabricIntent NAME is ACTIVE. For an init container; it needs no Weft token.

    \b
    Example:
      weft kubernetes wait train --timeout 5m --env-file /weft/env
    """
    _prepare()
    from intents.kubernetes import api
    from intents.kubernetes.environment import pod_script
    from intents.kubernetes.waiting import wait_until_ready

    kubernetes = api.connect(kubeconfig)
    status = wait_until_ready(kubernetes, namespace or kubernetes.namespace, name, node, timeout_s, say)
    if env_file:
        try:
            Path(env_file).write_text(pod_script(status, node), encoding="utf-8")
        except OSError as error:
            raise WeftError(f"cannot write {env_file}: {error.strerror}") from None


def _host_and_port(address: str) -> tuple[str, int]:
    match = re.fullmatch(r"(.*):([0-9]{1,5})", address)
    if not match or not 0 < int(match[2]) < 65536:
        raise InputError(f"{address!r} is not an address such as :8081", field="--health-address")
    return match[1].strip("[]"), int(match[2])


def _prepare() -> None:
    if importlib.util.find_spec("lightkube") is None:
        raise WeftError("this needs the kubernetes extra: pip install 'weft-fabric[kubernetes]'")
    # A container's first process ignores SIGTERM unless it has a handler.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
