"""A small intent cannot make Weft build anything huge, and a large one that is in earnest still works."""

import tracemalloc
from dataclasses import replace

import pytest

from controller.model import resolve
from controller.model.percentages import with_rates
from controller.model.resolve import make_request, resolve_ranks
from controller.model.traffic import expand, hosts_of
from intents import InputError, read_intents
from intents.model import Among, Collective, Dimension, Hose, Intent, Job, Pair, Pairs, Parallelism, Pattern
from intents.syntax import hostlist
from intents.validation import validate
from tests.support.controller import LEAF_SPINE, fabric_of

SMALL = fabric_of(LEAF_SPINE)
# g4 is a million hosts.
NESTED = {"g0": "gpu[01-16]"} | {f"g{k}": ",".join([f"g{k - 1}"] * 16) for k in range(1, 5)}
COPIES = {f"c{k}": "g4,g4"[: 2 + k % 2] for k in range(400)}


def asking(*demands, **groups):
    return Intent(demands=demands, duration_us=1, groups=groups)


def rails(hosts):
    links = [{"a": f"h[1-{hosts}]", "b": f"leaf{rail}", "speed": "400Gbps"} for rail in range(8)]
    links.append({"a": "leaf[0-7]", "b": "spine", "speed": "400Gbps"})
    switches = {"leaf[0-7]": {}, "spine": {}}
    return fabric_of({"hosts": {f"h[1-{hosts}]": {}}, "switches": switches, "links": links})


def peak_mib(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1] / 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("step", [with_rates, hosts_of, expand])
@pytest.mark.parametrize(
    ("intent", "cause"),
    [
        (asking(Among("c[0-399]", percent=1), **NESTED, **COPIES), "limit of"),
        (asking(*(Among(name, percent=1) for name in COPIES), **NESTED, **COPIES), "limit of 2,097,152"),
        (
            asking(Pairs(tuple(Pair(name, "g4") for name in COPIES), 0, percent=1), **NESTED, **COPIES),
            "limit",
        ),
        (asking(Among("x" * 240 + "[1-1000000]", percent=1)), "no host or group is named"),
    ],
)
def test_repeats_and_ranges_are_refused_before_they_are_built(step, intent, cause):
    def refused():
        with pytest.raises(InputError, match=cause):
            validate(intent)
            step(SMALL, intent)

    assert peak_mib(refused) < 64


def test_nics_and_gpus_count_over_all_demands():
    fabric, data = rails(512), (Dimension(Parallelism.DATA, None, 1),)
    with pytest.raises(InputError, match="limit of 2,097,152 NICs"):
        expand(fabric, asking(*[Collective(Pattern.TREE, "h[1-512]", 1)] * 513))
    with pytest.raises(InputError, match="limit of 524,288 GPUs"):
        expand(fabric, asking(*[Job("h[1-512]", data, gpus_per_host=128)] * 9))


def test_the_jobs_of_an_intent_share_the_pairs_that_it_may_name():
    fabric = rails(128)
    dimensions = (Dimension(Parallelism.DATA, None), Dimension(Parallelism.EXPERT, 1024))
    job = Job("h[1-128]", dimensions, budget_bps=10**9)

    def pairs(jobs):
        return sum(
            len(phase.source) for each in expand(fabric, asking(*[job] * jobs)) for phase in each.phases()
        )

    assert pairs(1) > 100_000
    assert pairs(100) <= 2**21


def test_a_hundred_thousand_gpus_are_within_the_limits():
    fabric, hosts = rails(12_800), "h[1-12800]"
    dimensions = (Dimension(Parallelism.TENSOR, 8), Dimension(Parallelism.DATA, None, 10**9))
    pairs = Pairs(tuple(Pair(f"h{k}", f"h{k + 1}") for k in range(1, 12_800, 10)), 1)
    intent = asking(Job(hosts, dimensions), Among(hosts, percent=10), pairs)
    validate(intent)
    job, among, paired = expand(fabric, with_rates(fabric, intent))
    assert (len(job.source), len(among.nics), len(paired.source)) == (102_400, 102_400, 10_240)
    validate(asking(Pairs(tuple(Pair(f"gpu{k:06}", f"gpu{k + 1:06}") for k in range(102_400)), 1)))


@pytest.mark.parametrize("demands", [10, 100])
def test_a_selector_is_worked_out_once_for_an_intent(monkeypatch, demands):
    calls, select = [], resolve.select_hosts
    monkeypatch.setattr(resolve, "select_hosts", lambda *given: calls.append(given) or select(*given))
    groups = {f"g{k}": "rack=r1" for k in range(demands)}
    assert len(expand(SMALL, asking(*(Hose(name, "rack=r2", 1) for name in groups), **groups))) == 2 * demands
    assert len(calls) == 2


@pytest.mark.parametrize(
    ("intent", "cause"),
    [
        (asking(Among("A", 1), **{"x" * 1025: "A"}), "a group's name is longer than the limit of 1,024"),
        (asking(Among("A", 1), **{f"g{k}": "A" for k in range(16_385)}), "at most 16,384 groups"),
        (asking(Among("A," * 2**21, 1)), "limit of 3 MiB"),
        (asking(*[Among("é," * 2**10, 1)] * 1024), "limit of 3 MiB"),
        (asking(Among("rack=" + "r" * 1025, 1)), "a label is longer"),
        (asking(Collective(Pattern.RING, "A", 1, scale_up_domain="r" * 1025)), "the label is longer"),
        (asking(*(Among(f"a!={k}," + "!b," * 99, 1) for k in range(100))), "limit of 8,192 requirements"),
        (asking(Among("a=" + " " * 10**6 + "(", 1)), "is not a label requirement"),
        (asking(Among("gpu[" + "x" * 10**6 + "]", 1)), "is not a number or a range"),
        (asking(Among("A", 1), **{"(kept) A": "gpu01"}), "must not start with"),
    ],
)
def test_long_text_gets_a_short_refusal(intent, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        make_request(1, replace(intent, start_us=0), 0)
    assert len(str(refusal.value)) < 600


def test_a_candidate_for_placement_cannot_be_far_larger_than_the_fabric():
    with pytest.raises(InputError, match="16 times as many hosts"):
        resolve_ranks(SMALL, "g2", NESTED)


def test_reading_a_file_checks_the_total_before_it_looks_through_a_list(monkeypatch, tmp_path):
    monkeypatch.setattr(hostlist, "names", lambda text: iter(()))
    demands = ", ".join(f'{{among: "n{k}-[1-1000000]", bandwidth: 1G}}' for k in range(3))
    file = tmp_path / "job.yaml"
    file.write_text(f"groups: {{A: gpu01}}\nintents:\n- {{duration: 1h, demands: [{demands}]}}")
    with pytest.raises(InputError, match="limit of 2,097,152 hosts"):
        read_intents(file)


@pytest.mark.parametrize("brackets", [20, 200])
def test_brackets_with_one_number_cost_nothing_for_each_name(monkeypatch, brackets):
    calls, numbers = [], hostlist._numbers
    monkeypatch.setattr(hostlist, "_numbers", lambda ranges: calls.append(ranges) or numbers(ranges))
    names = hostlist.expand("n" + "[1]" * brackets + "-[1-2]-[001-500]-[7]")
    assert [name[brackets + 1 :] for name in names[:3]] == ["-1-001-7", "-2-001-7", "-1-002-7"]
    assert len(calls) < brackets + 2 * len(names)
