import re
import subprocess
import sys
import tomllib

import intents
from intents.syntax.reading import parse_intents


def test_a_sentence_loads_nothing_heavy():
    script = "import sys, intents; intents.read_intents('1G between A and B for 1h'); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert not {"numpy", "yaml", "grpc", "google.protobuf", "controller"} & set(loaded.split())


def test_every_public_name_exists():
    assert all(getattr(intents, name) for name in intents.__all__)


def test_the_generated_code_is_fresh(examples):
    script = examples.parent / "tools" / "generate_stubs.py"
    result = subprocess.run([sys.executable, script, "--check"], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_the_generated_code_accepts_the_oldest_grpcio_that_installs(examples):
    project = tomllib.loads((examples.parent / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    (oldest,) = re.findall(r"^grpcio>=([\d.]+)", "\n".join(project["dependencies"]), re.MULTILINE)
    stubs = "".join(path.read_text() for path in (examples.parent / "intents").rglob("*_pb2_grpc.py"))
    assert set(re.findall(r"GRPC_GENERATED_VERSION = '(.+)'", stubs)) == {oldest}


def test_the_manual_s_examples_are_valid(examples):
    page = (examples.parent / "docs" / "intents.md").read_text(encoding="utf-8")
    blocks = re.findall(r"```(?:yaml|text)\n(.*?)```", page, re.DOTALL)
    assert blocks
    for block in blocks:
        assert parse_intents(block)
