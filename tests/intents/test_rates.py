"""`among`, percentages, `max`, limits and job budgets, through every way of writing an intent."""

import re
from dataclasses import replace

import pytest

from intents import (
    BOOKED,
    MAX,
    Among,
    Assurance,
    Collective,
    Decision,
    Dimension,
    Framework,
    Hose,
    InputError,
    Intent,
    Job,
    Parallelism,
    Pattern,
    Transfer,
    parse_sentence,
    rescale,
    validate,
)
from intents.answers import Enforcer
from intents.documents import from_data
from intents.proto.weft.v1 import intent_pb2 as pb
from intents.proto.weft.v1 import intent_service_pb2
from intents.syntax.files import intent_from_node
from intents.syntax.reading import parse_intents
from intents.syntax.writing import describe, describe_offer, describe_rates, to_document
from intents.wire.messages import from_message, to_message

G = 10**9
HOUR_US = 3600 * 10**6
DEGREES = (Dimension(Parallelism.TENSOR, 8), Dimension(Parallelism.PIPELINE, 4))
KINDS = [
    "among: A",
    "between: [A, B]",
    "from: A, to: B",
    "collective: all-gather, hosts: A",
    "pairs: [[a, b]]",
    "inference: {prefill: A, decode: B}",
    "hosts: A, parallelism: {tensor: 8, data: {}}, order: [data, tensor]",
    "hosts: A, parallelism: {tensor: 8, expert: 2}, framework: Megatron",
    "hosts: A, parallelism: {}, framework: megatron",
]
BY_DIMENSION = "hosts: A, parallelism: {pipeline: {degree: 2, bandwidth: 40G}, data: {bandwidth: 100G}}"
WITH_TOOLS = "inference: {prefill: A, decode: B, tools: C, tools_bandwidth: 20G}"


def read(fields):
    (located,) = parse_intents(f"{{{fields}, duration: 1h}}")
    return located.intent


def hour(*demands, **fields):
    return Intent(demands=demands, duration_us=HOUR_US, **fields)


def through_wire(intent):
    return from_message(Intent, pb.Intent.FromString(to_message(pb.Intent, intent).SerializeToString()))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("rest", "expected"),
    [
        ("bandwidth: 200Gbps, limit: 300Gbps", (200 * G, None, None, 300 * G)),
        ("bytes: 1GB, deadline: 1s, assurance: adaptive", (8 * G, None, None, None)),
        ("bandwidth: 33.3333333 %, limit: booked", (0, 33.3333333, None, BOOKED)),
        ("bandwidth: 100%", (0, 100, None, None)),
        ("bandwidth: max", (0, 100, 1, None)),
        ("bandwidth: MAX, min_bandwidth: 5G", (0, 100, 5 * G, None)),
    ],
)
def test_every_demand_takes_every_rate_and_reads_back(kind, rest, expected):
    intent = read(f"{kind}, {rest}")
    (demand,) = intent.demands
    assert (demand.bandwidth_bps, demand.percent, intent.min_bandwidth_bps, intent.limit) == expected
    assert intent_from_node(from_data(to_document(intent))) == intent == through_wire(intent)


@pytest.mark.parametrize(
    ("sentence", "expected"),
    [
        ("200 Gbps among gpu[01-16]", hour(Among("gpu[01-16]", 200 * G))),
        ("Max among A, max latency 5us", hour(Among("A", percent=MAX), max_latency_ns=5000)),
        ("max among A at least 1G", hour(Among("A", percent=100), min_bandwidth_bps=G)),
        ("all-reduce max on A", hour(Collective(Pattern.ALL_REDUCE, "A", 0, percent=MAX))),
        ("reduce scatter among A at max", hour(Collective(Pattern.REDUCE_SCATTER, "A", 0, percent=MAX))),
        ("ring all-reduce 1G among A", hour(Collective(Pattern.RING, "A", G))),
        ("95% between a and b, adaptive", hour(Hose("a", "b", 0, percent=95), assurance=Assurance.ADAPTIVE)),
        ("from a to b at 12,5 percent", hour(Transfer("a", "b", 0, percent=12.5))),
        ("1G among A with limit 2 Gbps", hour(Among("A", G), limit=2 * G)),
        ("1G among A limited to booked", hour(Among("A", G), limit=BOOKED)),
        ("1G between limit and max", hour(Hose("limit", "max", G))),
        ("1G from group adaptive to group limit", hour(Transfer("adaptive", "limit", G))),
    ],
)
def test_sentences(sentence, expected):
    assert parse_sentence(f"{sentence} for 1h") == expected == through_wire(expected)


def test_a_schedulers_sentence_needs_only_a_rate():
    assert parse_sentence("50% for 1h", hosts="all") == hour(Among("all", percent=50))


@pytest.mark.parametrize(
    "text", ["max among A", "all-reduce 12.5% on A, limit booked", "1 Gbps among A, limit 2 Gbps"]
)
def test_an_intent_is_described_as_it_was_said(text):
    assert describe(parse_sentence(f"{text} for 1h")) == text


