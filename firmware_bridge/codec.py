"""Frames on a byte stream: COBS(header, payload, CRC-32), then a zero. See docs/protocol.md."""

import struct
import zlib
from enum import IntEnum
from typing import NamedTuple

from cobs import cobs

HEADER = struct.Struct("<BHII")
CRC_SIZE = 4
FRAMING_BYTES = HEADER.size + CRC_SIZE
MAX_FRAME_BYTES = 2048  # encoded; the largest robot's frames are about half of this


class Kind(IntEnum):
    HELLO = 0x01
    ARM = 0x02
    DISARM = 0x03
    COMMAND = 0x04
    IDENTITY = 0x81
    JOINT = 0x82
    SENSOR = 0x83
    STATE = 0x84


class Frame(NamedTuple):
    kind: int
    sequence: int
    boot_id: int
    time_us: int  # device time; from the host, that of the state being answered
    payload: bytes = b""


def encode(frame: Frame) -> bytes:
    content = HEADER.pack(*frame[:4]) + frame.payload
    return cobs.encode(content + zlib.crc32(content).to_bytes(CRC_SIZE, "little")) + b"\0"


def wire_size(payload_size: int) -> int:
    """The most bytes that a frame with this payload takes on the wire."""
    size = payload_size + FRAMING_BYTES
    return size + size // 254 + 2


class FrameReader:
    """Cuts a stream into frames. Every zero is a fresh start, so damage costs only the frames it touches."""

    def __init__(self) -> None:
        self.bad_framing = 0
        self.bad_crc = 0
        self._partial = b""

    def feed(self, received: bytes) -> list[Frame]:
        *pieces, partial = (self._partial + received).split(b"\0")
        # Enough is kept of an endless frame to know that it was too long.
        self._partial = partial[: MAX_FRAME_BYTES + 1]
        return [frame for piece in pieces if piece and (frame := self._decode(piece))]

    def _decode(self, piece: bytes) -> Frame | None:
        try:
            decoded = cobs.decode(piece)
        except cobs.DecodeError:
            decoded = b""
        if len(decoded) < FRAMING_BYTES or len(piece) > MAX_FRAME_BYTES:
            self.bad_framing += 1
            return None
        content, crc = decoded[:-CRC_SIZE], decoded[-CRC_SIZE:]
        if zlib.crc32(content) != int.from_bytes(crc, "little"):
            self.bad_crc += 1
            return None
        return Frame._make((*HEADER.unpack_from(content), content[HEADER.size :]))
