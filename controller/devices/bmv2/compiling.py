"""Compiles a P4 program for BMv2, into files that are the same on every machine."""

from __future__ import annotations

import hashlib
import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from intents.errors import InputError, WeftError

COMPILER = "p4c-bm2-ss"

_PACKAGE = Path(__file__).parents[2]
# A wheel carries the folder inside the package, and a checkout has it at the root.
P4_FOLDER = _PACKAGE / "p4" if (_PACKAGE / "p4").is_dir() else _PACKAGE.parent / "p4"
SOURCE = P4_FOLDER / "weft.p4"
COMPILED = P4_FOLDER / "compiled" / "weft.json"
STAMP = COMPILED.with_name("stamp.sha256")


def p4info_path(compiled: Path) -> Path:
    return compiled.with_suffix(".p4info.txtpb")


def stamp(folder: Path = P4_FOLDER) -> str:
    """A digest of the sources and their output together, so that staleness shows without a compiler."""
    digest = hashlib.sha256()
    for path in sorted(path for path in folder.rglob("*") if path.suffix in (".p4", ".json", ".txtpb")):
        digest.update(f"{path.relative_to(folder).as_posix()}\0{path.read_text('utf-8')}\0".encode())
    return digest.hexdigest() + "\n"


def compile_program(source: Path, folder: Path) -> Path:
    """Writes `<name>.json` and `<name>.p4info.txtpb` into the folder, and returns the first.

    The program may include Weft's own files, such as `stages/route.p4`. A failure changes nothing.
    """
    if not source.is_file():
        raise InputError("there is no such P4 program", file=str(source))
    with tempfile.TemporaryDirectory() as scratch:
        raw = Path(scratch) / "program.json"
        # p4c gives its arguments to a shell unquoted, so none of them may be a path of the user's.
        raw.with_name("include").symlink_to(P4_FOLDER)
        raw.with_suffix(".p4").write_bytes(b'#include "%s"\n' % bytes(source.resolve()))
        command = [COMPILER, "-I", "include", "--p4runtime-files", p4info_path(raw).name, "-o", raw.name]
        try:
            result = subprocess.run(
                [*command, "program.p4"], cwd=scratch, capture_output=True, text=True, check=False
            )
        except FileNotFoundError:
            raise WeftError(f"{COMPILER} is not installed; run `weft doctor`") from None
        if result.returncode:
            raise InputError(f"it does not compile:\n{result.stderr.strip()}", file=str(source))
        program = json.loads(raw.read_bytes(), object_hook=_without_source)
        p4info = p4info_path(raw).read_bytes()
    program["program"] = source.name
    compiled = folder / f"{source.stem}.json"
    folder.mkdir(parents=True, exist_ok=True)
    compiled.write_text(json.dumps(program, separators=(",", ":")) + "\n", "utf-8")
    p4info_path(compiled).write_bytes(p4info)
    return compiled


def _without_source(node: dict[str, Any]) -> dict[str, Any]:
    node.pop("source_info", None)
    return node
