"""Slurm host lists, such as `gpu[01-08,12],login1`.

Order and duplicates survive, because the order is the ranks'. python-hostlist is not used: it orders three
brackets differently from Slurm, and does not split at spaces.
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from intents.errors import InputError, quoted

MAX_HOSTS = 2**20
MAX_NAME_LENGTH = 255

_TERM = re.compile(r"(?:[^\s,\[\]]+|\[[^\[\]]*\])+")
_ONE_NAME = re.compile(rf"[^\s,\[\]]{{1,{MAX_NAME_LENGTH}}}")
_PLAIN_NAME = re.compile(rf"[\w.-]{{1,{MAX_NAME_LENGTH}}}", re.ASCII)
_BRACKET = re.compile(r"\[([^\[\]]*)\]")
_RANGE = re.compile(r"\s*([0-9]{1,18})\s*(?:[-–]\s*([0-9]{1,18})\s*)?")
_NUMBERED = re.compile(r"(.*?)([0-9]{1,18})")


class _Range(NamedTuple):
    first: int
    last: int
    width: int


class _Term(NamedTuple):
    """There is one more literal than there are brackets."""

    literals: list[str]
    brackets: list[list[_Range]]


def expand(expression: str) -> list[str]:
    """The names, in Slurm's order. The limit is checked before any is built."""
    return list(names(expression))


def names(expression: str) -> Iterator[str]:
    """As `expand`, but each name is built only when it is needed."""
    return itertools.chain.from_iterable(map(_names, _parse(expression)[0]))


def count(expression: str) -> int:
    """How many names `expand` would give. It raises the same errors, without expanding."""
    return _parse(expression)[1]


def is_one_name(expression: str) -> bool:
    """A quick test for the usual kind of name. Such an expression is no list, and no selector either."""
    return _PLAIN_NAME.fullmatch(expression) is not None


def compress(names: Iterable[str]) -> str:
    """A host list that expands to exactly these names, in this order."""
    runs: list[tuple[str, list[_Range]]] = []
    for name in names:
        match = _NUMBERED.fullmatch(name)
        if not match:
            runs.append((name, []))
            continue
        prefix, digits = match.groups()
        number = int(digits)
        if not runs or runs[-1][0] != prefix or not runs[-1][1]:
            runs.append((prefix, []))
        ranges = runs[-1][1]
        if ranges and digits == str(ranges[-1].last + 1).zfill(ranges[-1].width):
            ranges[-1] = _Range(ranges[-1].first, number, ranges[-1].width)
        else:
            ranges.append(_Range(number, number, len(digits)))
    return ",".join(prefix + _format(ranges) for prefix, ranges in runs)


def _format(ranges: list[_Range]) -> str:
    text = ",".join(
        f"{first:0{width}}" if first == last else f"{first:0{width}}-{last:0{width}}"
        for first, last, width in ranges
    )
    return text if not text or text.isdigit() else f"[{text}]"


def _parse(expression: str) -> tuple[list[_Term], int]:
    if is_one_name(expression):
        return [_Term([expression], [])], 1
    if _ONE_NAME.fullmatch(expression):
        return [_Term([expression], [])], 1
    shown = repr(expression if len(expression) <= 60 else expression[:60] + "...")
    if re.search(r"[\[\]]", _BRACKET.sub("", expression)):
        raise InputError(f"the brackets in host list {shown} are unmatched or nested")
    terms, total = [], 0
    for text in _TERM.findall(expression):
        pieces = _BRACKET.split(text)
        term = _Term(pieces[0::2], [[_range(p, shown) for p in body.split(",")] for body in pieces[1::2]])
        widest = sum(max(max(r.width, len(str(r.last))) for r in ranges) for ranges in term.brackets)
        if sum(map(len, term.literals)) + widest > MAX_NAME_LENGTH:
            raise InputError(f"host list {shown} has a name longer than {MAX_NAME_LENGTH} characters")
        total += math.prod(sum(r.last - r.first + 1 for r in ranges) for ranges in term.brackets)
        if total > MAX_HOSTS:
            raise InputError(f"host list {shown} names more than the limit of {MAX_HOSTS:,} hosts")
        terms.append(term)
    if not terms:
        raise InputError("the host list is empty")
    return terms, total


def _range(text: str, shown: str) -> _Range:
    match = _RANGE.fullmatch(text)
    if not match:
        raise InputError(f"{quoted(text)} in host list {shown} is not a number or a range such as 01-08")
    first, last = int(match[1]), int(match[2] or match[1])
    if last < first:
        raise InputError(f"the range {text.strip()} in host list {shown} runs backwards")
    return _Range(first, last, len(match[1]))


def _names(term: _Term) -> Iterator[str]:
    if not term.brackets:
        yield term.literals[0]
        return
    # A leading bracket with one number is only text. Then the limit on hosts leaves few to recurse over.
    literals, leading = term.literals[:1], []
    for ranges, following in zip(term.brackets[:-1], term.literals[1:-1], strict=True):
        if len(ranges) == 1 and ranges[0].first == ranges[0].last:
            literals[-1] += next(_numbers(ranges)) + following
        else:
            leading.append(ranges)
            literals.append(following)
    before, final, after = literals[-1], term.brackets[-1], term.literals[-1]
    for stem in _stems(literals, leading):
        yield from (f"{stem}{before}{number}{after}" for number in _numbers(final))


def _stems(literals: list[str], brackets: list[list[_Range]]) -> Iterator[str]:
    """In Slurm the last bracket varies fastest, then the first, then the second."""
    if not brackets:
        yield ""
        return
    for number in _numbers(brackets[-1]):
        for stem in _stems(literals, brackets[:-1]):
            yield stem + literals[len(brackets) - 1] + number


def _numbers(ranges: list[_Range]) -> Iterator[str]:
    return (str(number).zfill(width) for first, last, width in ranges for number in range(first, last + 1))
