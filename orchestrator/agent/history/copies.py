"""Private copies of the workspace. Each is a folder in the keeper's state, and a tree that says how it began.

What a copy's commands wrote is untrusted, and is only ever read by descriptor.
"""

import asyncio
import hashlib
import os
import time

from orchestrator.agent.errors import Refusal
from orchestrator.agent.files.commit import CREATE
from orchestrator.agent.history import cloning
from orchestrator.agent.history.baseline import Baseline, place_of
from orchestrator.agent.history.recorder import Recorder
from orchestrator.agent.history.versions import Changes, stamp, version
from orchestrator.agent.keeper.entries import Entry, split
from orchestrator.agent.peer import Json

FOLDER, TREE = "copies", "tree"
MAKING_SECONDS = 3600  # a copy that is still half made, or half removed, after this was cut short by a crash
SHORTEST_NAME = 6  # characters of a name that may stand for all of it


class Copies:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._box, self._store = recorder.box, recorder.store

    def _root(self, name: str) -> str:
        return f"{self._store.state}/{FOLDER}/{name}/{TREE}"

    def listing(self) -> list[Json]:
        query = "SELECT name, made, caller FROM trees WHERE caller NOT NULL AND NOT busy ORDER BY made DESC"
        return [
            {"name": name, "time": made, "caller": caller} for name, made, caller in self._store.run(query)
        ]

    def find(self, name: str) -> str:
        """By its name or the start of it. With no name, the only one."""
        names = [each["name"] for each in self.listing()]
        found = [each for each in names if each.startswith(name) and not 0 < len(name) < SHORTEST_NAME]
        if len(found) != 1:
            choices = f"Name one of: {', '.join(names[:10])}." if names else "An isolated session makes one."
            problem = "There are several private copies" if found else f"There is no private copy {name[:40]}"
            raise Refusal("COPY_NOT_FOUND", f"{problem.strip()}. {choices}")
        return str(found[0])

    async def make(self, name: str, caller: str, parent: str | None, dotenv: bytes | None) -> None:
        """Of the workspace, or of the copy `parent`. `dotenv` takes the place of a hidden `.env`."""
        box, store, recorder, target = self._box, self._store, self._recorder, self._root(name)
        journal = cloning.scan(self._root(parent)) if parent else recorder.watch.journal
        listing = cloning.listing_of(journal)
        hidden = frozenset() if parent else recorder.baseline.hidden
        stand_ins = {} if parent else cloning.clean_configs(box, listing)
        stand_ins |= {path: dotenv for path in hidden if dotenv is not None and split(path)[1] == ".env"}
        with store.transaction():
            store.add_tree(name, like=parent or recorder.baseline.name, caller=caller)
            store.run("UPDATE trees SET busy = 1 WHERE name = ?", (name,))  # half a copy looks like deletions

        def copy() -> dict[str, Entry]:
            made = cloning.copy_tree(box, journal.root, listing, target, hidden | stand_ins.keys())
            for path, content in stand_ins.items():
                with place_of(target, path).parent() as folder:
                    descriptor = os.open(split(path)[1], CREATE, 0o644, dir_fd=folder)
                with open(descriptor, "wb") as file:
                    file.write(content)
            if not parent:
                cloning.adopt_git_folder(box, target)
            return made

        try:
            made = await asyncio.to_thread(copy)
        except Refusal, OSError:
            await self.discard(name)
            raise
        with store.transaction():
            self._restamp(
                Baseline(box, store, name, journal, recorder.baseline.limits), listing, made, not parent
            )
            store.run("UPDATE trees SET busy = 0 WHERE name = ?", (name,))

    def _restamp(self, base: Baseline, listing: cloning.Listing, made: dict[str, Entry], whole: bool) -> None:
        """Note the status of each file that the copy has unchanged, so that a diff need not read it."""
        for path, known, seen in list(base.rows()):
            folder, name = split(path)
            source = listing.get(folder, {}).get(name)
            if source and path in made and seen.startswith(stamp(source)):
                base.put(path, known if known.kept else version(made[path], None), stamp(made[path]))
            elif whole and path not in made:
                base.put(path, None)
            else:
                base.put(path, known)

    def changes(self, name: str) -> Changes:
        """Since it was made, or last applied. Run inside a transaction, which keeps the contents in the store."""
        base = self._base(name, scan=True)
        found = {path: change for path in base.stale() if (change := base.step(path, record=False))}
        return {
            path: change
            for path, change in found.items()
            if not all(base.coverage.left_out(path, side.is_folder) for side in change if side)
            and not (path in self._recorder.baseline.hidden and not change.before)
        }

    def _base(self, name: str, *, scan: bool) -> Baseline:
        baseline = self._recorder.baseline
        journal = cloning.scan(self._root(name)) if scan else baseline.journal
        if not journal.folders["."].inode:
            raise Refusal("COPY_NOT_FOUND", f"The folder of {name} is gone. Use `fumehood apply --discard`.")
        base = Baseline(self._box, self._store, name, journal, baseline.limits)
        base.load_rules(self._recorder.tracked)
        return base

    def advance(self, name: str, applied: Changes) -> None:
        base = self._base(name, scan=False)
        for path, change in applied.items():
            base.put(path, change.after)

    async def discard(self, name: str) -> None:
        with self._store.transaction():
            self._store.run("UPDATE trees SET busy = 1 WHERE name = ?", (name,))
        await asyncio.to_thread(cloning.remove_tree, os.path.dirname(self._root(name)))
        with self._store.transaction():
            self._store.run("DELETE FROM trees WHERE name = ?", (name,))

    async def expire(self, seconds: float) -> None:
        query = "SELECT name FROM trees WHERE caller NOT NULL AND (made < ? OR (busy AND made < ?))"
        for (name,) in self._store.run(
            query, (time.time() - seconds, time.time() - MAKING_SECONDS)
        ).fetchall():
            await self.discard(name)


def fingerprint(changes: Changes) -> str:
    """Names exactly these changes, so that what is applied is what was reviewed."""
    return hashlib.sha256(ascii(sorted(changes.items())).encode()).hexdigest()[:16]
