"""How much text fits in one result."""

import json
from collections.abc import Callable, Iterable

# Each half of a result stays under 32 KB; this leaves room for the other fields and for notices.
RESULT_BYTES = 27_000


def cost(text: str) -> int:
    """The bytes `text` takes in a result, at worst: JSON spells a control character in six."""
    return len(json.dumps(text)) - 2


def decode(data: bytes) -> str:
    return data.decode(errors="replace")


def boundary(data: bytes, index: int, step: int) -> int:
    """`index`, moved by `step` until it no longer splits a UTF-8 character."""
    for _ in range(3):
        if not 0 < index < len(data) or data[index] & 0xC0 != 0x80:
            break
        index += step
    return index


def fit(data: bytes, room: int, *, escaped: bool, tail: bool = False) -> bytes:
    """The start (or `tail`) of `data` that fits in `room`, counted raw or by `cost`."""
    size = min(room, len(data))
    while True:
        piece = data[boundary(data, len(data) - size, 1) :] if tail else data[: boundary(data, size, -1)]
        if not escaped or (spent := cost(decode(piece))) <= room:
            return piece
        size = size * room // spent


def _spelled(row: object) -> str:
    return json.dumps(repr(row))


def fitting[T](rows: Iterable[T], room: int | None, spell: Callable[[T], str] = _spelled) -> list[T]:
    """The first rows, at least one, that fit in about `room` bytes of JSON. None sets no limit."""
    kept: list[T] = []
    spent = 0
    for row in rows:
        spent += len(spell(row)) + 2
        if kept and room is not None and spent > room:
            break
        kept.append(row)
    return kept
