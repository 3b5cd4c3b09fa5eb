"""The operations that list folders and files."""

import json
import os
import stat
import time
from bisect import bisect_left
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from datetime import UTC, datetime
from itertools import groupby

from orchestrator.agent.box import Box
from orchestrator.agent.errors import Refusal
from orchestrator.agent.files import names, paths
from orchestrator.agent.files.scope import Scope, cursor_at, position, tree_order
from orchestrator.agent.peer import Json

MAX_ENTRIES = 200_000  # that list_dir holds in order to sort them
PATH_ROW_BYTES = len('{"path": ""}, ')
TYPICAL_ROW_BYTES = 40  # that a file takes in a result, to tell how many fill a page
LAST_SECOND = 253_402_300_799  # of the year 9999; a file can claim any time


def describe(path: str, status: os.stat_result, parent: int | None = None) -> Json:
    """With `parent`, the folder that holds it, a link's target is included."""
    modified = datetime.fromtimestamp(min(max(status.st_mtime, 0), LAST_SECOND), UTC)
    row = {
        "path": names.shown(path),
        "type": paths.kind_of(status.st_mode),
        "size_bytes": status.st_size,
        "modified": modified.isoformat(timespec="seconds").replace("+00:00", "Z"),
    }
    if parent is not None and stat.S_ISLNK(status.st_mode):
        row["symlink_target"] = names.shown(os.readlink(path.rpartition("/")[2], dir_fd=parent))
    return row


def list_dir(
    box: Box,
    *,
    path: str,
    include_hidden: bool,
    include_ignored: bool,
    sort: str,
    cursor: str | None,
    limits: Json,
) -> Json:
    scope = Scope(box, paths.existing_folder(box, path), limits)
    threads = ["--threads=1"] * (limits["depth"] == 1)  # starting more takes longer than reading one folder
    deque(scope.walk(["--files", "--null", "--debug", *threads], hidden=True, ignored=False), maxlen=0)
    ignored = scope.last_run.ignored()
    scope.note_skipped("Could not be read", scope.last_run.unreadable())
    entries: list[tuple[str, os.stat_result, bool]] = []
    left_out: dict[str, list[str]] = {"include_hidden": [], "include_ignored": []}
    folders = [("", scope.place, False)]
    for prefix, place, inside_ignored in folders:  # grows as it goes, so the walk is breadth first
        if len(entries) > MAX_ENTRIES or (prefix and time.monotonic() > scope.deadline):
            scope.incomplete = True
            scope.warnings.append("Incomplete: too many entries. Lower max_depth, or use list_files.")
            break
        for name, status in _entries(place, required=not prefix):
            below = prefix + name
            is_ignored = inside_ignored or os.fsencode(below).decode(errors="replace") in ignored
            if name == ".git" or scope.is_secret(scope.prefix + below):
                continue
            if name.startswith(".") and not include_hidden:
                left_out["include_hidden"].append(below)
            elif is_ignored and not include_ignored:
                left_out["include_ignored"].append(below)
            else:
                entries.append((below, status, is_ignored))
                if stat.S_ISDIR(status.st_mode) and below.count("/") + 1 < limits["depth"]:
                    folders.append((f"{below}/", place.below(name), is_ignored))
    if limits["depth"] > 1:
        deepest = (entry for entry in entries if entry[0].count("/") + 1 == limits["depth"])
        unopened = sorted(below for below, status, _ in deepest if stat.S_ISDIR(status.st_mode))
        scope.note_skipped(f"Not opened, at depth {limits['depth']}", unopened)
    for option, skipped in left_out.items():
        scope.note_skipped(f"Left out without {option}", sorted(skipped))
    entries.sort(key=lambda entry: tree_order(entry[0]))
    if sort != "name":
        entries.sort(
            key=lambda entry: paths.kind_of(entry[1].st_mode) if sort == "type" else -entry[1].st_mtime_ns
        )
    start = position(cursor)[1]
    page = scope.page(_entry_row(scope, *entry) for entry in entries[start:])
    end = start + len(page)
    return scope.reply(cursor_at("", end) if end < len(entries) else None, entries=page)


