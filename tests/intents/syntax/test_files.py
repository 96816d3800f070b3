import json
import re

import pytest

from intents import Dimension, Hose, InputError, Match, Parallelism, PortRange, read_intents, rescale
from intents.documents import from_data
from intents.model import Intent
from intents.proto.weft.v1 import intent_pb2
from intents.syntax.files import intent_from_node
from intents.syntax.reading import parse_intents
from intents.syntax.writing import to_document
from intents.wire.messages import from_message, to_message

FILE = """\
groups:
  équipe: [gpu01, "gpu[02-04]"]
  unused: gpu09
intents:
  - name: 訓練
    between: [équipe, {rack: r2}]
    bandwidth: 1.6Tbps
    duration: 2h
"""
EVERYTHING = """\
name: all
demands:
  - {between: [A, B], bandwidth: 1000000001bps, match: {protocol: roce, dscp: 0}}
  - {from: A, to: B, bytes: 1GB, deadline: 1s, match: {protocol: 6, source_ports: 1-9}}
  - {collective: all-reduce, hosts: A, bandwidth: 1G, scale_up_domain: nvl}
  - {pairs: [[a, b], [b, c]], bandwidth: 1G}
  - hosts: A
    parallelism: {data: {bandwidth: 3G}, tensor: 8, pipeline: {degree: 2, bandwidth: 1G}, expert: 4}
    order: [tensor, data, pipeline]
    gpus_per_host: 8
    scale_up_domain: 72
  - {inference: {prefill: A, decode: B, tools: C, tools_bandwidth: 1G}, bandwidth: 4G}
groups: {A: "n[1-2]"}
start: 2031-03-01T10:00:00.000001Z
end: 2031-03-01T12:00:00Z
min_bandwidth: 1G
max_latency: 1500ns
priority: -3
protect: yes
assurance: SPRAYED
balancing: packet
isolate: true
circuits: never
hold: 5m
lease: 30s
preempt: true
preemption_notice: 0s
sample_every: 0
"""


def read(text):
    return [located.intent for located in parse_intents(text, file="f.yaml")]


