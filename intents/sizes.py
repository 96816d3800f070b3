"""How large an intent may be. This is checked before any of its text is parsed or quoted."""

from __future__ import annotations

from collections.abc import Iterable

from intents.errors import InputError

# With the rest of its booking, an intent fits in the 4 MiB that gRPC's clients take by default.
MAX_INTENT_BYTES = 3 << 20
MAX_GROUPS = 16_384
# A group's name, a label's key or a label's value.
MAX_WORD_LENGTH = 1024
# Over all of an intent's demands and groups, with repeats.
MAX_NAMED_HOSTS = 2**21
MAX_REQUIREMENTS = 8192
# About what protobuf adds to each string.
_FRAMING_BYTES = 4


def check_bytes(texts: Iterable[str]) -> None:
    total = 0
    for text in texts:
        total += len(text.encode(errors="replace")) + _FRAMING_BYTES
        if total > MAX_INTENT_BYTES:
            raise InputError(
                f"the intent's groups of hosts take more than the limit of {MAX_INTENT_BYTES >> 20} MiB; "
                "use ranges such as gpu[001-512], or the topology's groups"
            )


def check_word(word: str, what: str, field: str = "") -> None:
    if len(word) > MAX_WORD_LENGTH:
        raise InputError(f"{what} is longer than the limit of {MAX_WORD_LENGTH:,} characters", field=field)


def check_named_hosts(total: int) -> None:
    if total > MAX_NAMED_HOSTS:
        raise InputError(
            f"the demands and groups name more than the limit of {MAX_NAMED_HOSTS:,} hosts in all, "
            "counting repeats"
        )


def check_requirements(total: int) -> None:
    if total > MAX_REQUIREMENTS:
        raise InputError(
            f"the selectors have more than the limit of {MAX_REQUIREMENTS:,} requirements in all"
        )
