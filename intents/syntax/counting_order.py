"""Names in the order that people count them."""

from __future__ import annotations

import re


def in_counting_order(name: str) -> list[str | int]:
    """A sort key that puts `w-2` before `w-10`."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", name))]
