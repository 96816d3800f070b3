import pytest
from hypothesis import given
from hypothesis import strategies as st

from intents.errors import InputError
from intents.syntax import units

HOUR = 3600 * 10**6


@pytest.mark.parametrize(
    "text",
    [
        *(
            "1.6T",
            "1.6t",
            "1600 Gb/s",
            "1.6 tbit/s",
            "200 GB/s",
            "200GBps",
            "200 gB/S",
            "1,6 Tbps",
            "1.6 TBIT/S",
        ),
        *("1600000000000bps", "1.6e12 bps", "1,600,000 Mbps", "1.600.000 Mbps", "1 600 Gbps", "1'600 Gbps"),
        *(
            "1,600.0 Gbps",
            "1.600,0 Gbps",
            "1.6\u00a0Tbps",
            "１.６ Tbps",
            "1.6 terabits per second",
            "1,60 Tb",
        ),
    ],
)
def test_ordinary_rates(text):
    assert units.parse_rate(text) == 1_600_000_000_000


def test_rates_are_exact():
    assert units.parse_rate("4.1 Gbps") == 4_100_000_000
    assert units.parse_rate("0,125 Gbps") == 125_000_000
    assert units.parse_rate("1 GiB/s") == 8 * 2**30


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1600", "no unit"),
        ("1e12", "no unit"),
        ("NaN Gbps", "not a rate"),
        (".inf", "not a rate"),
        ("", "not a rate"),
        ("1,600 Gbps", "ambiguous.*1600 or 1.6"),
        ("1.6 TBPS", "ambiguous"),
        ("200 GB", "size, not a rate"),
        ("-1 Gbps", "negative"),
        ("0 Gbps", "out of range"),
        ("1e999 Gbps", "out of range"),
        ("1.6.2 Tbps", "malformed"),
        ("5 Gbph", "unknown unit"),
    ],
)
def test_bad_rates(text, cause):
    with pytest.raises(InputError, match=cause):
        units.parse_rate(text)


@pytest.mark.parametrize(
    ("text", "hours"),
    [
        *[(text, 2) for text in ("2h", "2 hours", "2H", "02:00:00", "PT2H", "7200 s", "0-2")],
        *[(text, 1.5) for text in ("1h30m", "90 min", "90M", "1,5 h", "1 hour and 30 minutes", "1h, 30m")],
        *[(text, 24) for text in ("1-00:00:00", "1-0", "1d", "P1D", "a day", "24:00:00")],
        ("1-12:30", 36.5),
        ("half an hour", 0.5),
    ],
)
def test_ordinary_durations(text, hours):
    assert units.parse_duration_us(text) == hours * HOUR


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("10:30", "ambiguous; write 10h30m or 10m30s"),
        ("90", "no unit"),
        ("1h30", "each number a unit"),
        ("2 huors", "did you mean 'hours'"),
        ("1m1h", "largest first"),
        ("-2h", "negative"),
        ("P1M", "not a length of time"),
        ("1:99:00", "not a length of time"),
        ("", "not a length of time"),
        ("9999999 weeks", "100 years"),
    ],
)
def test_bad_durations(text, cause):
    with pytest.raises(InputError, match=cause):
        units.parse_duration_us(text)


def test_latencies_and_sizes():
    assert {units.parse_latency_ns(text) for text in ("5us", "5 µs", "5μs", "5000ns", "0.005 MS")} == {5000}
    assert [units.parse_size_bytes(text) for text in ("2GB", "1 KiB", "16 bits")] == [2 * 10**9, 1024, 2]
    with pytest.raises(InputError, match="ambiguous"):
        units.parse_size_bytes("2gb")


@pytest.mark.parametrize(
    "text", ["2031-03-01T10:00:00Z", "2031-03-01 11:00 +01:00", "2031-03-01t10:00z", "2031-03-01 10:00 UTC"]
)
def test_times(text):
    assert units.parse_time_us(text) == 1_930_125_600 * 10**6


@pytest.mark.parametrize(
    "text",
    ["2031-03-01T10:00:00", "2031-03-01", "2031-03-01+01:00", "10:30", "01/02/2031", "2031-02-30T10:00Z"],
)
def test_a_time_is_never_guessed(text):
    with pytest.raises(InputError):
        units.parse_time_us(text)


@given(st.integers(1, units.MAX_RATE_BPS))
def test_a_printed_offer_fits_when_typed_back(bps):
    assert bps - bps // 1000 <= units.parse_rate(units.format_rate(bps)) <= bps
    assert units.parse_rate(units.format_rate(bps, exact=True)) == bps


@given(st.integers(0, units.MAX_DURATION_US))
def test_durations_and_times_read_back(microseconds):
    assert units.parse_duration_us(units.format_duration(microseconds)) == microseconds
    assert units.parse_time_us(units.format_time(microseconds)) == microseconds
