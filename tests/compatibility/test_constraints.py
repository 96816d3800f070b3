"""CI installs nothing that it has not pinned."""

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tools.pin_dependencies import CONSTRAINTS, requirements


def test_each_dependency_is_pinned_to_a_version_that_the_project_allows():
    lines = CONSTRAINTS.read_text().splitlines()[1:]
    pins = {canonicalize_name(name): version for name, version in (line.split("==") for line in lines)}
    for wanted in map(Requirement, requirements()):
        version = pins.get(canonicalize_name(wanted.name))
        assert version and wanted.specifier.contains(version, prereleases=True), (
            f"{wanted}: run make constraints"
        )
