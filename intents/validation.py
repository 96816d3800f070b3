"""The checks that need no fabric and no clock. Errors name fields as an intents file does."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterator, Mapping
from enum import StrEnum

from intents import sizes
from intents.errors import InputError
from intents.model import (
    BOOKED,
    Among,
    Assurance,
    Balancing,
    Circuits,
    Collective,
    Demand,
    Framework,
    Hose,
    Inference,
    Intent,
    Job,
    Match,
    Pairs,
    Parallelism,
    Pattern,
    Transfer,
    asks_for_max,
    has_tools,
)
from intents.syntax import hostlist
from intents.syntax.selectors import is_selector, parse_selector
from intents.syntax.units import MAX_DURATION_US, MAX_RATE_BPS, MAX_TIME_US, format_rate, format_time

MAX_NAME_LENGTH = 253
MAX_NOTICE_US = 3600 * 10**6
MIN_EVERY_US = 10**6
MAX_DEMANDS = 1024
MAX_GPUS_PER_HOST = 128
MAX_GPUS = 2**24
MAX_SAMPLE_EVERY = 65_535
TCP, UDP = 6, 17
MAX_DSCP = 63
_CONTROLS = ("Cc", "Cs", "Zl", "Zp")


def validate(intent: Intent) -> None:
    """Raises an InputError for the first thing that is wrong."""
    _check_name(intent.name)
    if not 1 <= len(intent.demands) <= MAX_DEMANDS:
        raise InputError(f"an intent has from 1 to {MAX_DEMANDS} demands", field="demands")
    _check_size(intent)
    checker = _GroupChecker(intent.groups)
    for name, expression in intent.groups.items():
        checker.check(expression, f"groups.{name}")
    for index, demand in enumerate(intent.demands):
        try:
            _check_demand(demand, checker)
        except InputError as error:
            raise InputError(error.cause, field=demand_field(intent, index, error.field)) from None
    _check_repeats(intent)
    _check_window(intent)
    _check_options(intent)


def demand_field(intent: Intent, index: int, field: str) -> str:
    """A lone demand's fields stand in the intent itself."""
    return field if len(intent.demands) == 1 else f"demands[{index}].{field}".rstrip(".")


def groups_of(demand: Demand) -> Iterator[tuple[str, str]]:
    """The field and the text of each group of hosts in a demand."""
    if isinstance(demand, Hose):
        yield from (("between", demand.a), ("between", demand.b))
    elif isinstance(demand, Transfer):
        yield from (("from", demand.source), ("to", demand.destination))
    elif isinstance(demand, Pairs):
        yield from ((f"pairs[{index}]", end) for index, pair in enumerate(demand.pairs) for end in pair)
    elif isinstance(demand, Inference):
        yield from (("inference.prefill", demand.prefill), ("inference.decode", demand.decode))
        if demand.tools:
            yield "inference.tools", demand.tools
    elif isinstance(demand, Among):
        yield "among", demand.hosts
    else:
        yield "hosts", demand.hosts


def _check_name(name: str, field: str = "name") -> None:
    if len(name) > MAX_NAME_LENGTH:
        raise InputError(f"is longer than {MAX_NAME_LENGTH} characters", field=field)
    if name != name.strip():
        raise InputError(f"{name!r} starts or ends with a space", field=field)
    if not name.isprintable() and any(unicodedata.category(each) in _CONTROLS for each in name):
        raise InputError(f"{name!r} holds a control character", field=field)


def _check_size(intent: Intent) -> None:
    if len(intent.groups) > sizes.MAX_GROUPS:
        raise InputError(f"an intent has at most {sizes.MAX_GROUPS:,} groups", field="groups")
    for name in intent.groups:
        sizes.check_word(name, "a group's name", "groups")
    sizes.check_bytes(_texts(intent))


def _texts(intent: Intent) -> Iterator[str]:
    yield from (*intent.groups, *intent.groups.values())
    for demand in intent.demands:
        yield from (text for _, text in groups_of(demand))
        if isinstance(demand, Job | Collective) and isinstance(demand.scale_up_domain, str):
            yield demand.scale_up_domain


class _GroupChecker:
    """Parses each of an intent's expressions once, and keeps count of their requirements."""

    def __init__(self, groups: Mapping[str, str]) -> None:
        self._valid = set(groups)
        self._requirements = 0

    def check(self, expression: str, field: str) -> None:
        if expression in self._valid or hostlist.is_one_name(expression):
            return
        try:
            self._check_selector(expression) if is_selector(expression) else hostlist.count(expression)
        except InputError as error:
            raise InputError(error.cause, field=field) from None
        self._valid.add(expression)

    def _check_selector(self, expression: str) -> None:
        requirements = parse_selector(expression)
        self._requirements += len(requirements)
        sizes.check_requirements(self._requirements)
        for key, values, _ in requirements:
            for word in (key, *(values or ())):
                sizes.check_word(word, "a label")


