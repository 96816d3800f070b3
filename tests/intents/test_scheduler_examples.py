"""What docs/schedulers.md, slurm.md and kubernetes.md show."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest
import yaml

from intents import State
from intents.slurm.request import on_allocation, parse_request, request_in
from intents.slurm.site import Site
from intents.syntax import hostlist


def block(examples, page, language):
    text = (examples.parent / "docs" / page).read_text(encoding="utf-8")
    return re.search(rf"```{language}\n(.*?)```", text, re.DOTALL)[1]


def start(weft, examples, *words):
    env = os.environ | {"WEFT_HOME": str(weft.home)}
    return subprocess.Popen(words, cwd=examples.parent, env=env, stdout=subprocess.PIPE, text=True)


def run_job(weft, examples, *words):
    return start(weft, examples, sys.executable, "examples/schedulers/run_job.py", *words)


def test_the_python_example_prints_what_the_manual_shows(weft, examples):
    command, _, output = block(examples, "schedulers.md", "console").partition("\n")
    with run_job(weft, examples, *shlex.split(command)[3:]) as example:
        assert example.stdout.read() == output
    assert (example.returncode, weft.client.get("job-42").state) == (0, State.CANCELLED)


def test_the_python_example_stops_a_job_that_loses_its_booking(weft, examples):
    with run_job(weft, examples, "job", "gpu[05-14]", "4", "sleep", "60") as example:
        assert "active\n" in iter(example.stdout.readline, "")
        assert weft.client.cancel("job").state is State.CANCELLED
        assert "lost: CANCELLED" in example.stdout.read()
    assert example.returncode != 0


def test_the_python_example_reports_a_refusal(weft, examples):
    weft.book("1.6 Tbps between gpu[05-08] and gpu[13-16] for 1h", name="rival")
    with run_job(weft, examples, "job", "gpu[01,09]", "2", "true") as example:
        assert "refused: " in example.stdout.read()
    assert example.returncode == 3


@pytest.mark.lab
def test_the_grpcurl_example(weft, examples):
    if not shutil.which("grpcurl"):
        pytest.skip("needs grpcurl on PATH: conda-forge has it")
    with start(weft, examples, "bash", "-ec", block(examples, "schedulers.md", "sh")) as example:
        answers = [
            json.loads(each) for each in re.findall(r"^\{$.*?^\}$", example.stdout.read(), re.M | re.S)
        ]
    assert example.returncode == 0
    advice, held, _, _, ranks, released = answers
    assert advice["placements"][0]["hosts"] == "gpu[05-08]"
    assert (held["booking"]["state"], released["state"]) == ("STATE_HELD", "STATE_CANCELLED")
    assert [host["name"] for host in ranks["orders"][0]["hosts"]] == hostlist.expand("gpu[05-08]")


def test_ranks_give_each_host_s_nics_by_rail(start_weft):
    weft = start_weft("""
        hosts: {"gpu[1-3]": {}}
        switches: {"rail[1-2]": {}, spine: {}}
        links:
          - {a: "gpu[1-3]", b: "rail[1-2]", speed: 400Gbps}
          - {a: "rail[1-2]", b: spine, speed: 400Gbps}
    """)
    weft.book("ring 100Gbps on gpu[3,1,2] for 1h")
    (order,) = weft.client.ranks.of("job")
    assert [(host.name, [nic.rail for nic in host.nics]) for host in order.hosts] == [
        (name, [1, 2]) for name in ("gpu3", "gpu1", "gpu2")
    ]
    # Addresses aggregate by leaf, so each rail is one subnet.
    subnets = {(nic.rail, nic.address.rpartition(".")[0]) for host in order.hosts for nic in host.nics}
    assert len(subnets) == len({subnet for _, subnet in subnets}) == 2


def test_the_slurm_manual_s_requests_are_valid(examples, tmp_path):
    site, parts = Site("lab", tmp_path), [hostlist.expand("gpu[01-08]"), hostlist.expand("gpu[09-16]")]
    for comment in block(examples, "slurm.md", "text").splitlines():
        assert on_allocation(parse_request(request_in(comment), site), parts, site).groups


def test_the_kubernetes_manual_shows_the_example_that_is_tested(examples):
    example = next(yaml.safe_load_all((examples / "schedulers/training-job.yaml").read_text()))
    assert yaml.safe_load(block(examples, "kubernetes.md", "yaml")) == example
