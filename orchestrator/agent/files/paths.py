"""The one way from a caller's path to a file. Trusts nothing on disk to stay as it was.

`locate` follows links itself, one component at a time, and yields a path with none left in it. Each later
use walks that path again by descriptor with O_NOFOLLOW, so a link swapped in meanwhile is an error and
never a way out. (`openat2` would do this in one call, but seccomp cannot filter it, so it is denied.)
"""

import errno
import os
import posixpath
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import BinaryIO

from orchestrator.agent.box import Box
from orchestrator.agent.errors import Refusal
from orchestrator.agent.files import names

MAX_LINKS = 40  # followed in one path, as in the kernel
MAX_PATH_CHARS = 4096  # PATH_MAX

# The server imports this module too, and macOS has no O_PATH.
_STEP = getattr(os, "O_PATH", 0) | os.O_DIRECTORY | os.O_NOFOLLOW
# O_NONBLOCK: opening a FIFO that was swapped in for the file would otherwise wait for its other end.
_FILE = os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY

_CHANGED = ("PATH_CHANGED", "changed while it was being used. Try again.")
_DENIED = ("PERMISSION_DENIED", "is not accessible to the sandbox's user. Check its mode and its folder's.")
_MOUNTED = ("PROTECTED", "is mounted read-only in the sandbox. Ask the owner to make this change.")
_FULL = ("NO_SPACE", "could not be written, because the disk is full. Free some space and try again.")
_FAILURES = {
    errno.ENOENT: _CHANGED,
    errno.ELOOP: _CHANGED,
    errno.ENOTDIR: _CHANGED,
    errno.EACCES: _DENIED,
    errno.EPERM: _DENIED,
    errno.EROFS: _MOUNTED,
    errno.EBUSY: _MOUNTED,
    errno.ENOSPC: _FULL,
    errno.EDQUOT: _FULL,
    errno.ENAMETOOLONG: ("INVALID_ARGUMENT", "has a name longer than 255 bytes. Use a shorter one."),
}


@contextmanager
def explained(path: str) -> Iterator[None]:
    """Turn the kernel's errors into refusals that name `path`."""
    try:
        yield
    except OSError as error:
        code, reason = _FAILURES.get(error.errno or 0, ("IO_ERROR", f"could not be used: {error.strerror}."))
        raise Refusal(code, f"{names.shown(path)} {reason}") from None


