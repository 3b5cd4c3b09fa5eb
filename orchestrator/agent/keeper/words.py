"""The words in each file, so that a search can pass over the files that can't match.

It only ever rules out. A file that is unread, changed, large, left out of the history or masked in a session is
searched as usual, and ripgrep still finds every match. Reading starts with the first search that could use it.
"""

import asyncio
import codecs
import os
import re
import time
from collections.abc import Iterator
from itertools import islice

from orchestrator.agent.box import Box, only_looks
from orchestrator.agent.errors import Refusal
from orchestrator.agent.history.baseline import place_of
from orchestrator.agent.keeper.calls import Keeper
from orchestrator.agent.keeper.entries import Entry, ancestors, join
from orchestrator.agent.keeper.journal import Batch, Journal
from orchestrator.agent.peer import Json

FEW_FILES = 300  # up to here, ripgrep is done before this could help
MAX_FILE_BYTES = 2 << 20
MAX_BYTES = 192 << 20  # of all words: about a gigabyte of source
MAX_RULES = 15_000  # ripgrep takes a few microseconds over each
MAX_SHARE = 1 / 4  # of the files; with more left to search, the rules cost what they save
MAX_WANTED = 4000  # files left to search; more would need over MAX_RULES
SAMPLE_STEP = 61  # one file in so many tells a common word, and spares a pass over them all
DENSE_FILES = 500  # with a word in so many, a search would stop after one page in any case
MAX_CHOICES = 8  # of a regex; each is a pass over all words, while every call waits for the keeper
SHORTEST_NEEDLE = 3
SLICE_SECONDS = 0.005  # of reading, between which checks are answered
BINARY_BYTES = 4096  # ripgrep shows nothing of a file with a NUL this early

_LOWERED_OR_SPACE = bytes(
    ord(chr(c).lower()) if re.match(rb"\w", bytes([c])) else ord(" ") for c in range(256)
)
# The only other characters that match an ASCII letter when case is ignored.
_FOLDED = (("\N{KELVIN SIGN}".encode(), b"k"), ("\N{LATIN SMALL LETTER LONG S}".encode(), b"s"))
# No groups, classes, counts, flags or named escapes: then each `|` is at the top, and `\` takes one character.
_SIMPLE_REGEX = re.compile(r"(?:\\[bBsSwWdD\W]|[^\\(\[{])*", re.ASCII)
_NOT_REQUIRED = re.compile(r"\\.|\w\+*[*?]", re.ASCII | re.DOTALL)
_ONE_WORD = re.compile(r"\w+", re.ASCII)
_PLAIN_NAME = re.compile(r"[\w./@+=,~-]+", re.ASCII)  # which a rule spells as it is


