"""What an optical switch reports of itself."""

from collections.abc import Mapping
from typing import NamedTuple


class OcsState(NamedTuple):
    # Input to output.
    cross_connects: Mapping[int, int]
    # Ports that the switch itself reports as failed or disabled.
    bad_ports: frozenset[int] = frozenset()
