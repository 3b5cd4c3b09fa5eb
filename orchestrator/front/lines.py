"""One JSON-RPC message on each line: bytes in, messages and faults out, no I/O."""

import re
from typing import NamedTuple

import pydantic_core
from mcp_types import INVALID_REQUEST, PARSE_ERROR

from orchestrator.agent.peer import Json

ENDS_BYTES = 256  # kept of each end of an oversized line: clients write the id first or last
_ID = rb'"id"\s*:\s*(-?\d{1,18}|"[\w.:/ -]{1,128}")\s*'
_PLAIN_FIELDS = rb'(?:"(?:jsonrpc|method)"\s*:\s*"[^"]*"\s*,?\s*)*'
_FIRST_ID = re.compile(rb"\s*\{\s*" + _PLAIN_FIELDS + _ID + rb",")
_LAST_ID = re.compile(_ID + rb",?\s*" + _PLAIN_FIELDS + rb"\}\s*$")


class Fault(NamedTuple):
    """The error that a line is owed."""

    number: object
    code: int
    problem: str


Line = tuple[Json, str] | Fault  # a message comes with its text


class Lines:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._held = bytearray()
        self._size = 0  # of the line so far

    def feed(self, data: bytes) -> list[Line]:
        """The lines that `data` completes, less the blank ones."""
        *ends, rest = data.split(b"\n")
        lines = []
        for end in ends:
            if self._size:
                self._hold(end)
                line = self._read(bytes(self._held), self._size)
                self._held, self._size = bytearray(), 0
            else:
                line = self._read(end, len(end))
            if line:
                lines.append(line)
        if rest:
            self._hold(rest)
        return lines

    def _hold(self, part: bytes) -> None:
        self._held += part
        self._size += len(part)
        if self._size > self._limit:
            del self._held[ENDS_BYTES:-ENDS_BYTES]

    def _read(self, line: bytes, size: int) -> Line | None:
        if size > self._limit:
            problem = f"Nothing ran: a request is limited to {self._limit} bytes. Split it up."
            return Fault(_id_in(line), INVALID_REQUEST, problem)
        if not (text := line.decode(errors="replace").removeprefix("\ufeff").strip()):
            return None
        try:
            message = pydantic_core.from_json(text)
        except ValueError as error:
            return Fault(_id_in(line), PARSE_ERROR, f"That line is not valid JSON: {error}.")
        if isinstance(message, dict):
            return message, text
        return Fault(None, INVALID_REQUEST, "Send one JSON-RPC object on each line.")


def _id_in(line: bytes) -> object:
    match = _FIRST_ID.match(line[:ENDS_BYTES]) or _LAST_ID.search(line[-ENDS_BYTES:])
    return match and (match[1].strip(b'"').decode() if match[1].startswith(b'"') else int(match[1]))