def words_of(data: bytes) -> bytes | None:
    """Its distinct runs of ASCII letters, digits and `_`, in lower case. None if ripgrep would decode it first."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return None
    if b"\0" in data[:BINARY_BYTES]:
        return b""
    for other, letter in () if data.isascii() else _FOLDED:
        data = data.replace(other, letter)
    return b" ".join(set(data.translate(_LOWERED_OR_SPACE).split()))


def needles(query: str, regex: bool) -> list[list[bytes]] | None:
    """A file can match only if its words contain all the needles of one of these lists."""
    if regex and not _SIMPLE_REGEX.fullmatch(query):
        return None
    choices = [
        sorted(
            {
                run
                for run in choice.encode().translate(_LOWERED_OR_SPACE).split()
                if len(run) >= SHORTEST_NEEDLE
            },
            key=len,
            reverse=True,
        )
        for choice in (_NOT_REQUIRED.sub(" ", query).split("|") if regex else [query])
    ]
    return choices if all(choices) and len(choices) <= MAX_CHOICES else None


def _rules(journal: Journal, wanted: set[str]) -> Iterator[str]:
    """The outermost paths that neither are one of these nor lead to one."""
    leading = {"."} | {folder for path in wanted for folder in ancestors(path)}
    for folder in leading:
        if folder in journal.folders and wanted.isdisjoint([*ancestors(folder), folder]):
            for name in journal.folders[folder].entries:
                if (
                    (path := join(folder, name)) not in leading
                    and path not in wanted
                    and _PLAIN_NAME.fullmatch(path)
                ):
                    yield path


class Index:
    """Each path of the journal is in `words`, is or lies in one of `unread` or `opaque`, or is a folder."""

    def __init__(self, box: Box) -> None:
        self._keeper = box.part(Keeper)
        self._journal = self._keeper.watch.journal
        self._words: dict[str, bytes] = {}
        self._unread = dict.fromkeys(self._journal.folders["."].entries)  # in order, so a folder comes first
        self._opaque: set[str] = set()
        self._bytes = 0
        self._reading: asyncio.Task[None] | None = None
        self._keeper.watch.observers.append(self._forget)

    def _forget(self, batch: Batch) -> None:
        for path, (_, entry) in batch.changes.items():
            self._bytes -= len(self._words.pop(path, b""))
            self._opaque.discard(path)
            self._unread.pop(path, None)
            if entry and self._opaque.isdisjoint(ancestors(path)):
                self._unread[path] = None

    async def _read_on(self) -> None:
        while self._unread:
            deadline = time.monotonic() + SLICE_SECONDS
            for path in list(self._unread):
                if time.monotonic() > deadline:
                    await asyncio.sleep(0)
                    deadline = time.monotonic() + SLICE_SECONDS
                if path in self._unread:
                    self._read(path)
                    del self._unread[path]

    def _read(self, path: str) -> None:
        if not (entry := self._journal.get(path)) or not self._opaque.isdisjoint([*ancestors(path), path]):
            return
        if self._keeper.history.recorder.baseline.coverage.left_out(path, entry.is_folder):
            self._opaque.add(path)
        elif path in self._journal.folders:
            inside = (join(path, name) for name in self._journal.folders[path].entries)
            self._unread |= {
                each: None for each in inside if each not in self._words and each not in self._opaque
            }
        elif (words := self._words_in(path, entry)) is None:
            self._opaque.add(path)
        else:
            self._bytes += len(words) - len(self._words.get(path, b""))
            self._words[path] = words

    def _words_in(self, path: str, entry: Entry) -> bytes | None:
        if entry.is_link:  # which ripgrep does not follow
            return b""
        if not entry.is_file or entry.size > MAX_FILE_BYTES or self._bytes > MAX_BYTES:
            return None
        try:
            with place_of(self._journal.root, path).open() as file:
                status, data = os.fstat(file.fileno()), file.read(entry.size + 1)
        except Refusal, OSError:
            return None
        # Another inode could be a secret, swapped in. A write through a second name need not be announced.
        same = (status.st_ino, status.st_nlink, len(data)) == (entry.inode, 1, entry.size)
        return words_of(data) if same else None

    def _drop_masked(self) -> None:
        """Whether a masked file is ruled out would tell a session what is in it."""
        mounts = self._keeper.watch.plan["mounts"]
        if new := {mount["path"] for mount in mounts if mount["kind"] != "read-only"} - self._opaque:
            self._opaque |= new
            below = tuple(f"{path}/" for path in new)
            for path in [path for path in self._words if path in new or path.startswith(below)]:
                self._bytes -= len(self._words.pop(path))

    def rule_out(self, choices: list[list[bytes]], page: int | None) -> tuple[list[str], bool]:
        """Paths, and whether matches are dense: then the paths go only as far as a `page` of matches does."""
        if self._unread and not (self._reading and not self._reading.done()):
            self._reading = asyncio.create_task(self._read_on())
        self._drop_masked()
        most = min(MAX_SHARE * len(self._words), MAX_WANTED)
        sample = islice(self._words.values(), 0, None, SAMPLE_STEP)
        hits = sum(any(all(each in words for each in choice) for choice in choices) for words in sample)
        likely = max(hits - 1, 0) * SAMPLE_STEP
        dense = page is not None and likely >= max(DENSE_FILES, 2 * page)
        if len(self._opaque) + len(self._unread) + (0 if dense else likely) > most:
            return [], dense
        wanted = self._opaque.union(self._unread)
        wanted.update(self._first(page, choices[0][0]) if page and dense else self._having(choices))
        rules = list(_rules(self._journal, wanted)) if len(wanted) <= most else []
        return rules if len(rules) <= MAX_RULES else [], dense

    def _having(self, choices: list[list[bytes]]) -> Iterator[str]:
        for first, *others in choices:
            found = [path for path, words in self._words.items() if first in words]
            for needle in others:
                found = [path for path in found if needle in self._words[path]]
            yield from found

    def _first(self, count: int, needle: bytes) -> Iterator[str]:
        """In tree order, one more than `count` files that have it, and then all that follows them."""
        ahead = ["."]
        while ahead and count >= 0:
            if (words := self._words.get(path := ahead.pop())) is not None:
                if needle in words:
                    count -= 1
                    yield path
            elif path in self._journal.folders and path not in self._opaque:
                ahead += [
                    join(path, name) for name in sorted(self._journal.folders[path].entries, reverse=True)
                ]
        yield from ahead


@only_looks
async def ruled_out(box: Box, *, query: str, regex: bool, page: int | None) -> Json:
    """Paths, one to a line, that hold no match, as of the last check.

    `page` is how many matches will do, for the first page of a search of the whole tree in any letter case.
    """
    keeper = box.part(Keeper)
    journal, choices = keeper.watch.journal, needles(query, regex)
    few = (
        len(journal.folders) < FEW_FILES
        and sum(len(each.entries) for each in journal.folders.values()) < FEW_FILES
    )
    if few or not choices or journal.unwatched or not keeper.history.recorder.ready:
        return {"content": ""}
    # Only for one word does a file that has the needles also have a match.
    rules, dense = box.part(Index).rule_out(choices, page if _ONE_WORD.fullmatch(query) else None)
    return {"content": "\n".join(rules), "dense": dense}
