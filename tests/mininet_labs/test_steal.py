"""Which of several measurements the lab tests believe."""

import itertools

import pytest

from tests.support.steal import least_disturbed

pytestmark = pytest.mark.filterwarnings("ignore:the hypervisor withheld")


def believed_attempts(*attempts):
    """Each attempt gives the seconds stolen from each measurement of 10 s, and from the set-up."""
    stolen, remaining = [], list(enumerate(attempts))

    def scenario(timed):
        number, stolen_by_name = remaining.pop(0)
        for name, seconds in stolen_by_name.items():
            if name == "set-up":
                stolen.append(seconds)
            else:
                timed(name, lambda seconds: stolen.append(seconds) or number, seconds)

    believed = least_disturbed(scenario, lambda: sum(stolen), itertools.count(step=10).__next__)
    assert not remaining
    return believed


@pytest.mark.parametrize(
    ("stolen_each", "believed"),
    [([0.4], 0), ([2, 0.1], 1), ([2, 3, 0], 2), ([2, 1, 3], 1)],
    ids=["quiet", "quiet again", "quiet at last", "never quiet"],
)
def test_only_stolen_time_decides_which_measurement_counts(stolen_each, believed):
    assert believed_attempts(*({"rate": seconds} for seconds in stolen_each)) == {"rate": believed}


def test_time_stolen_from_the_set_up_excuses_nothing():
    assert believed_attempts({"set-up": 9, "rate": 0}) == {"rate": 0}


def test_a_quiet_measurement_stands_when_another_is_repeated():
    assert believed_attempts({"gap": 0.4, "rate": 2}, {"gap": 0, "rate": 0}) == {"gap": 0, "rate": 1}


def test_a_disturbed_measurement_is_reported():
    with pytest.warns(UserWarning, match="withheld 20% of a core: rate 0"):
        believed_attempts({"rate": 2}, {"rate": 0})
