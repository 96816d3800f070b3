"""What keeps the source easy to find one's way in."""

import ast
import re
from collections import defaultdict
from pathlib import Path

import grimp
import networkx as nx

ROOT = Path(__file__).parents[1]
PACKAGES = ("controller", "intents", "mininet_labs")


def test_no_modules_import_each_other_even_for_types():
    imports = grimp.build_graph(*PACKAGES, cache_dir=None)
    graph = nx.DiGraph(
        (module, used)
        for module in imports.modules
        for used in imports.find_modules_directly_imported_by(module)
    )
    assert [cycle for cycle in nx.strongly_connected_components(graph) if len(cycle) > 1] == []


def test_a_class_name_means_one_thing():
    places = defaultdict(list)
    for package in PACKAGES:
        for file in (ROOT / package).rglob("*.py"):
            for node in ast.parse(file.read_bytes()).body if "_pb2" not in file.name else ():
                if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                    places[node.name].append(str(file.relative_to(ROOT)))
    assert len(places) > 100
    assert {name: files for name, files in places.items() if len(files) > 1} == {}


def test_every_path_in_the_architecture_page_exists():
    paths = re.findall(r"`(\w+/[\w/]*\.py)`", (ROOT / "docs/architecture.md").read_text())
    bases = (ROOT, ROOT / "controller", ROOT / "controller/planning")
    assert len(paths) > 20
    assert [path for path in paths if not any((base / path).exists() for base in bases)] == []
