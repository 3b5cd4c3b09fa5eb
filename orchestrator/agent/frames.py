"""The framing of the stream between server and agent: bytes in, frames out, no I/O."""

import struct
from enum import IntEnum

HEADER = struct.Struct("!BII")  # kind, call or channel number, payload length
MAX_FRAME_BYTES = 48 << 20  # the largest file a tool may write, after JSON escaping


class Kind(IntEnum):
    CALL = 1  # JSON [operation, arguments]
    REPLY = 2  # JSON object, perhaps followed by NUL and text
    ERROR = 3  # JSON [code, message]
    CANCEL = 4
    DATA = 5  # bytes on a channel
    EOF = 6  # the sender will write no more on this channel
    CREDIT = 7  # the receiver has room for this many more bytes
    CLOSE = 8


_KINDS = {kind.value: kind for kind in Kind}


class ProtocolError(Exception):
    """The other side broke the protocol. The stream cannot be used again."""


def encode(kind: Kind, number: int, payload: bytes = b"") -> bytes:
    return HEADER.pack(kind, number, len(payload)) + payload


class Decoder:
    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> list[tuple[Kind, int, bytes]]:
        source: bytes | memoryview = data  # which is most often whole frames, and is then never held
        if self._buffer:
            self._buffer += data
            source = memoryview(self._buffer)
        frames = []
        start = 0
        while len(source) - start >= HEADER.size:
            kind, number, length = HEADER.unpack_from(source, start)
            if length > MAX_FRAME_BYTES or kind not in _KINDS:
                raise ProtocolError(f"a frame of kind {kind} and {length} bytes")
            end = start + HEADER.size + length
            if end > len(source):
                break
            frames.append((_KINDS[kind], number, bytes(source[end - length : end])))
            start = end
        if start or source is data:
            self._buffer = bytearray(source[start:])
        return frames