def _check_demand(demand: Demand, checker: _GroupChecker) -> None:
    for field, expression in groups_of(demand):
        checker.check(expression, field)
    _check_match(demand.match)
    if isinstance(demand, Job | Collective):
        if isinstance(demand.scale_up_domain, int):
            _check_range(demand.scale_up_domain, 1, MAX_GPUS, "scale_up_domain")
        elif demand.scale_up_domain == "":
            raise InputError("is empty; give a number of GPUs or a label", field="scale_up_domain")
        elif demand.scale_up_domain:
            sizes.check_word(demand.scale_up_domain, "the label", "scale_up_domain")
    if isinstance(demand, Job):
        _check_job(demand)
    if asks_for_max(demand) or demand.percent is not None:
        _check_percent(demand)
    else:
        _check_rate(demand.bandwidth_bps, "bandwidth")
    if isinstance(demand, Collective):
        _check_member(demand.pattern, Pattern, "collective")
    if isinstance(demand, Pairs) and not demand.pairs:
        raise InputError("needs at least one pair", field="pairs")
    if isinstance(demand, Inference):
        if bool(demand.tools) != bool(demand.tools_bandwidth_bps):
            raise InputError("tools and tools_bandwidth go together", field="inference")
        if demand.tools:
            _check_rate(demand.tools_bandwidth_bps, "inference.tools_bandwidth")


def _check_percent(demand: Demand) -> None:
    if demand.bandwidth_bps:
        raise InputError("give a rate or a percentage, not both", field="bandwidth")
    if asks_for_max(demand):
        what = "a job with no rates asks for max, which" if demand.percent is None else "max"
        fixed = "tools_bandwidth" if has_tools(demand) else "a demand with a fixed rate"
        cause = (
            f"{what} cannot go with {fixed}, as an intent's rates all shrink together; "
            "give a rate or a percentage, or book the two as separate intents"
        )
        raise InputError(cause, field="bandwidth")
    percent = demand.percent
    if isinstance(percent, bool) or not isinstance(percent, int | float) or not 0 < percent <= 100:
        raise InputError(f"a percentage is above 0 and at most 100, not {percent!r}", field="bandwidth")


def _check_job(job: Job) -> None:
    if job.framework is not None:
        _check_member(job.framework, Framework, "framework")
    elif not job.dimensions:
        raise InputError("needs at least one dimension", field="parallelism")
    degrees: dict[Parallelism, int | None] = {}
    for parallelism, degree, bps in job.dimensions:
        _check_member(parallelism, Parallelism, "parallelism")
        field = f"parallelism.{parallelism}"
        if parallelism in degrees:
            raise InputError("is given twice", field=field)
        if degree is not None:
            _check_range(degree, 1, MAX_GPUS, f"{field}.degree")
        elif parallelism is not Parallelism.DATA:
            raise InputError("needs a degree; only data parallelism may leave it out", field=field)
        if bps:
            _check_rate(bps, f"{field}.bandwidth")
            if job.budget_bps or job.percent is not None:
                cause = "has a rate of its own, but the dimensions share the job's bandwidth; give only one"
                raise InputError(cause, field=field)
        degrees[parallelism] = degree
    if job.framework is None and Parallelism.EXPERT in degrees and Parallelism.DATA not in degrees:
        cause = "expert groups are made of data-parallel ranks, so give the data dimension too"
        raise InputError(cause, field="parallelism.expert")
    if job.gpus_per_host is not None:
        _check_range(job.gpus_per_host, 1, MAX_GPUS_PER_HOST, "gpus_per_host")


def _check_match(match: Match) -> None:
    if match.protocol is not None:
        _check_range(match.protocol, 0, 255, "match.protocol")
    if match.dscp is not None:
        if isinstance(match.dscp, int) and MAX_DSCP < match.dscp <= 255:
            cause = f"must be at most {MAX_DSCP}; traffic class {match.dscp} is DSCP {match.dscp >> 2}"
            raise InputError(cause, field="match.dscp")
        _check_range(match.dscp, 0, MAX_DSCP, "match.dscp")
    for field, ports in (
        ("match.source_ports", match.source_ports),
        ("match.destination_ports", match.destination_ports),
    ):
        if ports is None:
            continue
        if match.protocol not in (TCP, UDP):
            raise InputError("ports need protocol tcp or udp", field=field)
        for port in ports:
            _check_range(port, 0, 65_535, field)
        if ports.last < ports.first:
            raise InputError(f"the range {ports.first}-{ports.last} runs backwards", field=field)


def _check_repeats(intent: Intent) -> None:
    _check_name(intent.part_of, "part_of")
    if intent.part_of and intent.part_of == intent.name:
        raise InputError("an intent cannot be part of itself", field="part_of")
    if intent.every_us is None:
        if intent.repeat_until_us is not None:
            raise InputError("goes with `every`, which says how often it repeats", field="repeat_until")
        return
    _check_span(intent.every_us, "every")
    if intent.every_us < MIN_EVERY_US:
        raise InputError("is at least 1s, as each occurrence reprograms switches", field="every")
    if intent.duration_us is None or intent.end_us is not None or intent.until_cancelled:
        cause = "give the length of one occurrence as `duration`, and the last moment as `repeat_until`"
        raise InputError(cause, field="every")
    _check_span(intent.duration_us or None, "duration")
    if intent.duration_us >= intent.every_us:
        raise InputError(
            "must be longer than `duration`, or the occurrences would run together", field="every"
        )
    if intent.repeat_until_us is None and not intent.part_of:
        raise InputError("say when it stops repeating, with `repeat_until` or `part_of`", field="every")


