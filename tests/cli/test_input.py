"""What people type, through both commands that take intents."""

import pytest

from intents import parse_time_us
from tests.support.cli import run
from tests.support.controller import LEAF_SPINE, Weft

GOOD = {"name": "job", "between": "[A, B]", "bandwidth": "1.6Tbps", "duration": "2h"}
FUTURE = "2131-03-01T10:00:00Z"


@pytest.fixture(scope="module")
def controller(tmp_path_factory):
    with Weft(tmp_path_factory.mktemp("home")) as weft:
        yield weft


@pytest.fixture(params=["plan", "submit"])
def decide(request, controller):
    """Afterwards, nothing may be booked."""
    if request.param == "plan":
        yield lambda *words: run("plan", "--topology", LEAF_SPINE, *words, "--json")
    else:
        yield lambda *words: run("intent", "submit", *words, "--json", home=controller.home)
    assert run("intent", "list", "--live", "--json", home=controller.home).json == {"intents": []}


def as_yaml(changes):
    """A good intent, and on line 3 the start of the one under test."""
    fields = "".join(f"    {key}: {value}\n" for key, value in (GOOD | changes).items() if value is not None)
    return f"intents:\n  - 1G between gpu01 and gpu02 for 1h\n  - {fields.lstrip()}"


@pytest.mark.parametrize(
    ("changes", "field", "cause"),
    [
        ({"bandwidth": "1600"}, "bandwidth", "no unit"),
        ({"bandwidth": ".nan"}, "bandwidth", ".nan"),
        ({"bandwidth": "NaN Gbps"}, "bandwidth", "NaN"),
        ({"bandwidth": "-1Gbps"}, "bandwidth", "zero"),
        ({"bandwidth": "1,600 Gbps"}, "bandwidth", "ambiguous"),
        ({"duration": "10:30"}, "duration", "ambiguous"),
        ({"start": "2001-01-01T00:00:00Z"}, "start", "in the past"),
        ({"duration": "0s"}, "duration", "empty"),
        ({"start": FUTURE, "end": FUTURE, "duration": None}, "end", "empty"),
        ({"start": FUTURE, "end": "2131-03-01T09:00:00Z", "duration": None}, "end", "backwards"),
        ({"between": '[A, "gpu[08-12]"]'}, "between", "gpu08 is in both"),
        ({"between": '[A, "gpu[1-99999999]"]'}, "between", "1,048,576"),
        ({"between": "[A, gpu9]"}, "between", "did you mean 'gpu09'"),
        ({"bandwidth": None, "bandwith": "1T"}, "bandwith", "did you mean 'bandwidth'"),
    ],
)
def test_bad_input_names_the_file_the_field_and_the_cause(decide, tmp_path, changes, field, cause):
    file = tmp_path / "jobs.yaml"
    file.write_text(as_yaml(changes))
    ran = decide(file)
    assert (ran.status, ran.out) == (2, "")
    place, where, message = ran.err.removeprefix("weft: ").split(": ", 2)
    assert place.startswith(f"{file}:") and int(place.rpartition(":")[2]) >= 3
    assert where.startswith("intents[1]") and field in where + message
    assert cause in message


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("1600 between A and B for 2h", "no unit"),
        ("1.6T between A and B for 10:30", "ambiguous"),
        ("1.6T between A and Z for 1h", "no host or group is named 'Z'"),
        ("1.6T between A and B", "say how long"),
        ("absent.yaml", "absent.yaml"),
        (LEAF_SPINE, "this is a topology"),
        (LEAF_SPINE.parent, "examples"),
    ],
)
def test_a_bad_source_is_explained(decide, source, cause):
    ran = decide(source)
    assert ran.status == 2 and cause in ran.err and "intents[" not in ran.err


def test_one_name_in_two_sources_is_bad_input(decide):
    ran = decide("1G between gpu01 and gpu09 for 1h named x", "1G between gpu02 and gpu10 for 1h named x")
    assert ran.status == 2 and "two intents are named 'x'" in ran.err


def planned(source):
    (decision,) = run("plan", "--topology", LEAF_SPINE, source, "--json").json["decisions"]
    seconds = (parse_time_us(decision["end"]) - parse_time_us(decision["start"])) / 10**6
    return decision["name"], *decision["held_bps"], seconds


@pytest.mark.parametrize(
    "rate", ["1.6T", "1600 Gb/s", "1.6 tbit/s", "200 GB/s", "1,6 Tbps", "1600000000000 bps", "1.6 tbPS"]
)
def test_ordinary_rates(rate):
    assert planned(f"{rate} between A and B for 2h")[1] == 1.6e12


@pytest.mark.parametrize(
    ("duration", "seconds"), [("2 hours", 7200), ("1h30m", 5400), ("90 min", 5400), ("1-00:00:00", 86400)]
)
def test_ordinary_durations(duration, seconds):
    assert planned(f"1T between A and B for {duration}")[2] == seconds


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it(tmp_path, encoding):
    text = "intents:\r\n  - name: 訓練-ü\r\n    between: [A, B]\r\n    bandwidth: 1T\r\n    duration: 1h\r\n"
    (file := tmp_path / "my jobs.yaml").write_bytes(text.encode(encoding))
    assert planned(file) == ("訓練-ü", 1e12, 3600)


@pytest.mark.parametrize("blank", ["", " "])
def test_an_unset_shell_variable_is_called_an_empty_argument(decide, blank):
    ran = decide(blank)
    assert ran.status == 2 and "empty argument" in ran.err
