"""Just enough rtnetlink for HTB, `bpf` and FIFOs. See linux/pkt_sched.h and linux/pkt_cls.h.

pyroute2 can set neither a classic BPF filter nor `pfifo_head_drop`, and reads counters 15 times as slowly.
The `tc` command rounds the rates that it prints, and costs a process for each reading.
"""

from __future__ import annotations

import os
import socket
import struct
from collections.abc import Container, Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

ROOT = 0xFFFF_FFFF

_HEADER = struct.Struct("=IHHII")
_TC = struct.Struct("=4xiIII")
_LINK = struct.Struct("=4xi8x")
_ATTRIBUTE = struct.Struct("=HH")
_REQUEST, _ACK, _REPLACE, _DUMP, _CREATE = 0x1, 0x4, 0x100, 0x300, 0x400
_ERROR, _DONE, _GET_LINK = 2, 3, 18
_KIND, _OPTIONS, _STATS, _OWN_STATS = 1, 2, 3, 4
_ADDRESS, _NAME = 1, 3
# More would overflow the socket with their acknowledgements.
_REQUESTS_PER_CALL = 64


class Family(IntEnum):
    """The value is the message that creates one. The next two delete and list."""

    QDISC = 36
    CLASS = 40
    FILTER = 44


class TcObject(NamedTuple):
    """A qdisc, class or filter."""

    family: Family
    interface: int
    handle: int
    parent: int
    kind: str
    options: bytes
    info: int = 0
    stats: bytes = b""
    # Those that only its kind keeps.
    own_stats: bytes = b""


def pack_attributes(attributes: dict[int, bytes]) -> bytes:
    return b"".join(
        _ATTRIBUTE.pack(_ATTRIBUTE.size + len(value), number) + value + bytes(-len(value) % 4)
        for number, value in attributes.items()
    )


def unpack_attributes(data: bytes) -> dict[int, bytes]:
    attributes, offset = {}, 0
    while offset + _ATTRIBUTE.size <= len(data):
        length, number = _ATTRIBUTE.unpack_from(data, offset)
        attributes[number & 0x3FFF] = data[offset + _ATTRIBUTE.size : offset + length]
        offset += max(_ATTRIBUTE.size, length + -length % 4)
    return attributes


class Netlink:
    """Speaks to the network namespace of the thread that made it. Calls block, and raise `OSError`."""

    def __init__(self) -> None:
        self._socket = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE)

    def close(self) -> None:
        self._socket.close()

    def find_interface(self, name: bytes) -> tuple[int, bytes]:
        """Its index and its MAC."""
        request = _LINK.pack(0) + pack_attributes({_NAME: name + b"\0"})
        self._socket.send(_message(_GET_LINK, _ACK, request))
        (reply,) = self._replies()
        return _LINK.unpack_from(reply)[0], unpack_attributes(reply[_LINK.size :]).get(_ADDRESS, b"")

    def dump(self, family: Family, interface: int) -> list[TcObject]:
        self._socket.send(_message(family + 2, _DUMP, _TC.pack(interface, 0, 0, 0)))
        return [_node(family, reply) for reply in self._replies()]

    def qdiscs(self, interfaces: Container[int]) -> list[TcObject]:
        """In one dump, since most kernels list those of every interface, whichever is named."""
        self._socket.send(_message(Family.QDISC + 2, _DUMP, _TC.pack(0, 0, 0, 0)))
        return [
            _node(Family.QDISC, reply) for reply in self._replies() if _TC.unpack_from(reply)[0] in interfaces
        ]

    def put(self, nodes: Sequence[TcObject]) -> None:
        """Creates each, or changes it in place."""
        self._request([_message(node.family, _ACK | _CREATE | _REPLACE, _body(node)) for node in nodes])

    def delete(self, nodes: Sequence[TcObject]) -> None:
        self._request([_message(node.family + 1, _ACK, _body(node)) for node in nodes])

    def delete_root(self, interface: int) -> None:
        self._request([_message(Family.QDISC + 1, _ACK, _TC.pack(interface, 0, ROOT, 0))])

    def _request(self, messages: Sequence[bytes]) -> None:
        for start in range(0, len(messages), _REQUESTS_PER_CALL):
            batch = messages[start : start + _REQUESTS_PER_CALL]
            self._socket.send(b"".join(batch))
            for _ in batch:
                list(self._replies())

    def _replies(self) -> Iterator[bytes]:
        while True:
            data, offset = self._socket.recv(65536), 0
            while offset < len(data):
                length, kind, *_ = _HEADER.unpack_from(data, offset)
                body = data[offset + _HEADER.size : offset + length]
                if kind in (_ERROR, _DONE):
                    if code := -struct.unpack_from("=i", body)[0]:
                        raise OSError(code, os.strerror(code))
                    return
                yield body
                offset += length + -length % 4


def _message(kind: int, flags: int, body: bytes) -> bytes:
    return _HEADER.pack(_HEADER.size + len(body), kind, _REQUEST | flags, 0, 0) + body


def _node(family: Family, reply: bytes) -> TcObject:
    index, handle, parent, info = _TC.unpack_from(reply)
    found = unpack_attributes(reply[_TC.size :])
    options, *stats = (found.get(key, b"") for key in (_OPTIONS, _STATS, _OWN_STATS))
    return TcObject(family, index, handle, parent, found[_KIND].rstrip(b"\0").decode(), options, info, *stats)


def _body(node: TcObject) -> bytes:
    attributes = pack_attributes({_KIND: node.kind.encode() + b"\0", _OPTIONS: node.options})
    return _TC.pack(node.interface, node.handle, node.parent, node.info) + attributes
