"""Regenerates the Python code for every .proto under intents/proto. With --check, only says what is stale."""

from __future__ import annotations

import argparse
import os
import re
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

PROTO_ROOT = Path(__file__).resolve().parents[1] / "intents" / "proto"


def generate() -> dict[Path, str]:
    """The text that each generated file should have."""
    sources = sorted(str(path.relative_to(PROTO_ROOT)) for path in PROTO_ROOT.rglob("*.proto"))
    plugins = os.pathsep.join((sysconfig.get_path("scripts"), os.environ.get("PATH", "")))
    with tempfile.TemporaryDirectory() as folder:
        outputs = [f"--{kind}_out={folder}" for kind in ("python", "grpc_python")]
        outputs += [f"--{kind}_out=quiet:{folder}" for kind in ("mypy", "mypy_grpc")]
        command = [sys.executable, "-m", "grpc_tools.protoc", "-I.", *outputs, *sources]
        subprocess.run(command, cwd=PROTO_ROOT, env={**os.environ, "PATH": plugins}, check=True)
        return {
            PROTO_ROOT / path.relative_to(folder): _relocate(path.read_text(encoding="utf-8"))
            for path in Path(folder).rglob("*_pb2*")
            if _is_needed(PROTO_ROOT / path.relative_to(folder))
        }


def _is_needed(path: Path) -> bool:
    """protoc writes gRPC modules even for files that define no service."""
    if not path.stem.endswith("_pb2_grpc"):
        return True
    source = path.with_name(path.stem.removesuffix("_pb2_grpc") + ".proto")
    return re.search(r"^service ", source.read_text(encoding="utf-8"), re.MULTILINE) is not None


def _relocate(code: str) -> str:
    """protoc assumes a top-level `weft` package. The descriptors keep that name; the imports move."""
    code = re.sub(r"^from weft\.", "from intents.proto.weft.", code, flags=re.MULTILINE)
    return re.sub(r"(BuildTopDescriptorsAndMessages\(DESCRIPTOR, ')", r"\1intents.proto.", code)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="change nothing; exit 1 if a file is stale")
    check = parser.parse_args().check
    wanted = generate()
    present = {
        path: path.read_text(encoding="utf-8")
        for path in PROTO_ROOT.rglob("*_pb2*.py*")
        if path.suffix != ".pyc"
    }
    stale = sorted(path for path in wanted.keys() | present.keys() if wanted.get(path) != present.get(path))
    for path in stale:
        if check:
            print(f"{path} is stale; run python tools/generate_stubs.py", file=sys.stderr)
        elif path in wanted:
            path.write_text(wanted[path], encoding="utf-8")
        else:
            path.unlink()
    return int(check and bool(stale))


if __name__ == "__main__":
    sys.exit(main())
