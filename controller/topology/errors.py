"""Faults that show only once a file's entries are expanded. The reader traces them back to a line."""

from __future__ import annotations

from intents.errors import InputError


class NodeError(InputError):
    def __init__(self, cause: str, node: int) -> None:
        super().__init__(cause)
        self.node = node


class CableError(InputError):
    def __init__(self, cause: str, cable: int) -> None:
        super().__init__(cause)
        self.cable = cable