@dataclass(frozen=True)
class Place:
    """A resolved path, and what was there when it was resolved."""

    root: str  # the workspace or the temporary folder
    parts: tuple[str, ...]
    path: str  # relative in the workspace, absolute in the temporary folder
    stat: os.stat_result | None = None

    @property
    def shown(self) -> str:
        return names.shown(self.path)

    @property
    def name(self) -> str:
        return self.parts[-1] if self.parts else "."

    @property
    def kind(self) -> str | None:
        return kind_of(self.stat.st_mode) if self.stat else None

    def below(self, path: str, status: os.stat_result | None = None) -> Place:
        joined = path if self.path == "." else f"{self.path}/{path}"
        return Place(self.root, (*self.parts, *path.split("/")), joined, status)

    def above(self, depth: int) -> Place:
        """The folder made of the first `depth` parts."""
        path = self.path.rsplit("/", len(self.parts) - depth)[0]
        return Place(self.root, self.parts[:depth], path if depth or self.path[0] == "/" else ".")

    @contextmanager
    def parent(self) -> Iterator[int]:
        """A descriptor of the folder that holds this place, for use as `dir_fd` with `name`."""
        with explained(self.path):
            folder = _walk(self.root, self.parts[:-1])
            try:
                yield folder
            finally:
                os.close(folder)

    @contextmanager
    def folder(self) -> Iterator[int]:
        """A descriptor of this folder, open for listing."""
        with self.parent() as parent:
            folder = os.open(self.name, os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
            try:
                yield folder
            finally:
                os.close(folder)

    def entries(self) -> list[tuple[str, os.stat_result]]:
        """What this folder holds."""
        entries = []
        with self.folder() as folder:
            for name in os.listdir(folder):
                with suppress(FileNotFoundError):
                    entries.append((name, os.lstat(name, dir_fd=folder)))
        return entries

    def open(self, flags: int = os.O_RDONLY) -> BinaryIO:
        """This regular file, unbuffered."""
        self.require_file()
        with self.parent() as parent:
            descriptor = os.open(self.name, flags | _FILE, dir_fd=parent)
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            os.close(descriptor)
            raise Refusal(_CHANGED[0], f"{self.shown} {_CHANGED[1]}")
        return open(descriptor, "rb" if flags == os.O_RDONLY else "ab", buffering=0)

    def require_file(self) -> None:
        """Refuse anything that is known to be there and is no regular file."""
        if self.kind == "directory":
            raise Refusal("IS_DIRECTORY", f"{self.shown} is a folder. Name a file; list_dir shows them.")
        if self.kind not in ("file", None):
            what = "link" if self.kind == "symlink" else "pipe, socket or device"
            raise Refusal("NOT_A_FILE", f"{self.shown} is a {what}, and this needs a regular file.")


def kind_of(mode: int) -> str:
    kinds = {stat.S_IFREG: "file", stat.S_IFDIR: "directory", stat.S_IFLNK: "symlink"}
    return kinds.get(stat.S_IFMT(mode), "other")


def relative(box: Box, path: str) -> str:
    """A caller's path as a normalised one relative to the workspace ("." for its root). Purely lexical."""
    _check_spelling(path)
    root, rest = _anchor(box, posixpath.normpath(posixpath.join(box.workspace, path)))
    if root != box.workspace:
        raise _outside(path)
    return "/".join(rest) or "."


def directory(box: Box, path: str) -> str:
    """The real absolute path of an existing folder in the workspace or the temporary folder."""
    place = existing_folder(box, path)
    return posixpath.join(place.root, *place.parts)


def existing_folder(box: Box, path: str) -> Place:
    place = readable(box, path)
    if place.kind != "directory":
        raise Refusal("NOT_A_DIRECTORY", f"{place.shown} is not a folder. Name a folder.")
    return place


def readable(box: Box, path: str, *, follow: bool = True) -> Place:
    """Something that exists and may be read."""
    place = locate(box, path, follow=follow)
    if place.root == box.workspace:
        for spelling in _spellings(box, path, place):
            box.protection.check_read(spelling)
    if not place.stat:
        raise not_found(place)
    return place


def writable(box: Box, path: str, *, follow: bool = True) -> Place:
    """A place in the workspace that may be created, changed or removed. It need not exist."""
    if path.startswith("/") and _anchor(box, path)[0] != box.workspace:
        raise _outside(path)
    place = locate(box, path, follow=follow)
    for spelling in _spellings(box, path, place):
        box.protection.check_write(spelling)
    return place


def locate(box: Box, path: str, *, follow: bool = True) -> Place:
    """Resolve `path`. With `follow` off, a link at its end is the place itself."""
    _check_spelling(path)
    root, ahead = _anchor(box, path) if path.startswith("/") else (box.workspace, _split(path))
    parts: list[str] = []
    links = 0
    with explained(path):
        while root:
            status, target = _descend(root, parts, ahead, follow)
            if target is None:
                resolved = "/".join(parts if root == box.workspace else [root, *parts]) or "."
                return Place(root, tuple(parts), resolved, status)
            if (links := links + 1) > MAX_LINKS:
                raise Refusal("LINK_LOOP", f"{path} leads through a loop of links. Name the real file.")
            # Start again from the root: `..` is never opened, since a folder can be moved while it is held.
            if target.startswith("/"):
                new_root, parts = _anchor(box, target)
                root = new_root if new_root in (root, box.workspace) else None
            elif target == ".." and not parts:
                break
            else:
                parts = parts[:-1] if target == ".." else parts + _split(target)
            ahead, parts = parts + ahead, []
    raise _outside(path)


def not_found(place: Place) -> Refusal:
    """The refusal for a missing path, with the nearest names in the deepest folder that exists."""
    hint = "list_files with a glob finds a file by name."
    for depth in reversed(range(len(place.parts))):
        above = place.above(depth)
        with suppress(Refusal), above.folder() as folder:
            if near := names.nearest(place.parts[depth], os.listdir(folder)):
                hint = f"Nearest: {', '.join(names.offer(above.below(name).path) for name in near)}."
            break
    return Refusal("NOT_FOUND", f"{place.shown} does not exist. {hint}")


def _descend(
    root: str, parts: list[str], ahead: list[str], follow: bool
) -> tuple[os.stat_result | None, str | None]:
    """Move names from `ahead` to `parts`. Returns what is at the end, or the link or `..` on the way."""
    folder = _walk(root, ())
    try:
        status: os.stat_result | None = os.fstat(folder)
        while ahead:
            name = ahead.pop(0)
            if name == "..":
                return None, name
            if status:
                name, status = _entry(folder, name)
            if status and stat.S_ISLNK(status.st_mode) and (ahead or follow):
                return None, posixpath.join(".", os.readlink(name, dir_fd=folder))
            parts.append(name)
            if status and ahead:
                if not stat.S_ISDIR(status.st_mode):
                    where = names.shown("/".join(parts))
                    raise Refusal("NOT_A_DIRECTORY", f"{where} is a file, so nothing can be below it.")
                folder, above = os.open(name, _STEP, dir_fd=folder), folder
                os.close(above)
        return status, None
    finally:
        os.close(folder)


def _entry(folder: int, name: str) -> tuple[str, os.stat_result | None]:
    for spelling in dict.fromkeys((name, names.unshown(name))):
        with suppress(FileNotFoundError):
            return spelling, os.lstat(spelling, dir_fd=folder)
    return name, None


def _walk(root: str, parts: tuple[str, ...]) -> int:
    folder = os.open(root, os.O_PATH | os.O_DIRECTORY)
    for name in parts:
        above = folder
        try:
            folder = os.open(name, _STEP, dir_fd=above)
        finally:
            os.close(above)
    return folder


def _split(path: str) -> list[str]:
    return [name for name in path.split("/") if name not in ("", ".")]


def _anchor(box: Box, path: str) -> tuple[str | None, list[str]]:
    """The root that an absolute path lies under, and the rest of the path."""
    parts = _split(path)
    # Longest first: the workspace's path on the host may itself lie under /workspace.
    for prefix in (*sorted((box.workspace, *box.aliases), key=len, reverse=True), box.tmp):
        start = _split(prefix)
        if parts[: len(start)] == start:
            return box.tmp if prefix == box.tmp else box.workspace, parts[len(start) :]
    return None, []


def _spellings(box: Box, path: str, place: Place) -> set[str]:
    """A protected name protects what it links to as well, so both spellings are checked."""
    with suppress(Refusal):
        return {place.path, relative(box, path)}
    return {place.path}


def _check_spelling(path: str) -> None:
    if "\0" in path or len(path) > MAX_PATH_CHARS:
        raise Refusal("INVALID_ARGUMENT", f"A path has no NUL and at most {MAX_PATH_CHARS} characters.")


def _outside(path: str) -> Refusal:
    return Refusal(
        "PATH_OUTSIDE_WORKSPACE",
        f"{path} leads outside the workspace. Use a path inside it; file tools can also read, but not "
        "write, the sandbox's temporary folder.",
    )
