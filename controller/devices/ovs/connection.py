"""One OpenFlow 1.3 session on asyncio. os-ken supplies the messages, and nothing else."""

from __future__ import annotations

import asyncio
import ssl
import struct
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from os_ken.ofproto import ofproto_v1_3 as ofp
from os_ken.ofproto import ofproto_v1_3_parser as parser
from os_ken.ofproto.ofproto_protocol import ProtocolDesc

from controller.devices.driver import DeviceError
from controller.model.fabric import Endpoint
from intents.errors import InputError, did_you_mean

# An os-ken message, which has no types.
Message: TypeAlias = Any
# What os-ken's messages take as their `datapath`.
PROTOCOL = ProtocolDesc(ofp.OFP_VERSION)

# A switch is asked for an echo after this much silence, and given up after three times as much.
ECHO_INTERVAL_S = 5.0
_SILENT_INTERVALS = 3
_HEADER = struct.Struct("!BBHI")
_MESSAGES_PER_TURN = 200
_OPTIONS = ("tls_ca", "tls_cert", "tls_key", "tls_name")


class Dialler:
    """Checks an endpoint once, and opens streams to it."""

    def __init__(self, endpoint: Endpoint, switch_name: str) -> None:
        self._field = f"switches.{switch_name}.endpoint"
        self._options = endpoint.options
        for option in endpoint.options:
            if option not in _OPTIONS:
                hint = did_you_mean(option, _OPTIONS)
                raise InputError(f"Open vSwitch has no option {option!r}{hint}", field=self._field)
        self._path = endpoint.address.removeprefix("unix:") if endpoint.address.startswith("unix:") else ""
        host, _, self._port = endpoint.address.removeprefix("tcp:").rpartition(":")
        self._host = host.strip("[]")
        if self._path and endpoint.options:
            raise InputError("TLS needs a host:port address, not a Unix socket", field=self._field)
        # `ptcp:6653` is how the switch is told to listen, and would pass for a host and a port.
        has_host = self._host.partition(":")[0] not in ("ptcp", "pssl", "ssl", "punix") and self._host
        if not self._path and not (has_host and self._port.isdecimal() and 0 < int(self._port) < 65536):
            raise InputError(f"{endpoint.address!r} is neither host:port nor unix:path", field=self._field)
        self._tls = self._make_tls() if endpoint.options else None

    async def dial(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        if self._path:
            return await asyncio.open_unix_connection(self._path)
        name = self._options.get("tls_name")
        return await asyncio.open_connection(self._host, int(self._port), ssl=self._tls, server_hostname=name)

    def _make_tls(self) -> ssl.SSLContext:
        # Open vSwitch always demands a certificate of its peer.
        files = _OPTIONS[:3]
        if missing := [option for option in files if not self._options.get(option)]:
            raise InputError(f"TLS also needs {' and '.join(missing)}", field=self._field)
        authority, certificate, key = (self._options[option] for option in files)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        try:
            context.load_verify_locations(authority)
        except OSError as error:
            raise InputError(f"cannot load tls_ca {authority}: {error}", field=self._field) from None
        try:
            context.load_cert_chain(certificate, key, password="")
        except OSError as error:
            cause = f"cannot load tls_cert {certificate} with tls_key {key}: {error}"
            raise InputError(cause, field=self._field) from None
        return context


@dataclass
class _Exchange:
    """Messages that end in a barrier, and all that the switch said to them."""

    subjects: dict[int, object] = field(default_factory=dict)
    replies: list[bytes] = field(default_factory=list)
    refusal: str = ""
    done: asyncio.Event = field(default_factory=asyncio.Event)


class OpenFlowConnection:
    """`serve` must be running for anything to be answered."""

    def __init__(self, name: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._name = name
        self._reader = reader
        self._writer = writer
        self._xid = 0
        self._exchanges: dict[int, _Exchange] = {}
        self._heard = False
        self._closed = False

    async def greet(self) -> None:
        self.send(parser.OFPHello(PROTOCOL))
        version, kind, _, hello = await self._receive()
        # A peer may list its versions; otherwise it speaks all up to the one in the header.
        listed = hello[8:10] == ofp.OFPHET_VERSIONBITMAP.to_bytes(2)
        speaks = int.from_bytes(hello[12:16]) >> ofp.OFP_VERSION & 1 if listed else version >= ofp.OFP_VERSION
        if kind != ofp.OFPT_HELLO or not speaks:
            raise DeviceError("it does not speak OpenFlow 1.3; add OpenFlow13 to the bridge's `protocols`")
        # Open vSwitch tells a peer that dialled it of no packet or port until this length is set.
        self.send(parser.OFPSetConfig(PROTOCOL, ofp.OFPC_FRAG_NORMAL, ofp.OFPCML_NO_BUFFER))

    async def serve(self, on_event: Callable[[int, bytes], None]) -> None:
        """Hands out replies and events, until the session fails. A list of ports counts as an event."""
        while True:
            _, kind, xid, message = await self._receive()
            self._heard = True
            if kind == ofp.OFPT_ECHO_REQUEST:
                self._write(parser.OFPEchoReply(PROTOCOL, message[_HEADER.size :]), xid)
            elif kind in (ofp.OFPT_PACKET_IN, ofp.OFPT_PORT_STATUS) or _lists_ports(kind, message):
                on_event(kind, message)
            elif exchange := self._exchanges.get(xid):
                if kind == ofp.OFPT_BARRIER_REPLY:
                    exchange.done.set()
                elif kind != ofp.OFPT_ERROR:
                    exchange.replies.append(message)
                elif not exchange.refusal:
                    exchange.refusal = f"refused {exchange.subjects[xid]}: {_describe_error(message)}"

    async def keep_alive(self) -> None:
        """Raises once the switch has fallen silent."""
        silent = 0
        while silent < _SILENT_INTERVALS:
            await asyncio.sleep(ECHO_INTERVAL_S)
            silent = 0 if self._heard else silent + 1
            self._heard = False
            if silent:
                self.send(parser.OFPEchoRequest(PROTOCOL))
        raise DeviceError(f"it answered no echo for {ECHO_INTERVAL_S * _SILENT_INTERVALS:g} s")

    def send(self, message: Message) -> int:
        if self._closed:
            raise DeviceError(f"{self._name} is not connected")
        self._xid = self._xid % ofp.MAX_XID + 1
        self._write(message, self._xid)
        return self._xid

    async def exchange(self, messages: Iterable[tuple[object, Message]]) -> list[bytes]:
        """Sends messages, each with a subject to blame, and returns the replies once all took effect."""
        exchange = _Exchange()

        def send(subject: object, message: Message) -> None:
            xid = self.send(message)
            exchange.subjects[xid] = subject
            self._exchanges[xid] = exchange

        try:
            for count, (subject, message) in enumerate(messages, 1):
                send(subject, message)
                if count % _MESSAGES_PER_TURN == 0:
                    await self._writer.drain()
                    await asyncio.sleep(0)
            send("a barrier", parser.OFPBarrierRequest(PROTOCOL))
            await exchange.done.wait()
        except OSError as error:
            raise DeviceError(f"{self._name} was disconnected: {error}") from error
        finally:
            for xid in exchange.subjects:
                del self._exchanges[xid]
        if exchange.refusal:
            raise DeviceError(f"{self._name} {exchange.refusal}")
        return exchange.replies

    async def ask(self, request: Message) -> list[Any]:
        """The entries of a multipart reply."""
        replies = await self.exchange([(type(request).__name__, request)])
        return [entry for reply in replies for entry in parse(parser.OFPMultipartReply, reply).body]

    async def ask_raw(self, *requests: Message) -> list[bytes]:
        """The same, unparsed, for entries that start with their length.

        os-ken gives up on a whole reply at the first action that it does not know.
        """
        entries = []
        for reply in await self.exchange((type(request).__name__, request) for request in requests):
            offset = ofp.OFP_MULTIPART_REPLY_SIZE
            while length := int.from_bytes(reply[offset : offset + 2]):
                entries.append(reply[offset : offset + length])
                offset += length
        return entries

    def close(self) -> None:
        self._closed = True
        self._writer.transport.abort()
        for exchange in self._exchanges.values():
            if not exchange.done.is_set():
                exchange.refusal = "was disconnected"
                exchange.done.set()

    def _write(self, message: Message, xid: int) -> None:
        message.set_xid(xid)
        message.serialize()
        self._writer.write(message.buf)

    async def _receive(self) -> tuple[int, int, int, bytes]:
        try:
            header = await self._reader.readexactly(_HEADER.size)
            version, kind, length, xid = _HEADER.unpack(header)
            if length < _HEADER.size:
                raise DeviceError("it sent something that is not OpenFlow")
            return version, kind, xid, header + await self._reader.readexactly(length - _HEADER.size)
        except asyncio.IncompleteReadError:
            raise DeviceError("it closed the connection") from None


def parse(message_class: Any, message: bytes) -> Message:
    return message_class.parser(PROTOCOL, *_HEADER.unpack_from(message), message)


def _lists_ports(kind: int, message: bytes) -> bool:
    return bool(kind == ofp.OFPT_MULTIPART_REPLY and int.from_bytes(message[8:10]) == ofp.OFPMP_PORT_DESC)


def _describe_error(message: bytes) -> str:
    error = parse(parser.OFPErrorMsg, message)
    if error.type == ofp.OFPET_EXPERIMENTER:
        return f"error {error.exp_type} of extension {error.experimenter:#x}"
    return str(ofp.ofp_error_code_to_str(error.type, error.code))
