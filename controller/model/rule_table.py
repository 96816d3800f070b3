"""A switch's rules, of which those that like switches have in common are kept once for all of them."""

from __future__ import annotations

from collections.abc import ItemsView, Iterator, KeysView, Mapping, MutableMapping, ValuesView
from types import MappingProxyType
from typing import Any, TypeAlias

from controller.model.rules import Rule, RuleKey, SwitchState

# Nobody may keep the dictionary behind it, so it never changes. It holds no rule of a grant.
CommonRules: TypeAlias = "MappingProxyType[RuleKey, Rule]"
_NONE: CommonRules = MappingProxyType({})


class RuleTable(MutableMapping[RuleKey, Rule]):
    """A rule in `own` hides the one in `common`. Keys, values and items are views of a copy."""

    __slots__ = ("common", "own")

    def __init__(self, common: CommonRules = _NONE, own: SwitchState | None = None) -> None:
        self.common = common
        self.own: SwitchState = {} if own is None else own

    def get(self, key: RuleKey, default: Any = None) -> Any:
        return self.own.get(key) or self.common.get(key, default)

    def __getitem__(self, key: RuleKey) -> Rule:
        return self.own.get(key) or self.common[key]

    def __contains__(self, key: object) -> bool:
        return key in self.own or key in self.common

    def __setitem__(self, key: RuleKey, rule: Rule) -> None:
        self.own[key] = rule

    def __delitem__(self, key: RuleKey) -> None:
        self.pop(key)

    def pop(self, key: RuleKey, *default: Any) -> Any:
        if key in self.common:
            self.common, self.own = _NONE, self.merged()
        return self.own.pop(key, *default)

    def update(self, rules: Any = (), /, **named: Any) -> None:
        self.own.update(rules.merged() if type(rules) is RuleTable else rules, **named)

    def clear(self) -> None:
        self.common, self.own = _NONE, {}

    def __len__(self) -> int:
        return len(self.common) + len(self.own) - sum(map(self.common.__contains__, self.own))

    def __bool__(self) -> bool:
        return bool(self.own or self.common)

    def __iter__(self) -> Iterator[RuleKey]:
        return iter(self.merged())

    def keys(self) -> KeysView[RuleKey]:
        return self.merged().keys()

    def values(self) -> ValuesView[Rule]:
        return self.merged().values()

    def items(self) -> ItemsView[RuleKey, Rule]:
        return self.merged().items()

    def __eq__(self, other: object) -> bool:
        return not differing_keys(self, other) if isinstance(other, Mapping) else NotImplemented

    def __repr__(self) -> str:
        return f"RuleTable({self.merged()})"

    def copy(self) -> RuleTable:
        return RuleTable(self.common, self.own.copy())

    def merged(self) -> SwitchState:
        return self.common | self.own


def differing_keys(one: Mapping[RuleKey, Rule], other: Mapping[RuleKey, Rule]) -> list[RuleKey]:
    """Where two tables differ. What they have in common costs nothing."""
    if type(one) is RuleTable and type(other) is RuleTable and one.common is other.common:
        common = one.common
        return [
            key for key in differing_keys(one.own, other.own) if key not in common or one[key] != other[key]
        ]
    one, other = (each.merged() if type(each) is RuleTable else each for each in (one, other))
    if one == other:
        return []
    return [key for key, rule in one.items() if other.get(key) != rule] + [
        key for key in other if key not in one
    ]
