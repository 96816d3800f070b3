"""What one token may take of a controller. Operators are not held back, so that they can always revoke."""

from __future__ import annotations

import math
import time
from collections import Counter
from collections.abc import Callable

from controller.service.access.callers import Caller, Role
from intents.client.errors import ResourceExhausted

BURST_S = 5
# A request counts as one more call for each of these in it.
CALL_BYTES = 2000
REPLY_BYTES_PER_S = 8 * 10**6
# No one token but an operator's may have more than this share of the streams.
_SHARES = 4


class RequestRate:
    """A token bucket for each caller, kept as the time at which it will be full again."""

    def __init__(self, per_second: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._per_second = per_second
        self._clock = clock
        self._full_at: dict[str, float] = {}

    def spend(self, caller: Caller) -> None:
        if caller.role is Role.OPERATOR:
            return
        now = self._clock()
        full_at = max(self._full_at.get(caller.name, now), now) + 1 / self._per_second
        if (wait_s := full_at - now - BURST_S) > 1e-9:
            raise ResourceExhausted(
                "TOO_MANY_REQUESTS",
                f"a token may make {self._per_second:,} calls a second, in bursts of "
                f"{self._per_second * BURST_S:,}; try again in {max(wait_s * 1000, 1):.0f} ms",
            )
        self._full_at[caller.name] = full_at

    def spend_bytes(self, caller: Caller, request_bytes: int) -> None:
        """A large request is let in, and paid for afterwards."""
        if caller.name in self._full_at:
            self._full_at[caller.name] += request_bytes // CALL_BYTES / self._per_second


class ReplyRate:
    """Slows a caller that keeps asking for large answers. A refusal would break a listing between pages."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._paid_at: dict[str, float] = {}

    def pause_s(self, caller: Caller) -> float:
        """Before its next call. A second's worth is free."""
        return max(self._paid_at.get(caller.name, -math.inf) - self._clock() - 1, 0)

    def spend(self, caller: Caller, reply_bytes: int) -> None:
        if caller.role is not Role.OPERATOR:
            paid_at = max(self._paid_at.get(caller.name, -math.inf), self._clock())
            self._paid_at[caller.name] = paid_at + reply_bytes / REPLY_BYTES_PER_S


class Watchers:
    def __init__(self, most: int) -> None:
        self._most = most
        self._open: Counter[str] = Counter()

    def enter(self, caller: Caller) -> None:
        share = max(self._most // _SHARES, 1)
        if caller.role is not Role.OPERATOR and self._open[caller.name] >= share:
            message = f"a token may have {share:,} streams open; close one, or watch all intents in one"
            raise ResourceExhausted("TOO_MANY_WATCHERS", message)
        if self._open.total() >= self._most:
            raise ResourceExhausted(
                "TOO_MANY_WATCHERS", f"all of the controller's {self._most:,} streams are open"
            )
        self._open[caller.name] += 1

    def leave(self, caller: Caller) -> None:
        self._open -= Counter([caller.name])
