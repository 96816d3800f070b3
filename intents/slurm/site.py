"""weft.conf: what a site decides. It is written as slurm.conf is, one `Key=Value` a line."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from intents.errors import InputError, did_you_mean
from intents.syntax.units import parse_duration_us
from intents.syntax.words import parse_choice
from intents.text import read_text

if TYPE_CHECKING:
    from intents.client import Client

DEFAULT_FILE = "/etc/slurm/weft.conf"


class Policy(StrEnum):
    """What becomes of a job that cannot have its booking."""

    REQUEUE = "requeue"
    HOLD = "hold"
    BEST_EFFORT = "best-effort"


class Site(NamedTuple):
    cluster: str
    job_dir: Path
    address: str | None = None
    token_file: Path | None = None
    home: Path | None = None
    tls: bool | None = None
    tls_ca: Path | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None
    tls_name: str | None = None
    on_refusal: Policy = Policy.REQUEUE
    on_unreachable: Policy = Policy.REQUEUE
    on_invalid: Policy = Policy.HOLD
    max_futile_requeues: int = 10
    max_priority: int = 0
    shared_groups: frozenset[str] = frozenset()
    grace_us: int = 120_000_000
    call_timeout_us: int = 10_000_000
    install_timeout_us: int = 60_000_000
    keep_records_us: int = 30 * 86_400_000_000
    set_admin_comment: bool = True
    slurm_bin: Path = Path("/usr/bin")

    def connect(self) -> Client:
        from intents.client import Client
        from intents.tls import Tls

        files = Tls(self.tls_ca, self.tls_cert, self.tls_key, self.tls_name)
        tls = files if any(files) and self.tls is not False else self.tls
        token = read_text(self.token_file) if self.token_file else None
        return Client(
            self.address, token=token, home=self.home, timeout_s=self.call_timeout_us / 1e6, tls=tls
        )


def site_file() -> str:
    return os.environ.get("WEFT_SLURM_CONF") or DEFAULT_FILE


def read_site(path: str | os.PathLike[str] | None = None) -> Site:
    file = os.fspath(path or site_file())
    known = {key.casefold(): key for key in _KEYS}
    values: dict[str, Any] = {}
    for number, line in enumerate(read_text(file).split("\n"), 1):
        if not (line := re.split(r"(?:^|\s)#", line)[0].strip()):
            continue
        written, equals, text = (part.strip() for part in line.partition("="))
        try:
            if not equals:
                raise InputError("expected Key=Value")
            if written.casefold() not in known:
                raise InputError("unknown key" + did_you_mean(written, _KEYS))
            field, parse = _KEYS[known[written.casefold()]]
            if field in values:
                raise InputError("is given twice")
            text = text[1:-1] if re.fullmatch("\".*\"|'.*'", text) else text
            if text:
                values[field] = parse(text)
        except InputError as error:
            raise InputError(error.cause, field=written, file=file, line=number) from None
    for key in ("ClusterName", "JobDir"):
        if _KEYS[key][0] not in values:
            raise InputError(f"{key} is missing; `weft slurm setup` prints a whole file", file=file)
    if "home" not in values and not {"address", "token_file"} <= values.keys():
        raise InputError("give Address and TokenFile, or Home", file=file)
    if ("tls_cert" in values) != ("tls_key" in values):
        raise InputError("TlsCert and TlsKey go together", file=file)
    return Site(**values)


def _cluster(text: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,63}", text):
        raise InputError(f"{text!r} is not a cluster's name; copy it from slurm.conf")
    # Slurm does the same.
    return text.lower()


def _path(text: str) -> Path:
    if not text.startswith("/"):
        raise InputError(f"{text!r} is not an absolute path")
    return Path(text)


def _count(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text):
        raise InputError(f"{text!r} is not a whole number")
    return int(text)


def _span_us(text: str) -> int:
    if not (microseconds := parse_duration_us(text)):
        raise InputError("must be above zero")
    return microseconds


def _yes_or_no(text: str) -> bool:
    return parse_choice(text, choices={"yes": True, "no": False, "true": True, "false": False})


def _policy(*allowed: Policy) -> Callable[[str], Policy]:
    return partial(parse_choice, choices={policy.value: policy for policy in allowed})


_KEYS: dict[str, tuple[str, Callable[[str], Any]]] = {
    "ClusterName": ("cluster", _cluster),
    "JobDir": ("job_dir", _path),
    "Address": ("address", str),
    "TokenFile": ("token_file", _path),
    "Home": ("home", _path),
    "Tls": ("tls", _yes_or_no),
    "TlsCa": ("tls_ca", _path),
    "TlsCert": ("tls_cert", _path),
    "TlsKey": ("tls_key", _path),
    "TlsName": ("tls_name", str),
    "OnRefusal": ("on_refusal", _policy(*Policy)),
    "OnUnreachable": ("on_unreachable", _policy(*Policy)),
    "OnInvalid": ("on_invalid", _policy(Policy.HOLD, Policy.BEST_EFFORT)),
    "MaxFutileRequeues": ("max_futile_requeues", _count),
    "MaxPriority": ("max_priority", _count),
    "SharedGroups": ("shared_groups", lambda text: frozenset(text.replace(",", " ").split())),
    "Grace": ("grace_us", _span_us),
    "CallTimeout": ("call_timeout_us", _span_us),
    "InstallTimeout": ("install_timeout_us", _span_us),
    "KeepRecords": ("keep_records_us", _span_us),
    "SetAdminComment": ("set_admin_comment", _yes_or_no),
    "SlurmBin": ("slurm_bin", _path),
}