def test_an_intent_keeps_the_groups_that_it_uses():
    (intent,) = read(FILE)
    assert intent.demands == (Hose("équipe", "rack=r2", 1_600_000_000_000),)
    assert intent.groups == {"équipe": "gpu01,gpu[02-04]"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_however_it_was_saved(tmp_path, encoding, newline):
    path = tmp_path / "my intents"
    path.write_bytes(FILE.replace("\n", newline).replace("[é", "[e\u0301").encode(encoding))
    assert read_intents(str(path)) == read(FILE)


def test_json_with_tabs_and_escapes():
    document = {"name": "🚀", "between": ["A", "B"], "bandwidth": "1G", "until_cancelled": True, "end": None}
    (intent,) = read(json.dumps({"intents": [document]}, indent="\t"))
    assert (intent.name, intent.until_cancelled) == ("🚀", True)


def test_yaml_does_not_reinterpret_names():
    intents = read(
        "".join(f"- {{name: {n}, between: [no, 010], bandwidth: 1G, duration: 1h}}\n" for n in ("08", "1.10"))
    )
    assert [intent.name for intent in intents] == ["08", "1.10"]
    assert intents[0].demands == (Hose("no", "010", 10**9),)


def test_merges_sentences_and_several_documents():
    text = "- &a {between: [A, B], bandwidth: 1G, duration: 1h}\n- {<<: *a, bandwidth: 2G}\n---\n"
    intents = read(text + "- 3G between A and B for 1h\n---\n")
    assert [intent.demands[0].bandwidth_bps for intent in intents] == [10**9, 2 * 10**9, 3 * 10**9]


def test_a_file_of_sentences():
    assert len(read("# two jobs\n1G between A and B for 1h\nring 1G on A for 1h\n")) == 2


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("1.6Tbps", "1600", "f.yaml:7: intents[0].bandwidth: '1600' has no unit"),
        ("1.6Tbps", ".nan", "f.yaml:7: intents[0].bandwidth: '.nan' is not a rate"),
        ("bandwidth", "bandwith", "f.yaml:7: intents[0].bandwith: unknown key; did you mean 'bandwidth'?"),
        ("intents:", "intnets:", "f.yaml:4: intnets: unknown key; did you mean 'intents'?"),
        ("2h", "10:30", "f.yaml:8: intents[0].duration: '10:30' is ambiguous"),
        ("2h", "0h", "f.yaml:8: intents[0].duration: the window is empty"),
        ("2h", "2h\n    duration: 3h", "f.yaml:9: duration: is given twice, first on line 8"),
        ("2h", "2h\n    until_cancelled: true", "give only one of"),
        (
            "2h",
            "2h\n    start: 2031-03-01 10:00:00",
            "f.yaml:9: intents[0].start: '2031-03-01 10:00:00' needs",
        ),
        (
            "duration: 2h",
            "start: 2031-03-02T00:00Z\n    end: 2031-03-01T00:00Z",
            ":9: intents[0].end: the window runs",
        ),
        (
            "2h",
            "2h\n    match: {destination_ports: 80}",
            ":9: intents[0].match.destination_ports: ports need",
        ),
        ("2h", "2h\n    hosts: A", ":9: intents[0].hosts: does not go with between"),
        ("2h", "2h\n    min_bandwidth: 2T", ":9: intents[0].min_bandwidth: is above"),
        ("2h", "2h\n    protect: maybe", ":9: intents[0].protect: expected true or false"),
        ("2h", "2h\n    circuits: dedicted", "did you mean 'dedicated'?"),
        ("2h", "2h\n  - 1G between A and B for 1h named 訓練", "already the name of the intent on line 5"),
        ("    bandwidth: 1.6Tbps\n", "", "f.yaml:5: intents[0]: 'bandwidth' is missing"),
        ("{rack: r2}", "gpu[09-16]", "f.yaml:6: is not valid YAML or JSON"),
        ("{rack: r2}", "gpu[09-16]", "put a host list in quotes"),
        ("{rack: r2}", "B, C", "f.yaml:6: intents[0].between: expected two groups"),
        ("gpu09", "gpu[1-9999999]", "f.yaml:3: groups.unused: host list 'gpu[1-9999999]' names more than"),
        ("訓練", '"a\\nb"', "control character"),
        ("2h", "[" * 100, "nested more than"),
        (FILE, "# nothing\n", "f.yaml: is empty"),
    ],
    ids=lambda value: value[:20],
)
def test_errors_name_the_place_and_the_cause(old, new, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read(FILE.replace(old, new))


def test_errors_found_later_are_placed_too():
    (located,) = parse_intents(FILE, file="f.yaml")
    for field in ("between", "intents[0].between"):
        assert str(located.place(InputError("no", field=field))) == "f.yaml:6: intents[0].between: no"


def test_unreadable_files(tmp_path):
    (tmp_path / "latin").write_bytes("a: b\nname: équipe".encode("latin-1"))
    for name, message in (
        ("latin", "latin:2: byte 0xe9"),
        ("no such.yaml", "cannot be read"),
        ("", "directory"),
    ):
        with pytest.raises(InputError, match=message):
            read_intents(str(tmp_path / name))


def test_every_field_survives_a_file_and_the_wire():
    (intent,) = read(EVERYTHING)
    assert intent.demands[0].match == Match(17, None, PortRange(4791, 4791), 0)
    assert intent.demands[1].bandwidth_bps == 8 * 10**9
    assert intent.demands[4].dimensions[:2] == (
        Dimension(Parallelism.TENSOR, 8),
        Dimension(Parallelism.DATA, None, 3 * 10**9),
    )
    assert intent_from_node(from_data(json.loads(json.dumps(to_document(intent))))) == intent
    sent = to_message(intent_pb2.Intent, intent).SerializeToString()
    assert from_message(Intent, intent_pb2.Intent.FromString(sent)) == intent


@pytest.mark.parametrize("ending", ["for 1h", "until cancelled", "until 2031-03-01T10:00Z"])
def test_each_ending_survives_the_wire(ending):
    (intent,) = read_intents(f"1G between A and B {ending}")
    assert from_message(Intent, to_message(intent_pb2.Intent, intent)) == intent


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"demands": [{}]}, "demands[0]: needs one of"),
        ({"demands": [{"collective": {}}]}, "demands[0].pattern: is missing"),
        ({"circuits": 99}, "circuits: 99 is not"),
    ],
)
def test_bad_messages(fields, message):
    with pytest.raises(InputError, match=re.escape(message)):
        from_message(Intent, intent_pb2.Intent(**fields))


