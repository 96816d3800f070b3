"""What an intent keeps of an older topology, so that its hosts stay the same.

It is stored among the intent's `groups`, under reserved names, and so reaches everything that resolves the
intent. Each value lists hosts, never groups. Clients are not shown these entries.
"""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import replace

from intents.model import Intent
from intents.syntax import hostlist

PREFIX = "(kept)"


def term_key(term: str) -> str:
    """For the hosts that a selector, or a name that the intent does not define, used to stand for."""
    return f"{PREFIX} {_short(term)}"


def host_key(name: str) -> str:
    """For the host that had this name, and has been given another."""
    return f"{PREFIX}= {_short(name)}"


def label_key(label: str, value: str) -> str:
    """For hosts whose scale-up domain used to be this value of the label."""
    return f"{PREFIX}{_digest(label)} {_short(value)}"


def label_keys(groups: Mapping[str, str], label: str) -> dict[str, str]:
    """By host's name, the `label_key` that it keeps."""
    start = label_key(label, "")
    return {host: key for key in groups if key.startswith(start) for host in hostlist.names(groups[key])}


def keeps_any(groups: Mapping[str, str]) -> bool:
    return any(name.startswith(PREFIX) for name in groups)


def as_asked(intent: Intent) -> Intent:
    """Without what it keeps."""
    if not keeps_any(intent.groups):
        return intent
    return replace(intent, groups={k: v for k, v in intent.groups.items() if not k.startswith(PREFIX)})


def following(intent: Intent) -> Intent:
    """Without what it keeps, but still knowing its renamed hosts."""
    renamed = {key: name for key, name in intent.groups.items() if key.startswith(host_key(""))}
    asked = as_asked(intent)
    return replace(asked, groups={**asked.groups, **renamed}) if renamed else asked


def _short(text: str) -> str:
    return text if len(text) <= hostlist.MAX_NAME_LENGTH else _digest(text)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]
