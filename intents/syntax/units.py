"""Rates, sizes, durations and times, as people write them. What could mean two things is refused."""

from __future__ import annotations

import re
import unicodedata
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from intents.errors import InputError, did_you_mean

# These keep sums of rates and times well inside 64 bits.
MAX_RATE_BPS = 10**17
MAX_SIZE_BYTES = 10**18
MAX_DURATION_US = 100 * 365 * 86_400 * 10**6
MAX_TIME_US = 253_370_764_800 * 10**6  # The start of the year 9999.

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NUMBER = r"(?:\d(?:[\d.,_']|\s(?=\d{3}))*|[.,]\d+)(?:[eE][-+]?\d{1,3})?"
_QUANTITY = re.compile(rf"\+?({_NUMBER})\s*(.*)", re.DOTALL)
_DATA_UNIT = re.compile(
    r"(?P<prefix>kilo|mega|giga|tera|peta|[kmgtp]i?)?\s*(?P<unit>bits?|bytes?|b)?"
    r"(?P<per_second>ps|\s*(?:/|per\s)\s*s(?:ec(?:ond)?)?)?",
    re.IGNORECASE,
)
_SECOND_NS = 10**9
_NS_BY_UNIT = {
    name: nanoseconds
    for nanoseconds, names in (
        (1, "ns nsec nsecs nanosecond nanoseconds"),
        (10**3, "us μs usec usecs μsec microsecond microseconds"),
        (10**6, "ms msec msecs millisecond milliseconds"),
        (_SECOND_NS, "s sec secs second seconds"),
        (60 * _SECOND_NS, "m min mins minute minutes"),
        (3600 * _SECOND_NS, "h hr hrs hour hours"),
        (86_400 * _SECOND_NS, "d day days"),
        (7 * 86_400 * _SECOND_NS, "w wk wks week weeks"),
    )
    for name in names.split()
}


def parse_rate(text: str) -> int:
    """Bit/s, rounded down, from forms such as `1.6T`, `1600 Gb/s` and `200 GB/s`."""
    number, unit = _quantity(text, "rate", "400Gbps")
    match = _DATA_UNIT.fullmatch(unit)
    if not match or not (match["prefix"] or match["unit"]):
        raise InputError(f"{text!r} has an unknown unit {unit!r}; use one such as Gbps, Tb/s or GB/s")
    is_bytes = match["unit"] == "B" or (match["unit"] or "").lower().startswith("byte")
    if is_bytes and not match["per_second"]:
        raise InputError(f"{text!r} is a size, not a rate; add /s for bytes per second")
    if match["unit"] == "B" and match["per_second"] == "PS":
        raise InputError(f"{text!r} is ambiguous in capitals; write bps for bits or B/s for bytes")
    rate = int(number * _multiplier(match["prefix"]) * (8 if is_bytes else 1))
    if not 1 <= rate <= MAX_RATE_BPS:
        raise InputError(f"{text!r} is out of range; a rate is from 1 bps to {format_rate(MAX_RATE_BPS)}")
    return rate


def parse_percent(text: str) -> float | None:
    """From forms such as `50%` and `12.5 percent`. None if the text is not meant as a percentage."""
    plain = _plain(text)
    if not re.search("%|per ?cent", plain, re.IGNORECASE):
        return None
    number, unit = _quantity(text, "percentage", "50%")
    if not re.fullmatch("%|per ?cent", unit, re.IGNORECASE):
        raise InputError(f"{text!r} is not a percentage; write one such as 50%")
    if not 0 < float(number) <= 100:
        raise InputError(f"{text!r} is out of range; a percentage is above 0 and at most 100")
    return float(number)


def parse_size_bytes(text: str) -> int:
    """Bytes, from forms such as `2GB` and `512 MiB`."""
    number, unit = _quantity(text, "size", "2GB")
    match = _DATA_UNIT.fullmatch(unit)
    if not match or not match["unit"] or match["per_second"]:
        raise InputError(f"{text!r} is not a size; use a unit such as B, MB, GB or GiB")
    if match["unit"] == "b":
        raise InputError(f"{text!r} is ambiguous; write B for bytes or bit for bits")
    is_bits = match["unit"].lower().startswith("bit")
    size = int(number * _multiplier(match["prefix"]) / (8 if is_bits else 1))
    if not 1 <= size <= MAX_SIZE_BYTES:
        raise InputError(f"{text!r} is out of range; a size is from 1 B to 1000 PB")
    return size


