"""The agent's folder: its lock, the last policy, and the traffic class for RDMA."""

from __future__ import annotations

import fcntl
import logging
import os
from pathlib import Path

from google.protobuf.message import DecodeError

from intents.agent.system import AgentError
from intents.launch.roce import TRAFFIC_CLASS_VARIABLES, covers_roce, traffic_class
from intents.model import Match
from intents.proto.weft.v1.agent_service_pb2 import HostPolicy
from intents.wire.messages import from_message

log = logging.getLogger(__name__)


class AgentFolder:
    """Only one process has it at a time."""

    def __init__(self, path: Path) -> None:
        self._policy, self._rdma = path / "policy", path / "rdma.env"
        try:
            path.mkdir(parents=True, exist_ok=True)
            # A file that only its owner can open, so that no other user can hold the lock.
            self._lock = os.open(path / "lock", os.O_WRONLY | os.O_CREAT, 0o600)
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise AgentError(f"an agent is running in {path}; stop it first") from None
        except OSError as error:
            raise AgentError(f"cannot use {path} for the agent's state: {error.strerror}") from None

    def load(self) -> HostPolicy | None:
        try:
            policy = HostPolicy.FromString(self._policy.read_bytes())
        except FileNotFoundError:
            return None
        except (OSError, DecodeError) as error:
            log.warning("ignoring %s: %s", self._policy, error)
            return None
        return policy if policy.version else None

    def save(self, policy: HostPolicy) -> None:
        """A full disk does not stop enforcement."""
        shares = (share for nic in policy.nics for booking in nic.bookings for share in booking.senders)
        is_booked = any(covers_roce(from_message(Match, share.match)) for share in shares)
        value = traffic_class(policy.booked_dscp)
        settings = "".join(f"{name}={value}\n" for name in TRAFFIC_CLASS_VARIABLES if is_booked)
        try:
            _write(self._policy, policy.SerializeToString(), 0o600)
            _write(self._rdma, settings.encode(), 0o644)
        except OSError as error:
            log.error("cannot write in %s: %s", self._policy.parent, error.strerror)

    def clear(self) -> None:
        self._policy.unlink(missing_ok=True)
        self._rdma.unlink(missing_ok=True)


def _write(file: Path, content: bytes, mode: int) -> None:
    draft = file.with_suffix(".new")
    draft.touch(mode)
    draft.write_bytes(content)
    draft.replace(file)
