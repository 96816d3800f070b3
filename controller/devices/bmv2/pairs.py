"""The bytes that `pairs.p4` has counted for each sender and destination."""

from __future__ import annotations

from collections.abc import Iterable

from controller.devices.bmv2.thrift import Thrift
from controller.model.rules import Rule, SenderRule


class PairCounts:
    """Knows which senders count pairs, so that a switch with none is not asked."""

    def __init__(self, thrift: Thrift, scale: float) -> None:
        self._thrift, self._scale = thrift, scale
        self._senders: set[int] = set()

    def found(self, rules: Iterable[Rule]) -> None:
        self._senders = {_key(rule) for rule in rules if isinstance(rule, SenderRule) and rule.counts_pairs}

    async def written(self, put: Iterable[Rule], delete: Iterable[Rule]) -> None:
        """Frees the cells of senders that count no longer, so that they would start again from zero."""
        counting = {_key(rule): rule.counts_pairs for rule in put if isinstance(rule, SenderRule)}
        counting |= {_key(rule): False for rule in delete if isinstance(rule, SenderRule)}
        ended = {key for key, counts in counting.items() if not counts and key in self._senders}
        self._senders -= ended
        self._senders.update(key for key, counts in counting.items() if counts)
        if ended:
            [senders] = await self._thrift.read_whole_registers(["pair_senders"])
            cells = (cell for cell, sender in enumerate(senders) if sender in ended)
            await self._thrift.clear_register("pair_senders", cells)

    async def read(self) -> dict[tuple[int, int, int], int]:
        if not self._senders:
            return {}
        # The bytes come last, so a cell that changes hands meanwhile gives nobody another pair's total.
        columns = await self._thrift.read_whole_registers(["pair_senders", "pair_addresses", "pair_bytes"])
        return {
            (sender >> 8, sender & 0xFF, address): round(octets * self._scale)
            for sender, address, octets in zip(*columns, strict=True)
            if sender in self._senders
        }


def _key(rule: SenderRule) -> int:
    return rule.tag << 8 | rule.port
