"""The few calls for which BMv2's P4Runtime does not serve, such as queue rates, registers and port status.

Their arguments are simple, so Thrift's binary protocol is written out here, with no generated code.
"""

from __future__ import annotations

import asyncio
import json
import struct
from collections.abc import Container, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

from controller.devices.driver import DeviceError

_CALL, _REPLY = 0x8001_0001, 0x8001_0002
_STOP, _BOOL, _I32, _I64, _STRING, _STRUCT, _MAP, _LIST = 0, 2, 8, 10, 11, 12, 13, 15
_NUMBER_BYTES = {_BOOL: 1, _I32: 4, _I64: 8}
_TIMEOUT_S = 30
_CHUNK_BYTES = 1 << 16
_FIELD_START, _LIST_START, _MAP_START = struct.Struct(">bh"), struct.Struct(">bi"), struct.Struct(">bbi")


class Thrift:
    """Connects when first used, and again after a failure."""

    def __init__(self, host: str, port: int) -> None:
        self._address = (host, port)
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None
        self._turn = asyncio.Lock()
        # Most replies are the same as the one before, such as the status of the ports, and need no decoding.
        self._last_reply = b""
        self._last_result: Any = None

    async def set_queues(self, queues: Iterable[tuple[int, int, int, int]]) -> None:
        """Each is a port, a queue, a rate in packets a second (0 for no limit) and a depth in packets."""
        calls = []
        for port, queue, packets_per_s, depth_packets in queues:
            where = (_I32, port), (_I32, queue)
            calls.append(
                encode_call("simple_switch:set_egress_priority_queue_depth", *where, (_I32, depth_packets))
            )
            calls.append(
                encode_call("simple_switch:set_egress_priority_queue_rate", *where, (_I64, packets_per_s))
            )
        if any(await self._exchange(calls)):
            raise DeviceError("BMv2 refused a queue's rate or depth")

    async def set_clone_sessions(self, ports: Mapping[int, int], multicast: Container[int] = ()) -> None:
        """The port that each session copies to. One in `multicast` also uses the group of its number."""
        calls = []
        for session, port in ports.items():
            targets = _struct((_I32, port), *[(_I32, session)] * (session in multicast))
            calls.append(
                encode_call("simple_switch:mirroring_session_add", (_I32, session), (_STRUCT, targets))
            )
        await self._exchange(calls)

    async def set_multicast_groups(self, groups: Mapping[int, Sequence[int]]) -> None:
        """Each group's ports, with a port repeated for each copy. A group that is right is left alone."""
        (text,) = await self._exchange([_multicast("get_entries")])
        found = json.loads(text)
        lists = {each["handle"]: each["ports"] for each in found["l2_handles"]}
        ports_of = {each["handle"]: lists[each["l2_handle"]] for each in found["l1_handles"]}
        nodes_of = {each["id"]: each["l1_handles"] for each in found["mgrps"]}
        calls, members = [], []
        for group, ports in groups.items():
            nodes = nodes_of.get(group, [])
            if [ports_of.get(node) for node in nodes] == [[port] for port in ports]:
                continue
            if group not in nodes_of:
                calls.append(_multicast("mgrp_create", group))
            for node in nodes:
                calls += (_multicast("node_dissociate", group, node), _multicast("node_destroy", node))
            members += [(group, port) for port in ports]
        await self._exchange(calls)
        # A set of ports is written in binary digits.
        made = await self._exchange(
            [_multicast("node_create", 0, f"{1 << port:b}", "") for _, port in members]
        )
        await self._exchange(
            [
                _multicast("node_associate", group, node)
                for (group, _), node in zip(members, made, strict=True)
            ]
        )

    async def read_register(self, name: str, indices: Iterable[int]) -> list[int]:
        method = "standard:bm_register_read"
        return await self._exchange(
            [encode_call(method, (_I32, 0), (_STRING, _string(name)), (_I32, i)) for i in indices]
        )

    async def read_whole_registers(self, names: Iterable[str]) -> list[list[int]]:
        method = "standard:bm_register_read_all"
        return await self._exchange(
            [encode_call(method, (_I32, 0), (_STRING, _string(name))) for name in names]
        )

    async def clear_register(self, name: str, indices: Iterable[int]) -> None:
        method = "standard:bm_register_write"
        await self._exchange(
            [encode_call(method, (_I32, 0), (_STRING, _string(name)), (_I32, i), (_I64, 0)) for i in indices]
        )

    async def port_status(self) -> dict[int, bool]:
        (ports,) = await self._exchange([encode_call("standard:bm_dev_mgr_show_ports")])
        return {port[1]: bool(port[3]) for port in ports}

    async def program_md5(self) -> bytes:
        (digest,) = await self._exchange([encode_call("standard:bm_get_config_md5")])
        return bytes(digest)

    def close(self) -> None:
        if self._streams:
            self._streams[1].close()
            self._streams = None

    async def _exchange(self, calls: Sequence[bytes]) -> list[Any]:
        if not calls:
            return []
        async with self._turn:
            answered = False
            try:
                async with asyncio.timeout(_TIMEOUT_S):
                    self._streams = reader, writer = self._streams or await self._connect()
                    writer.write(b"".join(calls))
                    results = await self._read_replies(reader, len(calls))
                answered = True
                return results
            except (OSError, EOFError, ValueError) as error:
                cause = str(error) or "no answer"
                raise DeviceError(f"Thrift on port {self._address[1]}: {cause}") from None
            finally:
                # Replies that are still on their way would be taken for the next call's.
                if not answered:
                    self.close()

    async def _read_replies(self, reader: asyncio.StreamReader, count: int) -> list[Any]:
        results: list[Any] = []
        received = bytearray()
        while len(results) < count:
            if not (chunk := await reader.read(_CHUNK_BYTES)):
                raise EOFError("the switch closed the connection")
            received += chunk
            # Replies are not framed, so one that is cut short is tried again when more has come.
            with suppress(_CutShortError):
                while received and len(results) < count:
                    if not (self._last_reply and received.startswith(self._last_reply)):
                        reply = _Reply(received)
                        self._last_result, self._last_reply = reply.result(), bytes(received[: reply.end])
                    results.append(self._last_result)
                    del received[: len(self._last_reply)]
        return results

    async def _connect(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        return await asyncio.open_connection(*self._address)


@lru_cache(maxsize=1 << 13)
def encode_call(method: str, *arguments: tuple[int, int | bytes]) -> bytes:
    """Switches are asked much the same things, and again at each poll and audit."""
    return _CALL.to_bytes(4) + _string(method) + bytes(4) + _struct(*arguments)


def _multicast(method: str, *arguments: int | str) -> bytes:
    fields = ((_STRING, _string(each)) if isinstance(each, str) else (_I32, each) for each in arguments)
    return encode_call(f"simple_pre_lag:bm_mc_{method}", (_I32, 0), *fields)


def _struct(*fields: tuple[int, int | bytes]) -> bytes:
    """Each field is a type, and a number or an encoded value."""
    encoded = b""
    for number, (kind, value) in enumerate(fields, start=1):
        encoded += _FIELD_START.pack(kind, number)
        encoded += value if isinstance(value, bytes) else value.to_bytes(_NUMBER_BYTES[kind])
    return encoded + bytes([_STOP])


def _string(text: str) -> bytes:
    return len(text).to_bytes(4) + text.encode("ascii")


class _CutShortError(Exception):
    pass


class _Reply:
    """Decodes the reply at the start of what has been received."""

    def __init__(self, received: bytearray) -> None:
        self._received = received
        self.end = 0

    def result(self) -> Any:
        kind = self._value(_I32)
        if kind >> 16 != _REPLY >> 16:
            raise ValueError("the answer is not Thrift")
        method, _, fields = self._value(_STRING), self._value(_I32), self._value(_STRUCT)
        # Field 0 is the result, if there is one. Any other is an exception.
        if kind != _REPLY or fields.keys() - {0}:
            raise ValueError(f"{method.decode(errors='replace')} failed: {fields}")
        return fields.get(0)

    def _take(self, size: int) -> bytearray:
        start, self.end = self.end, self.end + size
        if self.end > len(self._received):
            raise _CutShortError
        return self._received[start : self.end]

    def _value(self, kind: int) -> Any:
        if kind in _NUMBER_BYTES:
            return int.from_bytes(self._take(_NUMBER_BYTES[kind]))
        if kind == _STRING:
            return bytes(self._take(self._value(_I32)))
        if kind == _LIST:
            item, count = _LIST_START.unpack(self._take(_LIST_START.size))
            if item == _I64 and count > 0:
                return list(struct.unpack(f">{count}q", self._take(8 * count)))
            return [self._value(item) for _ in range(count)]
        if kind == _MAP:
            key, item, count = _MAP_START.unpack(self._take(_MAP_START.size))
            return {self._value(key): self._value(item) for _ in range(count)}
        if kind != _STRUCT:
            raise ValueError(f"unexpected Thrift type {kind}")
        fields = {}
        while (start := self._take(1)[0]) != _STOP:
            number = int.from_bytes(self._take(2))
            fields[number] = self._value(start)
        return fields