def test_rescale_keeps_proportions_and_rounds_down():
    offer = rescale(read(EVERYTHING)[0], 500_000_000)
    assert [demand.bandwidth_bps for demand in offer.demands[:3]] == [500_000_000, 3_999_999_996, 499_999_999]
    assert [dimension.bandwidth_bps for dimension in offer.demands[4].dimensions] == [
        0,
        1_499_999_998,
        499_999_999,
        0,
    ]
    assert offer.demands[5].tools_bandwidth_bps == 499_999_999
    assert offer.min_bandwidth_bps == 500_000_000


SENTENCE = "1 Gbps between h1 and h2 for 1h"


@pytest.mark.parametrize(
    "body", [f"intents:\n  - {SENTENCE}", SENTENCE, f"- {SENTENCE}", json.dumps({"intents": [SENTENCE]})]
)
@pytest.mark.parametrize(
    "fenced", ["```yaml\n{}\n```\n", "\n  ``` json \n{}\n  ```\n\n", "~~~~\n{}\n~~~~", "```\n{}\n"]
)
def test_a_markdown_fence_around_a_file_is_skipped(body, fenced):
    assert read(fenced.format(body)) == read(SENTENCE)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"Here it is:\n\n```yaml\nintents:\n  - {SENTENCE}\n```\n", "f.yaml:3: ```yaml is a Markdown fence"),
        (f"```\n- {SENTENCE}\n```\nThat books it.\n", "f.yaml:3: ``` is a Markdown fence"),
        (f"{SENTENCE}\n```\n", "f.yaml:2: ``` is a Markdown fence"),
        ("```yaml\n```\n", "is empty"),
        ("```yaml\nnmae: x\n```\n", "f.yaml:2: nmae"),
    ],
)
def test_any_other_fence_is_named_and_lines_keep_their_numbers(text, message):
    with pytest.raises(InputError, match=message):
        read(text)


@pytest.mark.parametrize(
    "text",
    [
        "collective: ring\nhosts: h[1-2]\nbandwidth: 1Gbps\nduration: 1h\n",
        "from: a\nto: b\nbytes: 1GB\ndeadline: 1s\nuntil_cancelled: true\n",
        "between: [a, b]\nbandwidth: 1G\nend: 2031-03-01T12:00:00Z\n",
        "demands: [{among: a, bandwidth: 1G}]\nduration: 1h\n",
    ],
)
def test_a_needed_key_with_no_value_is_said_to_be_empty(text):
    lines = text.splitlines()
    assert read(text)
    for index, line in enumerate(lines):
        key = line.partition(":")[0]
        with pytest.raises(InputError, match=f"^f.yaml:{index + 1}: {key} is empty$"):
            read("\n".join([*lines[:index], f"{key}:", *lines[index + 1 :]]))


def test_an_empty_protocol_is_named_only_if_ports_need_it():
    assert read("{among: a, bandwidth: 1G, duration: 1h, end: , match: {protocol: }}")
    with pytest.raises(InputError, match="match: protocol is empty"):
        read("{among: a, bandwidth: 1G, duration: 1h, match: {protocol: , source_ports: 1}}")