def _check_window(intent: Intent) -> None:
    endings = (intent.duration_us is not None) + (intent.end_us is not None) + bool(intent.until_cancelled)
    if endings > 1 or not (endings or intent.part_of):
        how = "only one" if endings else "one"
        raise InputError(f"give {how} of duration, end and until_cancelled", field="duration")
    instants = {"start": intent.start_us, "end": intent.end_us, "repeat_until": intent.repeat_until_us}
    for field, instant in instants.items():
        if instant is not None and not (isinstance(instant, int) and 0 <= instant <= MAX_TIME_US):
            raise InputError("must be whole microseconds, in a year from 1970 to 9998", field=field)
    if intent.duration_us == 0:
        raise InputError("the window is empty", field="duration")
    _check_span(intent.duration_us, "duration")
    if intent.start_us is None:
        return
    if intent.start_us + (intent.duration_us or 0) > MAX_TIME_US:
        raise InputError("the window must end before the year 9999", field="duration")
    if intent.repeat_until_us is not None and intent.repeat_until_us <= intent.start_us:
        raise InputError(f"is not after the start, {format_time(intent.start_us)}", field="repeat_until")
    if intent.end_us == intent.start_us:
        raise InputError("the window is empty: it ends when it starts", field="end")
    if intent.end_us is not None and intent.end_us < intent.start_us:
        end, start = format_time(intent.end_us), format_time(intent.start_us)
        raise InputError(f"the window runs backwards: {end} is before the start, {start}", field="end")


def _check_options(intent: Intent) -> None:
    if intent.max_latency_ns is not None:
        _check_range(intent.max_latency_ns, 1, 3600 * 10**9, "max_latency", " ns")
    _check_range(intent.priority, -(2**31), 2**31 - 1, "priority")
    _check_member(intent.balancing, Balancing, "balancing")
    _check_member(intent.circuits, Circuits, "circuits")
    if intent.assurance is not None:
        _check_member(intent.assurance, Assurance, "assurance")
    _check_bounds(intent)
    _check_span(intent.hold_us, "hold")
    _check_span(intent.lease_us, "lease")
    if intent.preemption_notice_us != 0:
        _check_span(intent.preemption_notice_us, "preemption_notice")
    if (intent.preemption_notice_us or 0) > MAX_NOTICE_US:
        raise InputError("is at most 1h, as higher priorities wait that long", field="preemption_notice")
    if intent.sample_every is not None:
        _check_range(intent.sample_every, 0, MAX_SAMPLE_EVERY, "sample_every")


def _check_bounds(intent: Intent) -> None:
    """A percentage has no rate to compare with until admission, which validates again."""
    wanted_bps = intent.demands[0].bandwidth_bps
    if intent.min_bandwidth_bps is not None:
        _check_rate(intent.min_bandwidth_bps, "min_bandwidth")
        if wanted_bps and intent.min_bandwidth_bps > wanted_bps:
            cause = f"is above the bandwidth wanted, {format_rate(wanted_bps)}"
            raise InputError(cause, field="min_bandwidth")
    if intent.limit is None or intent.limit == BOOKED:
        return
    if not isinstance(intent.limit, int):
        raise InputError(
            f"must be a whole number of bit/s or {BOOKED!r}, not {intent.limit!r}", field="limit"
        )
    _check_rate(intent.limit, "limit")
    if intent.limit < wanted_bps:
        cause = f"is below the bandwidth wanted, {format_rate(wanted_bps)}; raise it, or ask for less"
        raise InputError(cause, field="limit")
    if intent.limit < (intent.min_bandwidth_bps or 0):
        raise InputError("is below min_bandwidth", field="limit")


def _check_rate(bps: int, field: str) -> None:
    if not isinstance(bps, int) or not 1 <= bps <= MAX_RATE_BPS:
        cause = f"must be a whole number of bit/s from 1 bps to {format_rate(MAX_RATE_BPS)}, not {bps!r}"
        raise InputError(cause, field=field)


def _check_span(microseconds: int | None, field: str) -> None:
    if microseconds is not None and not (
        isinstance(microseconds, int) and 0 < microseconds <= MAX_DURATION_US
    ):
        raise InputError("must be whole microseconds, above zero and at most 100 years", field=field)


def _check_range(value: int, least: int, most: int, field: str, unit: str = "") -> None:
    if not isinstance(value, int) or not least <= value <= most:
        raise InputError(
            f"must be a whole number from {least:,} to {most:,}{unit}, not {value!r}", field=field
        )


def _check_member(value: object, kind: type[StrEnum], field: str) -> None:
    if not isinstance(value, kind):
        raise InputError(f"must be a member of {kind.__name__}, not {value!r}", field=field)
