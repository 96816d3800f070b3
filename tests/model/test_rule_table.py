import random
from types import MappingProxyType

import pytest

from controller.model.rule_table import RuleTable, differing_keys
from controller.model.rules import QueueRule


@pytest.mark.parametrize("seed", range(5))
def test_tables_that_share_rules_behave_as_separate_dictionaries(seed):
    luck = random.Random(seed)
    first = {rule.key: rule for rule in (QueueRule(port, 1) for port in range(4))}
    common = MappingProxyType(dict(first))
    for _ in range(40):
        tables, models = [RuleTable(common), RuleTable(common)], [dict(first), dict(first)]
        for _ in range(8):
            which, rule = luck.randrange(2), QueueRule(luck.randrange(7), luck.randint(1, 2))
            table, model, move = tables[which], models[which], luck.random()
            if move < 0.7:
                table[rule.key] = model[rule.key] = rule
            elif move < 0.85:
                assert table.pop(rule.key, None) == model.pop(rule.key, None)
            else:
                tables[1 - which], models[1 - which] = table.copy(), model.copy()
            for table, model in zip(tables, models, strict=True):
                assert (dict(table), len(table), table.items()) == (model, len(model), model.items())
                assert (table.get(rule.key), rule.key in table) == (model.get(rule.key), rule.key in model)
            differing = sorted({key for key, _ in models[0].items() ^ models[1].items()})
            assert (
                sorted(differing_keys(*tables)) == sorted(differing_keys(models[0], tables[1])) == differing
            )
            assert (tables[0] == tables[1]) == (models[0] == tables[1]) == (not differing)
