"""The typed, synchronous client of a Weft controller.

    with Client() as weft:
        decision = weft.create(intent)
        if decision.admitted:
            weft.wait(decision.name)

Each further area of the API is a class that takes the connection, such as `weft.fabric`.
"""

from __future__ import annotations

import os
from functools import cached_property
from typing import Self

from intents.client.bookings import BookingClient
from intents.client.connection import Connection
from intents.client.fabric import FabricClient
from intents.client.twin import TwinClient


class Client(BookingClient):
    """With no arguments, it finds the controller and its token in WEFT_HOME. Threads may share one."""

    def __init__(
        self,
        address: str | None = None,
        *,
        token: str | None = None,
        home: str | os.PathLike[str] | None = None,
        timeout_s: float = 60.0,
    ) -> None:
        self.connection = Connection(address, token, home, timeout_s)
        super().__init__(self.connection)

    @cached_property
    def fabric(self) -> FabricClient:
        return FabricClient(self.connection)

    @cached_property
    def twin(self) -> TwinClient:
        return TwinClient(self.connection)

    def close(self) -> None:
        self.connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