def parse_duration_us(text: str) -> int:
    """From forms such as `2 hours`, `1h30m`, `PT2H` and Slurm's `1-00:00:00`. Zero is allowed."""
    nanoseconds = _nanoseconds(text, "2h")
    if 0 < nanoseconds < 1000:
        raise InputError(f"{text!r} is shorter than a microsecond")
    if nanoseconds // 1000 > MAX_DURATION_US:
        raise InputError(f"{text!r} is longer than 100 years")
    return nanoseconds // 1000


def parse_latency_ns(text: str) -> int:
    nanoseconds = _nanoseconds(text, "5us")
    if nanoseconds > 3600 * _SECOND_NS:
        raise InputError(f"{text!r} is too long for a latency")
    return nanoseconds


def parse_time_us(text: str) -> int:
    """UTC microseconds, from an ISO 8601 time that states its zone."""
    example = "such as 2031-03-01T10:00:00Z or 2031-03-01 11:00+01:00"
    plain = re.sub(r"\s*(?:UTC|GMT|Z)$", "Z", _plain(text).upper())
    plain = re.sub(r"\s+(?=[-+]\d)", "", plain)
    try:
        moment = datetime.fromisoformat(plain)
    except ValueError as error:
        why = "" if "isoformat" in str(error) else f" ({error})"
        raise InputError(f"{text!r} is not a date and time{why}; write one {example}") from None
    # Python takes any character as the separator, so it reads the zone of "2031-03-01+01:00" as a time.
    if moment.tzinfo is None:
        raise InputError(f"{text!r} needs a time of day and a zone, {example}")
    instant = (moment - _EPOCH) // timedelta(microseconds=1)
    if not 0 <= instant <= MAX_TIME_US:
        raise InputError(f"{text!r} is out of range; the year is from 1970 to 9998")
    return instant