def list_files(
    box: Box,
    *,
    path: str,
    include: list[str],
    exclude: list[str],
    include_hidden: bool,
    include_ignored: bool,
    sort: str,
    details: bool,
    cursor: str | None,
    limits: Json,
) -> Json:
    """Without `details`, `files` is a list of paths, which costs no work for each."""
    scope = Scope(box, paths.existing_folder(box, path), limits, include, exclude)
    hidden = include_hidden or scope.globs.name_hidden

    def find(options: list[str]) -> Generator[dict[str, int]]:
        with closing(
            scope.walk(["--files", "--null", *options], hidden=hidden, ignored=include_ignored)
        ) as blocks:
            for block in blocks:
                listed = os.fsdecode(b"\0" + block).replace("\0./", f"\0{scope.prefix}").split("\0")[1:-1]
                yield dict.fromkeys(scope.select(listed), 1)

    first_page = sort == "path" and not cursor
    enough = min(limits["rows"], limits["output_bytes"] // TYPICAL_ROW_BYTES + 1) if first_page else None
    small, key = box.part(_listed_whole), (scope.place.path, enough or 0)
    weights, whole = scope.gather(find, enough, dense=not include and key not in small)
    if not include:
        (small.add if whole else small.discard)(key)
    found = sorted(weights, key=tree_order)
    if sort == "modified":
        times = {path: status.st_mtime_ns for path, status in _statuses(scope, found) if status}
        found.sort(key=lambda path: -times.get(path, 0))
    after, start = position(cursor)
    if sort == "path":
        start = bisect_left(found, tree_order(after), key=tree_order)
    # After an early stop the last file found is held back, for the cursor to name.
    ahead = found[start : min(start + limits["rows"], len(found) - (not whole))]
    if details:
        rows = (
            describe(path, status) if status else {"path": names.shown(path)}
            for path, status in _statuses(scope, ahead)
        )
        page: list[Json] | list[str] = scope.page(rows)
    else:
        page = _path_page(ahead, limits["output_bytes"])
    end = start + len(page)
    following = None if end >= len(found) else cursor_at(found[end]) if sort == "path" else cursor_at("", end)
    return scope.reply(
        following, files=page, total_files=len(found) if whole and not scope.incomplete else None
    )


def _listed_whole(box: Box) -> set[tuple[str, int]]:
    """Folders that last fitted in a page of that size. Only ever a hint as to the faster walk."""
    return set()


def _path_page(found: list[str], room: int) -> list[str]:
    found = found[: room // PATH_ROW_BYTES + 1]
    if not "".join(found).isascii():
        found = [*map(names.shown, found)]
    while len(found) > 1 and (spent := len(json.dumps(found)) + len(found) * (PATH_ROW_BYTES - 4)) > room:
        found = found[: max(1, len(found) * room // spent)]
    return found


def _statuses(scope: Scope, found: list[str]) -> Iterator[tuple[str, os.stat_result | None]]:
    """None for a file that has gone since ripgrep saw it."""
    for _, group in groupby(found, key=lambda path: path.rpartition("/")[0]):
        siblings = dict.fromkeys(group)
        with (
            suppress(Refusal),
            scope.place.below(next(iter(siblings)).removeprefix(scope.prefix)).parent() as parent,
        ):
            for path in siblings:
                with suppress(OSError):
                    siblings[path] = os.lstat(path.rpartition("/")[2], dir_fd=parent)
        yield from siblings.items()


def _entries(place: paths.Place, *, required: bool) -> list[tuple[str, os.stat_result]]:
    """A subfolder that cannot be read is listed as empty; ripgrep's notice names it."""
    try:
        return place.entries()
    except Refusal:
        if required:
            raise
        return []


def _entry_row(scope: Scope, below: str, status: os.stat_result, is_ignored: bool) -> Json:
    place = scope.place.below(below)
    row = describe(place.path, status)
    if stat.S_ISLNK(status.st_mode):
        with suppress(Refusal), place.parent() as parent:
            row = describe(place.path, status, parent)
    return row | {
        "name": names.shown(place.name),
        "is_hidden": place.name.startswith("."),
        "is_ignored": is_ignored,
    }
