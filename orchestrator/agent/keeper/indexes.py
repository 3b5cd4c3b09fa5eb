"""What git's indexes say of workspace files."""

import contextlib
import hashlib
import os
import stat

from orchestrator.agent.box import Box
from orchestrator.agent.errors import Refusal
from orchestrator.agent.git import repository
from orchestrator.agent.git.repository import Repository
from orchestrator.agent.git.runner import opened
from orchestrator.agent.keeper.entries import Entry, split
from orchestrator.agent.keeper.journal import Journal

MAX_HASHED_BYTES = 16 << 20
MAX_REMEMBERED = 4096  # hashes of files


def blob_of(content: bytes) -> str:
    return hashlib.sha1(b"blob %d\0%s" % (len(content), content)).hexdigest()


class Indexes:
    def __init__(self, box: Box, journal: Journal) -> None:
        self._box = box
        self._journal = journal
        self._listings: dict[tuple[Repository, str], tuple[object, dict[str, str]]] = {}
        self._hashes: dict[Entry, tuple[str, str]] = {}

    def home(self, path: str) -> Repository | None:
        with contextlib.suppress(Refusal):
            return repository.around(self._box, split(path)[0])
        return None

    def hashes(self, path: str) -> tuple[str, str] | None:
        """The file's blob name and its SHA-256. For a link, those of its target."""
        entry, place = self._journal.get(path), f"{self._box.workspace}/{path}"
        if not entry or entry.size > MAX_HASHED_BYTES:
            return None
        if entry not in self._hashes:
            try:
                content = os.fsencode(os.readlink(place)) if entry.is_link else _read(place)
            except OSError:
                return None
            if len(self._hashes) >= MAX_REMEMBERED:
                self._hashes.clear()
            self._hashes[entry] = blob_of(content), hashlib.sha256(content).hexdigest()
        return self._hashes[entry]

    def tracked(self, home: Repository, paths: list[str], purpose: str) -> dict[str, str]:
        """The blob of each tracked file at or below `paths`. One answer is kept for each `purpose`."""
        try:
            index = os.stat(f"{home.gitdir}/index")
            state = index.st_ino, index.st_ctime_ns, paths
            if self._listings.get((home, purpose), (None,))[0] != state:
                with opened(self._box, home) as git:
                    rows = git.fields("ls-files", "-z", "--stage", "--", *git.pathspecs(paths))
                found = (row.partition("\t") for row in rows)
                blobs = {git.in_workspace(path): about.split()[1] for about, _, path in found}
                self._listings[home, purpose] = state, blobs
        except OSError, Refusal:
            return {}
        return self._listings[home, purpose][1]

    def is_blob(self, path: str, blob: str | None) -> bool:
        return (hashes := self.hashes(path)) is not None and hashes[0] == blob


def _read(place: str) -> bytes:
    with open(os.open(place, os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            raise OSError("not a regular file")
        return file.read(MAX_HASHED_BYTES)
