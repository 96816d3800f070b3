"""What happened to each job's request, as a file that the job and its owner can read without a token."""

from __future__ import annotations

import json
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

from intents.errors import InputError, WeftError
from intents.slurm.site import Site
from intents.text import read_text


class HookOutcome(StrEnum):
    BOOKED = "BOOKED"
    RELEASED = "RELEASED"
    REQUEUED = "REQUEUED"
    HELD = "HELD"
    BEST_EFFORT = "BEST_EFFORT"


class Record(NamedTuple):
    job: str
    # As squeue shows it: `12_3` for a task of an array.
    label: str
    request: str
    tenant: str = ""
    outcome: str = HookOutcome.BEST_EFFORT
    reason: str = ""
    message: str = ""
    # The booking's name, if there may be one.
    intent: str = ""
    enforced_by: str = ""
    follows_limit: bool = True
    earliest_start: str | None = None
    futile_requeues: int = 0
    # For each demand that has ranks, its hosts in order, each with its NICs.
    ranks: list[dict[str, Any]] | None = None
    report: dict[str, Any] | None = None


def booking_name(cluster: str, job: str, restarts: int) -> str:
    """Each run of a job has its own, so that nothing left of one run can touch the next."""
    return f"slurm:{cluster}:{job}:{restarts}"


def run_of(cluster: str, name: str) -> tuple[str, int] | None:
    """The job and restart count in a booking's name, if it is one of this cluster's."""
    match = re.fullmatch(rf"slurm:{re.escape(cluster)}:([0-9]+):([0-9]+)", name)
    return (match[1], int(match[2])) if match else None


class Records:
    def __init__(self, site: Site) -> None:
        self._folder = site.job_dir / site.cluster

    def read(self, job: str) -> Record | None:
        file = self._file(job)
        try:
            fields = json.loads(file.read_bytes())
            return Record(**{key: value for key, value in fields.items() if key in Record._fields})
        except FileNotFoundError:
            return None
        except OSError as error:
            raise WeftError(f"cannot read {file}: {error.strerror}") from None
        except (ValueError, TypeError, AttributeError):
            raise WeftError(f"{file} is damaged") from None

    def write(self, record: Record) -> None:
        file = self._file(record.job)
        with self._writing(file):
            self._replace(file, json.dumps(record._asdict()))
            if record.label != record.job:
                with suppress(FileExistsError):
                    self._file(record.label).symlink_to(file.name)
            if record.outcome != HookOutcome.BOOKED:
                file.with_suffix(".env").unlink(missing_ok=True)

    def write_environment(self, job: str, script: str) -> None:
        """It stays for as long as the job's record says BOOKED."""
        file = self._file(job).with_suffix(".env")
        with self._writing(file):
            self._replace(file, script)

    def environment(self, job: str) -> str | None:
        file = self._file(job).with_suffix(".env")
        return read_text(file) if file.exists() else None

    def prune(self, age_us: int, keep: set[str]) -> None:
        """Removes old records, except those of the jobs in `keep`."""
        oldest_s = time.time() - age_us / 1e6
        # Links come last, so that they go with their records.
        files = [*self._folder.glob("[0-9]*.json"), *self._folder.glob("[0-9]*.env")]
        for file in sorted(files, key=Path.is_symlink):
            with suppress(OSError):
                if file.is_symlink():
                    if not file.exists():
                        file.unlink()
                elif file.stem not in keep and file.stat().st_mtime < oldest_s:
                    file.unlink()

    @contextmanager
    def _writing(self, file: Path) -> Iterator[None]:
        try:
            if not self._folder.is_dir():
                self._folder.mkdir(parents=True, exist_ok=True)
                self._folder.chmod(0o755)
            yield
        except OSError as error:
            raise WeftError(f"cannot write {file}: {error.strerror}") from None

    def _replace(self, file: Path, text: str) -> None:
        draft = file.with_name(f".{file.name}.{os.getpid()}")
        draft.write_text(text, encoding="utf-8")
        draft.chmod(0o644)
        draft.replace(file)

    def _file(self, job: str) -> Path:
        if not re.fullmatch(r"[0-9]+(?:[_+][0-9]+)?", job):
            raise InputError(f"{job!r} is not a job id such as 1234 or 1234_5")
        return self._folder / f"{job}.json"
