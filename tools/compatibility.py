"""Records what later versions must keep working. The tests compare today's code with these records.

protos     adds what is new in the .proto files to their baseline, unless something old is broken
surface    does the same for the commands and their flags, and for the Python client's names and arguments
types      does the same for the types that the client takes and returns, and where they are imported from
json       does the same for the keys and types of what the commands print with --json
database   stores a database of the newest schema version for each history that has none
"""

from __future__ import annotations

import argparse
import json
import sqlite3
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

from google.protobuf import descriptor_pb2

from intents import Client
from tools.client_types import type_promises
from tools.surface import surface_promises

ROOT = Path(__file__).resolve().parents[1]
PROTO_ROOT = ROOT / "intents" / "proto"
PROTO_BASELINE = ROOT / "tests" / "compatibility" / "protos.txt"
SURFACE_BASELINE = PROTO_BASELINE.with_name("surface.txt")
TYPES_BASELINE = PROTO_BASELINE.with_name("types.txt")
JSON_BASELINE = PROTO_BASELINE.with_name("json.txt")
DATABASES = ROOT / "tests" / "compatibility" / "databases"

_Field = descriptor_pb2.FieldDescriptorProto


def proto_promises(root: Path = PROTO_ROOT) -> set[str]:
    """A line for each thing that a client, or the code generated for it, may rely on."""
    sources = sorted(str(path.relative_to(root)) for path in root.rglob("*.proto"))
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / "descriptors"
        command = [sys.executable, "-m", "grpc_tools.protoc", "-I.", f"--descriptor_set_out={output}"]
        subprocess.run([*command, *sources], cwd=root, check=True)
        files = descriptor_pb2.FileDescriptorSet.FromString(output.read_bytes()).file
    promises = set()
    for file in files:
        for part in (*file.message_type, *file.enum_type, *file.service):
            promises.add(f"{file.package}.{part.name}: in {file.name}")
        promises.update(_types(file.package, file.message_type, file.enum_type))
        for service in file.service:
            for method in service.method:
                takes = "stream " * method.client_streaming + method.input_type
                gives = "stream " * method.server_streaming + method.output_type
                promises.add(f"{file.package}.{service.name}.{method.name}: ({takes}) returns ({gives})")
    return promises


def _types(
    scope: str,
    messages: Iterable[descriptor_pb2.DescriptorProto],
    enums: Iterable[descriptor_pb2.EnumDescriptorProto],
) -> Iterator[str]:
    for enum in enums:
        yield from (f"{scope}.{enum.name}.{value.name}: {value.number}" for value in enum.value)
    for message in messages:
        name = f"{scope}.{message.name}"
        for field in message.field:
            kind = field.type_name or _Field.Type.Name(field.type).removeprefix("TYPE_").lower()
            if field.label == _Field.LABEL_REPEATED:
                kind = f"repeated {kind}"
            elif field.proto3_optional:
                kind = f"optional {kind}"
            elif field.HasField("oneof_index"):
                kind = f"{kind} in {message.oneof_decl[field.oneof_index].name}"
            yield f"{name}.{field.name}: {field.number} {kind}, {field.json_name} in JSON"
        yield from _types(name, message.nested_type, message.enum_type)


def client_promises() -> set[str]:
    return type_promises(Client, baseline(TYPES_BASELINE))


def json_promises() -> set[str]:
    from tests.compatibility.outputs import output_promises

    with tempfile.TemporaryDirectory() as folder:
        return output_promises(Path(folder))


def baseline(file: Path) -> set[str]:
    return set(file.read_text(encoding="utf-8").splitlines())


def record_promises(file: Path, find: Callable[[], set[str]], replace: bool) -> int:
    promises = find()
    if not replace and (broken := baseline(file) - promises):
        print("These no longer hold:", *sorted(broken), sep="\n  ", file=sys.stderr)
        return 1
    file.write_text("".join(f"{line}\n" for line in sorted(promises)), encoding="utf-8")
    return 0


def record_database(replace: bool) -> int:
    from controller.store.schema import revisions
    from tests.compatibility.history import HISTORIES, relive

    for name in HISTORIES:
        dump = DATABASES / f"{revisions()[-1]}{name}.sql"
        if dump.exists() and not replace:
            print(f"{dump} exists, and must not change once it is released", file=sys.stderr)
            continue
        with tempfile.TemporaryDirectory() as folder:
            expected = relive(name, Path(folder))
            with closing(sqlite3.connect(Path(folder) / "weft.db")) as database:
                dump.write_text("".join(f"{line}\n" for line in database.iterdump()), encoding="utf-8")
        dump.with_suffix(".json").write_text(json.dumps(expected, indent=1) + "\n", encoding="utf-8")
    return 0


def main() -> int:
    recorders: dict[str, Callable[[bool], int]] = {
        "protos": partial(record_promises, PROTO_BASELINE, proto_promises),
        "surface": partial(record_promises, SURFACE_BASELINE, surface_promises),
        "types": partial(record_promises, TYPES_BASELINE, client_promises),
        "json": partial(record_promises, JSON_BASELINE, json_promises),
        "database": record_database,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=recorders)
    parser.add_argument("--replace", action="store_true", help="only for what has never been released")
    arguments = parser.parse_args()
    return recorders[arguments.what](arguments.replace)


if __name__ == "__main__":
    sys.exit(main())
