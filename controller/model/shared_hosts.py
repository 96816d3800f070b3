"""Traffic from one shared host to another is nobody's, unless a stream is for shared hosts alone."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from controller.model.arrays import Bools, Ints
from controller.model.fabric import Fabric


class Coverage(NamedTuple):
    """Each sender's packets to the receivers of the same part. Stream s has the parts 2s and 2s + 1."""

    sender_part: Ints
    sender_nic: Ints
    receiver_part: Ints
    receiver_nic: Ints


def is_shared(fabric: Fabric, nics: Ints) -> Bools:
    return np.isin(fabric.nic_host[nics], fabric.shared_hosts)


def coverage(
    fabric: Fabric, sender_stream: Ints, sender_nic: Ints, receiver_stream: Ints, receiver_nic: Ints
) -> Coverage:
    if not fabric.shared_hosts:
        return Coverage(2 * sender_stream, sender_nic, 2 * receiver_stream, receiver_nic)
    shared, own = is_shared(fabric, sender_nic), ~is_shared(fabric, receiver_nic)
    apart = shared & np.isin(sender_stream, np.append(sender_stream[~shared], receiver_stream[own]))
    own &= np.isin(receiver_stream, sender_stream[apart])
    return Coverage(
        2 * sender_stream + apart,
        sender_nic,
        np.append(2 * receiver_stream, 2 * receiver_stream[own] + 1),
        np.append(receiver_nic, receiver_nic[own]),
    )