def format_rate(bps: float, *, exact: bool = False) -> str:
    """Four significant digits, rounded down so that an offer typed back in still fits; or every digit."""
    whole = int(bps)
    power = min((len(str(abs(whole))) - 1) // 3, 5)
    if not exact:
        step = 10 ** max(len(str(abs(whole))) - 4, 0)
        whole = whole // step * step
    return f"{_digits(whole, 3 * power)} {('', 'k', 'M', 'G', 'T', 'P')[power]}bps"


def format_percent(percent: float, *, exact: bool = False) -> str:
    """Four significant digits, or every digit."""
    return f"{Decimal(repr(percent) if exact else f'{percent:.4g}').normalize():f}%"


def format_duration(microseconds: int) -> str:
    """Such as `1h30m` or `200ms`. Nothing is rounded."""
    if microseconds < 0:
        return "-" + format_duration(-microseconds)
    if 0 < microseconds < 10**6:
        return format_latency(microseconds * 1000)
    text, rest = "", microseconds
    for unit in "dhm":
        count, rest = divmod(rest, _NS_BY_UNIT[unit] // 1000)
        if count:
            text += f"{count}{unit}"
    return text + f"{_digits(rest, 6)}s" if rest or not text else text


def format_latency(nanoseconds: int) -> str:
    power = min((len(str(abs(nanoseconds))) - 1) // 3, 3)
    return _digits(nanoseconds, 3 * power) + ("ns", "us", "ms", "s")[power]


def format_time(instant_us: int) -> str:
    """RFC 3339 in UTC, with a fraction only where there is one."""
    return (_EPOCH + timedelta(microseconds=instant_us)).isoformat().replace("+00:00", "Z")


def _digits(whole: int, places: int) -> str:
    return f"{Decimal(whole).scaleb(-places).normalize():f}"


def _plain(text: str) -> str:
    """Folds full-width digits, the micro sign and unusual spaces."""
    return unicodedata.normalize("NFKC", text).replace("’", "'").strip()


def _multiplier(prefix: str | None) -> int:
    if not prefix:
        return 1
    base: int = 1024 if prefix.lower()[1:] == "i" else 1000
    return int(base ** ("kmgtp".index(prefix[0].lower()) + 1))


def _quantity(text: str, noun: str, example: str) -> tuple[Decimal, str]:
    plain = _plain(text)
    if plain.startswith(("-", "−")):
        raise InputError(f"{text!r} is negative; a {noun} must be above zero")
    match = _QUANTITY.fullmatch(plain)
    if not match:
        raise InputError(f"{text!r} is not a {noun}; write a number and a unit, such as {example}")
    if not match[2]:
        raise InputError(f"{text!r} has no unit; write a {noun} such as {example}")
    return _number(match[1], text), match[2]


def _number(digits: str, text: str) -> Decimal:
    mantissa, _, exponent = digits.lower().partition("e")
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", mantissa):
        whole, fraction = mantissa.replace(",", ""), mantissa.replace(",", ".").rstrip("0").rstrip(".")
        raise InputError(f"{text!r} is ambiguous: the comma could make it {whole} or {fraction}; write one")
    match = re.fullmatch(r"(?P<whole>\d*)(?:[.,](?P<fraction>\d+))?", mantissa) or re.fullmatch(
        r"(?P<whole>\d{1,3}(?P<gap>[.,_'\s])\d{3}(?:(?P=gap)\d{3})*)(?:(?!(?P=gap))[.,](?P<fraction>\d+))?",
        mantissa,
    )
    if not match or len(mantissa) > 60:
        raise InputError(f"{text!r} has a malformed number")
    whole = re.sub(r"\D", "", match["whole"])
    return Decimal(f"{whole or 0}.{match['fraction'] or 0}e{exponent or 0}")


def _nanoseconds(text: str, example: str) -> int:
    plain = _plain(text).lower()
    if plain.startswith(("-", "−")):
        raise InputError(f"{text!r} is negative")
    if re.fullmatch(_NUMBER, plain):
        raise InputError(f"{text!r} has no unit; write a length of time such as {example}")
    if clock := re.fullmatch(r"(\d+):(\d+)", plain):
        first, second = clock.groups()
        raise InputError(f"{text!r} is ambiguous; write {first}h{second}m or {first}m{second}s")
    plain = _spell_out(plain)
    total, position, previous = Decimal(0), 0, None
    part = re.compile(rf"({_NUMBER})\s*([^\W\d_]+)\.?(?:[\s,]*and\s+|,\s+|\s*)")
    while position < len(plain) or previous is None:
        match = part.match(plain, position)
        if not match:
            raise InputError(f"{text!r} is not a length of time; give each number a unit, as in {example}")
        size = _NS_BY_UNIT.get(match[2])
        if size is None:
            hint = did_you_mean(match[2], _NS_BY_UNIT) or "; use ns, us, ms, s, m, h, d or w"
            raise InputError(f"{text!r} has an unknown unit {match[2]!r}{hint}")
        if previous is not None and size >= previous:
            raise InputError(f"{text!r} must give each unit once, the largest first")
        total += _number(match[1], text) * size
        position, previous = match.end(), size
    return int(total)


def _spell_out(plain: str) -> str:
    """Rewrites Slurm's, ISO 8601's and spoken durations as numbers with units."""
    slurm = re.fullmatch(r"(\d+)-(\d\d?)(?::([0-5]?\d)(?::([0-5]?\d))?)?", plain) or re.fullmatch(
        r"()(\d+):([0-5]?\d):([0-5]?\d)", plain
    )
    if slurm:
        return "".join(f"{count or 0}{unit}" for count, unit in zip(slurm.groups(), "dhms", strict=True))
    if iso := re.fullmatch(r"p((?:[\d.]+[wd])*)(?:t((?:[\d.]+[hms])+))?", plain):
        return iso[1] + (iso[2] or "")
    return re.sub(r"^half an? ", "0.5 ", re.sub(r"^(?:an?|one) ", "1 ", plain))