def test_max_is_one_intent_in_a_file_in_python_and_over_grpc():
    expected = hour(Job("A", DEGREES, framework=Framework.MEGATRON, percent=100), min_bandwidth_bps=1)
    assert read("hosts: A, framework: megatron, parallelism: {tensor: 8, pipeline: 4}") == expected
    assert hour(Job("A", DEGREES, framework=Framework.MEGATRON)) == expected
    job = to_message(pb.Intent, expected).demands[0].job
    for demand in (pb.Demand(job=job), pb.Demand(job=job, max=True)):
        assert from_message(Intent, pb.Intent(demands=[demand], duration={"seconds": 3600})) == expected
    assert "min_bandwidth" not in to_document(expected)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ("among: A", "'bandwidth' is missing"),
        ("among: A, hosts: B, bandwidth: 1G", "hosts: does not go with among"),
        ("among: A, bandwidth: 0%", "bandwidth: '0%' is out of range"),
        ("among: A, bandwidth: 100.1%", "bandwidth: '100.1%' is out of range"),
        ("among: A, bandwidth: -5%", "is negative"),
        ("among: A, bandwidth: 50% Gbps", "is not a percentage"),
        ("among: A, bandwidth: most", "such as 400Gbps, 50% or max"),
        ("among: A, bandwidth: 2G, limit: 1G", "limit: is below the bandwidth wanted, 2 Gbps"),
        ("among: A, bandwidth: 5%, limit: 1G, min_bandwidth: 2G", "limit: is below min_bandwidth"),
        ("among: A, bandwidth: 2G, limit: 75%", "limit: '75%' is not a limit"),
        ("demands: [{among: A, bandwidth: 5%}, {among: B, bandwidth: max}]", "[1].bandwidth: max cannot go"),
        ("demands: [{among: A, bandwidth: 1G}, {hosts: B, parallelism: {data: 2}}]", "a job with no rates"),
        (f"{WITH_TOOLS}, bandwidth: max", "max cannot go with tools_bandwidth"),
        (f"{BY_DIMENSION}, bandwidth: 1G", "parallelism.pipeline: has a rate of its own"),
        (f"{BY_DIMENSION}, bandwidth: max", "parallelism.pipeline: has a rate of its own"),
        ("hosts: A, parallelism: {data: {bandwidth: 5%}}", "put it beside parallelism"),
        ("hosts: A, parallelism: {}", "needs at least one dimension"),
        ("hosts: A, parallelism: {expert: 2}", "give the data dimension too"),
        ("hosts: A, parallelism: {data: 2}, framework: megatorn", "did you mean 'megatron'?"),
        ("hosts: A, parallelism: {data: 2}, framework: megatron, order: [data]", "order: does not go with"),
    ],
)
def test_errors_name_the_cause(fields, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read(fields)


@pytest.mark.parametrize(
    ("intent", "message"),
    [
        (hour(Among("A")), "bandwidth: must be a whole number"),
        (hour(Among("A", G, percent=50)), "not both"),
        (hour(Among("A", G, percent=MAX)), "not both"),
        (hour(Job("A", DEGREES, budget_bps=G, percent=50)), "not both"),
        (hour(Job("A", DEGREES, budget_bps=-1)), "bandwidth: must be a whole number"),
        (hour(Among("A", percent=0.0)), "above 0 and at most 100"),
        (hour(Among("A", percent=float("nan"))), "above 0 and at most 100"),
        (hour(Among("A", percent=MAX), Among("B", G)), "max cannot go with a demand with a fixed rate"),
        (hour(Among("A", G), limit=0), "limit: must be a whole number"),
    ],
)
def test_python_and_grpc_get_the_same_errors(intent, message):
    for each in (intent, through_wire(intent)):
        with pytest.raises(InputError, match=message):
            validate(each)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("bandwidth", ["50%", "200G"])
def test_an_offer_replaces_a_rate_or_a_percentage(kind, bandwidth):
    intent = read(f"{kind}, bandwidth: {bandwidth}, limit: 300G")
    assert rescale(intent, 7 * G) == read(f"{kind}, bandwidth: 7G, limit: 300G")
    assert rescale(intent, 400 * G) == read(f"{kind}, bandwidth: 400G, limit: 400G")


def test_a_percentage_keeps_in_proportion_and_never_above_the_offer():
    second = rescale(hour(Among("A", 8 * G), Among("B", percent=50)), 2 * G).demands[1]
    assert 12.499 < second.percent < 12.5


def test_an_offer_for_a_percentage_that_leads_other_rates_is_a_minimum():
    intent = hour(Among("A", percent=50), Among("B", G))
    assert rescale(intent, 7 * G) == replace(intent, min_bandwidth_bps=7 * G)
    assert describe_offer(intent, 7 * G) == "7 Gbps (the other rates in proportion)"


def test_every_rate_is_described():
    intent = read(f"demands: [{{{BY_DIMENSION}}}, {{{WITH_TOOLS}, bandwidth: 800G}}]")
    halved = "pipeline 20 Gbps, data 50 Gbps; 400 Gbps, tools 10 Gbps"
    assert describe_rates(intent, [20 * G, 400 * G]) == describe_offer(intent, 20 * G) == halved


def test_a_decision_keeps_what_is_held_and_that_it_is_only_a_ring():
    decision = Decision(
        name="job",
        admitted=True,
        enforced_by=Enforcer.TWIN,
        assurance=Assurance.ADAPTIVE,
        ring_only=True,
        held_bps=(G, 2 * G),
    )
    assert from_message(Decision, to_message(intent_service_pb2.Decision, decision)) == decision
