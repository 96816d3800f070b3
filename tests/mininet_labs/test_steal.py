"""Which of several measurements the lab tests believe."""

import itertools

import pytest

from tests.support.steal import least_disturbed


@pytest.mark.parametrize(
    ("stolen_each", "believed"),
    [([0.4], 0), ([2, 0.1], 1), ([2, 3, 0], 2), ([2, 1, 3], 1)],
    ids=["quiet", "quiet again", "quiet at last", "never quiet"],
)
def test_only_stolen_time_decides_which_measurement_counts(stolen_each, believed):
    taken = []

    def measurement():
        taken.append(stolen_each[len(taken)])
        return len(taken) - 1

    assert least_disturbed(measurement, lambda: sum(taken), itertools.count(step=10).__next__) == believed
    assert taken == stolen_each
