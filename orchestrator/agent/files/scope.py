"""What a search or a listing covers, and how much of it fits in one result."""

import json
import os
import time
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from urllib.parse import quote, unquote

from orchestrator.agent.box import Box
from orchestrator.agent.errors import Refusal
from orchestrator.agent.files import ignores, names, paths, ripgrep
from orchestrator.agent.files.globs import Globs
from orchestrator.agent.peer import Json

BOTTOMLESS_DEPTH = 64  # folder levels; no real project goes deeper, so only a lower limit is worth a notice
DENSE_PAGES = (
    4  # with this many pages of results, a walk in order should fill one within a quarter of the tree
)
MIN_DENSE_ROWS = 1000  # below this, an exact total is worth more than stopping early
MAX_NAMES_IN_NOTICE = 5
MAX_NAME_CHARS = 60  # in a notice


class Scope:
    """`limits` has `rows`, `output_bytes`, `file_bytes`, `depth` and `timeout_ms`, as the server set them."""

    last_run: ripgrep.Run

    def __init__(
        self,
        box: Box,
        place: paths.Place,
        limits: Json,
        include: Sequence[str] = (),
        exclude: Sequence[str] = (),
    ) -> None:
        self.box = box
        self.place = place
        self.limits = limits
        self.prefix = "" if place.path == "." else f"{place.path}/"
        self.globs = Globs(place.path, [*map(self._local, include)], [*map(self._local, exclude)])
        self.deadline = time.monotonic() + limits["timeout_ms"] / 1000
        self.warnings: list[str] = []
        self.incomplete = False
        self.ruled_out: list[str] = []  # plain paths that the walk may pass over
        self._secrets = frozenset(path.casefold() for path in box.protection.hidden)
        self._secret_folders = tuple(f"{path}/" for path in self._secrets)
        if ".git" in place.parts:
            raise Refusal("PROTECTED", "git's own data is never listed or searched. Use the git tools.")

    def walk(
        self, options: Sequence[str], *, hidden: bool, ignored: bool, end: bytes = b"\0"
    ) -> Generator[bytes]:
        """ripgrep's output for the folder, in blocks of whole records. Notes what the walk left out."""
        walk = ripgrep.walk_options(depth=self.limits["depth"], hidden=hidden, ignored=ignored)
        known = None if ignored or self.prefix else self.box.landmarks.get("ignore_files")
        start = len(self.prefix)
        rules = "".join(f"/{path[start:]}\n" for path in self.ruled_out if path.startswith(self.prefix))
        if known is not None:
            walk.append("--no-ignore")
            rules = ignores.read(self.box, known) + rules
        with self.place.folder() as folder:
            options = [*walk, *self.globs.prefilter(), *options]
            self.last_run = run = ripgrep.Run(self.box, options, self.deadline, folder=folder, rules=rules)
            yield from run.records(end)
        self.note_cut(run)

    def gather(
        self,
        find: Callable[[list[str]], Generator[dict[str, int]]],
        enough: int | None,
        *,
        dense: bool = False,
    ) -> tuple[dict[str, int], bool]:
        """Paths with their weights, and whether they are all. If not, they are the first in tree order, and
        weigh more than `enough`. `find` walks with the options that it is given.

        ripgrep walks on all cores or in order, not both. The first is faster for a whole tree, but the
        second can stop after a page. So start with the first, unless results are known to be `dense`, and
        switch once they turn out so.
        """
        if self.box.landmarks.get("small") and enough and enough >= MIN_DENSE_ROWS:
            enough = None
        attempts = [
            ([], enough and max(enough * DENSE_PAGES, MIN_DENSE_ROWS)),
            (["--sort=path", "--line-buffered"], enough),
        ]
        for options, stop in attempts[bool(dense and enough) :]:
            found: dict[str, int] = {}
            weight = 0
            with closing(find(options)) as blocks:
                for block in blocks:
                    found |= block
                    if stop and (weight := weight + sum(block.values())) > stop and len(found) > 1:
                        break
                else:
                    self._note_walk()
                    return found, True
        self._note_walk()
        return found, False

    def _note_walk(self) -> None:
        self.note_skipped("Could not be read", self.last_run.unreadable())
        self.note_skipped(
            f"Skipped as larger than {self.limits['file_bytes']} bytes", self.last_run.too_large()
        )
        if self.limits["depth"] < BOTTOMLESS_DEPTH:
            self.warnings.append(f"Cut at depth {self.limits['depth']}: deeper folders were left out.")

    def select(self, found: list[str]) -> list[str]:
        """The workspace paths among `found` that match the globs and are no hidden secret."""
        found = self.globs.select(found)
        return [path for path in found if not self.is_secret(path)] if self._secrets else found

    def is_secret(self, path: str) -> bool:
        folded = path.casefold()
        return folded in self._secrets or folded.startswith(self._secret_folders)

    def note_cut(self, run: ripgrep.Run) -> None:
        if (run.timed_out or run.overflowed) and not self.incomplete:
            self.incomplete = True
            cause = f"the {self.limits['timeout_ms']} ms deadline" if run.timed_out else "too much output"
            self.warnings.append(f"Incomplete: stopped by {cause}. Narrow `path` or the globs.")

    def note_skipped(self, reason: str, below: Sequence[str]) -> None:
        if skipped := self.select([self.prefix + path for path in below]):
            listed = ", ".join(names.shown(path)[-MAX_NAME_CHARS:] for path in skipped[:MAX_NAMES_IN_NOTICE])
            more = len(skipped) - MAX_NAMES_IN_NOTICE
            self.warnings.append(f"{reason}: {listed}{f' and {more} more' if more > 0 else ''}.")

    def page[T](self, rows: Iterable[T]) -> list[T]:
        """The first rows that fit the limits; at least one, or paging would stall."""
        page: list[T] = []
        room = self.limits["output_bytes"]
        for row in rows:
            room -= len(json.dumps(row)) + 2
            if page and (room < 0 or len(page) == self.limits["rows"]):
                break
            page.append(row)
        return page

    def reply(self, cursor: str | None, **fields: object) -> Json:
        truncated = self.incomplete or cursor is not None
        return {
            "path": self.place.shown,
            "truncated": truncated,
            "next_cursor": cursor,
            "warnings": self.warnings,
            **fields,
        }

    def _local(self, glob: str) -> str:
        for root in (self.box.workspace, *self.box.aliases):
            if glob.startswith(f"{root}/"):
                return glob.removeprefix(root)
        return glob


def tree_order(path: str) -> bytes:
    """The sort key of ripgrep's `--sort=path`: by name within each folder."""
    return os.fsencode(path).replace(b"/", b"\0")


def cursor_at(path: str, skip: int = 0) -> str:
    """A cursor names the next row by its path, so it holds while files come and go."""
    return f"{skip}:{quote(os.fsencode(path))}"


def position(cursor: str | None) -> tuple[str, int]:
    skip, colon, path = (cursor or "0:").partition(":")
    if not (colon and skip.isascii() and skip.isdigit() and len(skip) < 12):
        raise Refusal(
            "INVALID_ARGUMENT", "That cursor did not come from this tool. Pass `next_cursor` as it is."
        )
    return unquote(path, errors="surrogateescape"), int(skip)
