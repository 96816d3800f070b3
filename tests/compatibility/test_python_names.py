"""The names that a scheduler may import. Add to this list, and never take from it."""

import intents

RELEASED = """
    ApiError Assurance Balancing Booking Circuits Client Collective Decision Demand Dimension Event Hose
    Inference InputError Intent Job Match Pair Pairs Parallelism Pattern PortRange State Transfer WeftError
    parse_duration_us parse_rate parse_sentence parse_time_us read_intents rescale validate
"""


def test_the_public_names_are_the_released_ones_and_all_load():
    assert sorted(intents.__all__) == sorted(RELEASED.split())
    assert all(getattr(intents, name) is not None for name in intents.__all__)
