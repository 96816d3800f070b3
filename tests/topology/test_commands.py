import json
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner

from controller.cli.main import main
from controller.topology import shapes


@pytest.fixture
def weft(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        result = CliRunner().invoke(main, ["topology", *line.split()], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run


def counts(weft, file):
    shown = json.loads(weft(f"show {file} --json").stdout)
    return shown["hosts"], shown["switches"], shown["links"]


@pytest.mark.parametrize("suffix", ["yaml", "json", "dot", "conf"])
def test_an_export_reads_back(weft, suffix):
    weft("generate clos --radix 4 -o clos.yaml")
    weft(f"export clos.yaml -o out.{suffix}")
    assert counts(weft, f"out.{suffix}") == counts(weft, "clos.yaml") == (16, 20, 48)


@pytest.mark.parametrize("shape", [shape.__name__.replace("_", "-") for shape in shapes.SHAPES])
def test_every_shape_is_generated_and_drawn(weft, shape):
    weft(f"generate {shape} -o shape.yaml")
    picture = ElementTree.fromstring(weft("export shape.yaml --format svg").stdout)
    assert 2 < len(list(picture.iter("{http://www.w3.org/2000/svg}text"))) < 1000


def test_slurm_gets_a_common_parent_on_a_direct_topology(weft):
    weft("generate torus --sides 2x2 -o torus.yaml")
    result = weft("export torus.yaml --format slurm")
    assert result.stdout.splitlines()[-1] == "SwitchName=weft-root Switches=sw[1-4]"
    assert "made up" in result.stderr


def test_names_stay_text_in_every_export(weft, tmp_path):
    name = '<b>&"é\\'
    document = {"hosts": [name], "switches": ["s"], "links": [{"a": name, "b": "s", "speed": "1G"}]}
    (tmp_path / "odd.json").write_text(json.dumps(document))
    assert name in "".join(ElementTree.fromstring(weft("export odd.json --format svg").stdout).itertext())
    for suffix in ("dot", "yaml"):
        weft(f"export odd.json -o out.{suffix}")
        assert list(json.loads(weft(f"export out.{suffix} --format json").stdout)["hosts"]) == [name]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("show missing.yaml", "missing.yaml: cannot be read"),
        ("show small.yaml --default-speed 400", "unit"),
        ("export small.yaml -o small.yaml", "the file being read"),
        ("export small.yaml -o small.png", "--format"),
        ("generate torus --sides 4by4", "4x4x8"),
        ("generate leaf-spine --leaves 0", "--leaves"),
        ("generate hypercube --dimensions 40", "at most"),
    ],
)
def test_bad_input_exits_2(weft, line, cause):
    weft("generate leaf-spine -o small.yaml")
    assert cause in weft(line, 2).stderr
    assert counts(weft, "small.yaml") == (4, 4, 8)
