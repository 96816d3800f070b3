import numpy as np
import pytest

from controller.planning.arrays import distinct, kinds, runs


@pytest.mark.parametrize("size", [0, 1, 2, 17, 5000])
def test_the_quick_groupings_agree_with_numpy(size):
    values = np.random.default_rng(size).integers(-size // 3 - 1, size // 3 + 1, size)
    before = values.copy()
    each, first, kind = np.unique(values, return_index=True, return_inverse=True)
    np.testing.assert_array_equal(distinct(values), each)
    for found, expected in zip(kinds(values), (first, kind), strict=True):
        np.testing.assert_array_equal(found, expected)
    np.testing.assert_array_equal(runs(np.sort(values)), np.unique(np.sort(values), return_index=True))
    np.testing.assert_array_equal(values, before)
