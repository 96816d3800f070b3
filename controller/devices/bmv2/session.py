"""One P4Runtime connection to one switch."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import grpc
from finsy.proto import U128, p4r, p4r_grpc, rpc_code, rpc_status
from google.protobuf.message import DecodeError

from controller.devices.bmv2.encoding import Updates
from controller.devices.bmv2.options import Bmv2Options
from controller.devices.bmv2.pipeline import P4Pipeline
from controller.devices.driver import DeviceError

WRITE_METHOD = "/p4.v1.P4Runtime/Write"
_READ_METHOD = "/p4.v1.P4Runtime/Read"
BATCH = 500
_TIMEOUT_S = 60
_CHANNEL_OPTIONS = (
    # A read is answered in one message, and a failed write's details, one for each update, come as metadata.
    ("grpc.max_receive_message_length", 256 << 20),
    ("grpc.max_metadata_size", 8192 + 200 * BATCH),
    # Otherwise a new channel would inherit the back-off of the one that it replaces.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_http_proxy", 0),
)


class P4RuntimeSession:
    def __init__(self, options: Bmv2Options, pipeline: P4Pipeline, election_id: int) -> None:
        self._pipeline = pipeline
        self._device_id = options.device_id
        self._election_id = U128.encode(election_id)
        settings: list[tuple[str, int | str]] = [*_CHANNEL_OPTIONS]
        if options.tls_name:
            settings.append(("grpc.ssl_target_name_override", options.tls_name))
        if options.credentials:
            self._channel = grpc.aio.secure_channel(options.address, options.credentials, settings)
        else:
            self._channel = grpc.aio.insecure_channel(options.address, settings)
        self._stub: p4r_grpc.P4RuntimeAsyncStub = p4r_grpc.P4RuntimeStub(self._channel)
        self._write: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes] = self._channel.unary_unary(WRITE_METHOD)
        self._read: grpc.aio.UnaryStreamMultiCallable[bytes, bytes] = self._channel.unary_stream(_READ_METHOD)
        self._stream = self._stub.StreamChannel()
        self._sending = asyncio.Lock()

    async def close(self) -> None:
        await self._channel.close()

    async def claim(self) -> None:
        """Asks to be the primary controller. `receive` gives the answer."""
        claim = p4r.MasterArbitrationUpdate(device_id=self._device_id, election_id=self._election_id)
        await self._send(p4r.StreamMessageRequest(arbitration=claim))

    async def receive(self) -> p4r.StreamMessageResponse:
        with _translated():
            message = await self._stream.read()
        if not isinstance(message, p4r.StreamMessageResponse):
            raise DeviceError("the switch closed the connection")
        return message

    async def send_packet(self, port: int, frame: bytes) -> None:
        metadata = [p4r.PacketMetadata(metadata_id=1, value=port.to_bytes(1))]
        await self._send(p4r.StreamMessageRequest(packet=p4r.PacketOut(payload=frame, metadata=metadata)))

    async def running_cookie(self) -> int | None:
        """None if the switch has no pipeline."""
        request = p4r.GetForwardingPipelineConfigRequest(
            device_id=self._device_id, response_type=p4r.GetForwardingPipelineConfigRequest.COOKIE_ONLY
        )
        with _translated():
            try:
                answer = await self._stub.GetForwardingPipelineConfig(request, timeout=_TIMEOUT_S)
            except grpc.aio.AioRpcError as error:
                if error.code() == grpc.StatusCode.FAILED_PRECONDITION:
                    return None
                raise
        return answer.config.cookie.cookie

    async def push_pipeline(self) -> None:
        """Empties every table."""
        request = p4r.SetForwardingPipelineConfigRequest(
            device_id=self._device_id,
            election_id=self._election_id,
            action=p4r.SetForwardingPipelineConfigRequest.VERIFY_AND_COMMIT,
            config=self._pipeline.config,
        )
        with _translated("loading the pipeline: "):
            await self._stub.SetForwardingPipelineConfig(request, timeout=_TIMEOUT_S)

    async def read(self, entities: Iterable[p4r.Entity]) -> Sequence[p4r.Entity]:
        return entities_in(await self.read_encoded(p4r.ReadRequest(entities=entities).SerializeToString()))

    async def read_encoded(self, entities: bytes) -> bytes:
        """Takes a ReadRequest that has only entities, and gives one ReadResponse."""
        request = p4r.ReadRequest(device_id=self._device_id).SerializeToString() + entities
        with _translated("reading: "):
            return b"".join([answer async for answer in self._read(request, timeout=_TIMEOUT_S)])

    async def write(self, updates: Iterable[Updates]) -> None:
        """Applies the updates in order. Each batch is encoded while the switch applies the one before."""
        applying = None
        try:
            for request in self.write_requests(updates):
                if applying:
                    last, applying = applying, None
                    await self._applied(*last)
                with _translated("writing: "):
                    applying = request, self._write(request, timeout=_TIMEOUT_S)
                # The call is sent by a task of its own.
                await asyncio.sleep(0)
        finally:
            if applying:
                await self._applied(*applying)

    def write_requests(self, updates: Iterable[Updates]) -> Iterator[bytes]:
        header = p4r.WriteRequest(
            device_id=self._device_id, election_id=self._election_id
        ).SerializeToString()
        batch, room = [header], BATCH
        for encoded, count in updates:
            if count > room:
                yield b"".join(batch)
                batch, room = [header], BATCH
            batch.append(encoded)
            room -= count
        if room < BATCH:
            yield b"".join(batch)

    async def _applied(self, request: bytes, call: Awaitable[bytes]) -> None:
        with _translated("writing: "):
            try:
                await call
            except grpc.aio.AioRpcError as error:
                if refusal := self._refusal(error, request):
                    raise DeviceError(refusal) from None
                raise

    def _refusal(self, error: grpc.aio.AioRpcError, request: bytes) -> str | None:
        batch = p4r.WriteRequest.FromString(request).updates
        details = error.trailing_metadata().get("grpc-status-details-bin", b"")
        assert isinstance(details, bytes)
        results = [p4r.Error.FromString(d.value) for d in rpc_status.Status.FromString(details).details]
        failed = [pair for pair in zip(batch, results, strict=False) if pair[1].canonical_code != rpc_code.OK]
        if not failed:
            return None
        update, result = failed[0]
        kind, entry = update.type, self._pipeline.decode(update.entity.table_entry)
        cause = result.message or rpc_code.Code.Name(rpc_code.Code.ValueType(result.canonical_code))
        if result.canonical_code == rpc_code.UNKNOWN and kind == p4r.Update.INSERT:
            cause += " (is the table full?)"
        others = f"; {len(failed) - 1} more updates failed" if len(failed) > 1 else ""
        return (
            f"cannot {p4r.Update.Type.Name(kind).lower()} {self._pipeline.describe(entry)}: {cause}{others}"
        )

    async def _send(self, message: p4r.StreamMessageRequest) -> None:
        # Cancelling a write ends the whole stream, so one that has begun outlives a caller that gives up.
        await self._sending.acquire()
        writing = asyncio.create_task(self._stream.write(message))
        writing.add_done_callback(self._sent)
        with _translated():
            await asyncio.shield(writing)

    def _sent(self, writing: asyncio.Task[None]) -> None:
        self._sending.release()
        if not writing.cancelled():
            # `receive` meets the same error, so it need not be logged where nobody waits for it.
            writing.exception()


def entities_in(response: bytes) -> Sequence[p4r.Entity]:
    try:
        return p4r.ReadResponse.FromString(response).entities
    except DecodeError:
        raise DeviceError("reading: the answer is not P4Runtime") from None


@contextmanager
def _translated(doing: str = "") -> Iterator[None]:
    try:
        yield
    except grpc.aio.AioRpcError as error:
        raise DeviceError(f"{doing}{error.code().name}: {error.details()}") from None
    except (grpc.aio.UsageError, asyncio.InvalidStateError):
        raise DeviceError(f"{doing}the connection is closed") from None
    except asyncio.CancelledError:
        # Closing a channel cancels its calls, which is no reason to cancel the tasks that made them.
        task = asyncio.current_task()
        if task and task.cancelling():
            raise
        raise DeviceError(f"{doing}the connection is closed") from None
