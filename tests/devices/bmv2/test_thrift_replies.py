"""Thrift's replies have no frames, so they must decode alike however TCP cuts them up."""

import asyncio
import struct

import pytest

from controller.devices.bmv2.thrift import Thrift
from controller.devices.driver import DeviceError


def reply(values):
    """To a reading of a whole register: field 0 is a list of 64-bit numbers."""
    start = struct.pack(">Ii4si", 0x8001_0002, 4, b"read", 0)
    return start + struct.pack(f">bhbi{len(values)}qb", 15, 0, 10, len(values), *values, 0)


async def read_from(sent, piece, count):
    async def answer(reader, writer):
        await reader.read(1 << 16)
        for at in range(0, len(sent), piece):
            writer.write(sent[at : at + piece])
            for _ in range(4):
                await asyncio.sleep(0)
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        thrift = Thrift(*server.sockets[0].getsockname())
        try:
            return await thrift.read_whole_registers(["cells"] * count)
        finally:
            thrift.close()


@pytest.mark.parametrize("piece", [1, 7, 50, 10_000])
async def test_replies_are_the_same_in_pieces_of_any_size(piece):
    registers = [[1, 2], [1, 2], [1, 3], [], [1, 2, 3], [1, 2]]
    assert await read_from(b"".join(map(reply, registers)), piece, len(registers)) == registers


@pytest.mark.parametrize(
    ("sent", "complaint"),
    [(reply([1]) + reply([1])[:-1], "closed the connection"), (b"HTTP/1.1 400 Bad Request", "not Thrift")],
)
async def test_what_is_no_whole_reply_is_an_error(sent, complaint):
    with pytest.raises(DeviceError, match=complaint):
        await read_from(sent, 10_000, 2)
