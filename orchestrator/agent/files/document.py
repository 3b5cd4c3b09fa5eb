"""The edit engine: a file's text, and splices that leave every other byte as it was. No I/O.

Edits see text without its BOM and with LF line ends. They are mapped back onto the file's own spelling.
"""

import codecs
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple, TypedDict

from orchestrator.agent.errors import Refusal

BOM = "\ufeff"
BINARY_SAMPLE_BYTES = 8000  # a NUL among these marks a binary file, as in git
_MARKED = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be", "utf-8")  # UTF-32's mark starts like UTF-16's


class Splice(NamedTuple):
    """Put `text` in place of `Document.text[start:end]`."""

    start: int
    end: int
    text: str


class Range(TypedDict):
    """Changed lines, numbered as in the new file."""

    start_line: int
    end_line: int
    added_lines: int
    removed_lines: int


def marked_codec(data: bytes) -> str | None:
    """The encoding that a leading BOM declares."""
    return next((codec for codec in _MARKED if data.startswith(BOM.encode(codec))), None)


def codec_for(data: bytes, encoding: str | None) -> str:
    """The codec for a file that starts with `data`: one that neither adds nor drops a BOM."""
    if not encoding:
        return marked_codec(data) or "utf-8"
    try:
        "a".encode(encoding)
    except LookupError, ValueError:
        raise Refusal(
            "UNSUPPORTED_ENCODING", f"{encoding} is no text encoding. Try utf-8, utf-16, cp1252 or shift_jis."
        ) from None
    codec = codecs.lookup(encoding).name.removesuffix("-sig")
    if codec in ("utf-16", "utf-32"):
        return f"{codec}-be" if marked_codec(data) == f"{codec}-be" else f"{codec}-le"
    return codec


def is_binary(data: bytes, encoding: str | None = None) -> bool:
    return "\0" in data[:BINARY_SAMPLE_BYTES].decode(codec_for(data, encoding), "replace")


def encode(path: str, text: str, codec: str) -> bytes:
    try:
        return text.encode(codec)
    except UnicodeError as error:
        raise Refusal("UNSUPPORTED_ENCODING", f"The text for {path} cannot be stored: {error}.") from None


def split_lines(text: str) -> list[str]:
    """Lines without their ends. Unlike `splitlines`, a form feed or U+2028 ends none."""
    return text.removesuffix("\n").split("\n") if text else []


def count_lines(data: bytes) -> int:
    if (codec := marked_codec(data)) not in (None, "utf-8"):
        data = data.decode(codec or "", "replace").encode()
    data = data.removeprefix(codecs.BOM_UTF8)
    return data.count(b"\n") + (data[-1:] not in (b"", b"\n"))


class Document:
    """With `verbatim`, the BOM and CRs stay in `text`, for edits that spell them out."""

    def __init__(
        self, path: str, data: bytes, encoding: str | None = None, *, verbatim: bool = False
    ) -> None:
        self.path = path
        self._codec = codec_for(data, encoding)
        try:
            # Bytes that are not UTF-8 pass through as surrogates, so ASCII edits work in any legacy file.
            raw = data.decode(self._codec, "surrogateescape")
            faithful = self._codec == "utf-8" or raw.encode(self._codec, "surrogateescape") == data
        except UnicodeError:
            faithful = False
        if not faithful:
            raise Refusal("UNSUPPORTED_ENCODING", f"{path} is not valid {self._codec}. Name its `encoding`.")
        self._bom = BOM if raw.startswith(BOM) and not verbatim else ""
        self._raw = raw.removeprefix(self._bom)
        self.text = self._raw if verbatim else self._raw.replace("\r\n", "\n")

    def apply(self, splices: Sequence[Splice]) -> tuple[bytes, list[Range]]:
        """The edited file, and the lines that changed. All splices refer to the text as it is now."""
        splices = sorted(splices, key=lambda splice: splice[:2])
        for first, second in pairwise(splices):
            if second.start < first.end:
                line = self.text.count("\n", 0, second.start) + 1
                raise Refusal(
                    "EDITS_OVERLAP", f"Two edits of {self.path} overlap at line {line}. Merge them."
                )
        pieces, done, line_end = [self._bom], 0, -1
        for start, end, text in splices:
            self._check_storable(text)
            if self._crlf and "\n" in text:
                if start > line_end:
                    line_end = _line_end(self.text, start)
                if self._ends_in_crlf(line_end):
                    text = text.replace("\r\n", "\n").replace("\n", "\r\n")
            pieces += self._raw[done : self._in_raw(start)], text
            done = self._in_raw(end)
        pieces.append(self._raw[done:])
        return "".join(pieces).encode(self._codec, "surrogateescape"), list(_ranges(self.text, splices))

    @cached_property
    def _crlf(self) -> list[int]:
        """The offsets in `text` of the newlines that stand for CRLF."""
        if len(self.text) == len(self._raw):
            return []
        lengths = (len(piece) + 1 for piece in self._raw.split("\r\n")[:-1])
        return list(accumulate(lengths, initial=-1))[1:]

    def _in_raw(self, offset: int) -> int:
        return offset + bisect_left(self._crlf, offset)

    def _ends_in_crlf(self, line_end: int) -> bool:
        """A last line that has no end goes by the line before it."""
        newline = line_end if line_end < len(self.text) else self.text.rfind("\n")
        return self._in_raw(newline + 1) - self._in_raw(newline) == 2

    def _check_storable(self, text: str) -> None:
        if not text.isascii():
            encode(self.path, text, self._codec)
            if self._undecoded:
                raise Refusal(
                    "UNSUPPORTED_ENCODING",
                    f"{self.path} is not valid {self._codec}, so adding non-ASCII text would mix encodings. "
                    "Use edit_file with its `encoding`, such as cp1252.",
                )

    @cached_property
    def _undecoded(self) -> bool:
        try:
            self._raw.encode(self._codec)
        except UnicodeError:
            return True
        return False


def _line_end(text: str, offset: int) -> int:
    found = text.find("\n", offset)
    return found if found >= 0 else len(text)


def _ranges(text: str, splices: Sequence[Splice]) -> Iterator[Range]:
    line, counted = 1, 0
    for start, end, replacement in _whole_lines(text, splices):
        line += text.count("\n", counted, start)
        counted = end
        old, new = _with_ends(text[start:end]), _with_ends(replacement)
        head = common_prefix(old, new)
        same = head + common_prefix(old[head:][::-1], new[head:][::-1])
        if old != new:
            first, added = line + head, len(new) - same
            last = first + max(added, 1) - 1
            yield Range(start_line=first, end_line=last, added_lines=added, removed_lines=len(old) - same)
        line += replacement.count("\n")


def _whole_lines(text: str, splices: Sequence[Splice]) -> Iterator[Splice]:
    """The splices widened to whole lines, and joined where they then touch."""
    index = 0
    while index < len(splices):
        start = done = text.rfind("\n", 0, splices[index].start) + 1
        pieces: list[str] = []
        line_end = -1
        while index < len(splices) and (not pieces or splices[index].start <= line_end):
            splice = splices[index]
            pieces += text[done : splice.start], splice.text
            done, index = splice.end, index + 1
            if done > line_end:
                line_end = _line_end(text, done)
        yield Splice(start, line_end + 1, "".join(pieces) + text[done : line_end + 1])


def _with_ends(text: str) -> list[tuple[str, bool]]:
    *ended, rest = text.split("\n")
    return [(line, True) for line in ended] + [(rest, False)] * bool(rest)


def common_prefix(first: Sequence[object], second: Sequence[object]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(first), len(second)))
