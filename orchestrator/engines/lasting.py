"""What outlasts a session outside the workspace: download caches, and folders kept apart from the host's.

The search for those folders follows no link and reads no file.
"""

import contextlib
import os
import posixpath
from collections.abc import Sequence
from pathlib import Path

from orchestrator.agent.errors import Refusal
from orchestrator.policy.sandbox import SandboxSettings

CACHE_VARIABLES = {"pip": "PIP_CACHE_DIR", "npm": "npm_config_cache", "cargo": "CARGO_HOME"}

DEFAULT_APART = ("node_modules", ".venv", "venv")
SEARCH_DEPTH = 3  # reaches `packages/group/name/node_modules`
MAX_APART = 256  # each is a mount, and slows a sandbox's start

# Beside one of these files, an install would create the folder.
_MANIFESTS = {
    "node_modules": {"package.json"},
    ".venv": {"pyproject.toml", "requirements.txt", "setup.py", "Pipfile"},
    "target": {"Cargo.toml"},
}


def cache_environment(settings: SandboxSettings, folder: str) -> dict[str, str]:
    return {CACHE_VARIABLES[cache]: f"{folder}/{cache}" for cache in settings.caches}


def apart_names(settings: SandboxSettings, *, linux_host: bool) -> Sequence[str]:
    if settings.keep_apart is not None:
        return settings.keep_apart
    return () if linux_host else DEFAULT_APART


def is_private_copy(workspace: Path, state_dir: Path) -> bool:
    """One has a single session, so the folders that it keeps apart go with that session's HOME."""
    return workspace.is_relative_to(state_dir / "workspaces")


def apart_folders(workspace: Path, names: Sequence[str], *, create: bool) -> list[str]:
    """The folders to mount over. A mount needs a folder, so `create` makes the empty ones, as the owner's."""
    found: list[str] = []
    if not names:
        return found
    depth = max(SEARCH_DEPTH, *(name.count("/") for name in names))
    for folder, subfolders, files, descriptor in os.fwalk(workspace):
        here = Path(folder).relative_to(workspace)
        for name in names:
            parent, leaf = posixpath.split(name)
            if parent and Path(parent) != here:
                continue
            if create and (parent or _MANIFESTS.get(leaf, set()).intersection(files)):
                _make(descriptor, leaf)
            with contextlib.suppress(OSError):  # absent, or a link
                os.close(os.open(leaf, os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=descriptor))
                found.append(str(here / leaf))
        subfolders[:] = [
            each
            for each in subfolders
            if len(here.parts) < depth
            and each[0] != "."
            and each not in DEFAULT_APART
            and str(here / each) not in found
        ]
    if len(found) > MAX_APART:
        raise Refusal(
            "INVALID_SETTING",
            f"`keep_apart` matches {len(found)} folders, and the limit is {MAX_APART}. List the ones that matter "
            "by their paths, such as `web/node_modules`.",
        )
    return sorted(set(found))


def _make(folder: int, name: str) -> None:
    with contextlib.suppress(OSError):  # it exists, or this user may not write there
        os.mkdir(name, dir_fd=folder)
        owner = os.stat(folder)
        os.chown(name, owner.st_uid, owner.st_gid, dir_fd=folder, follow_symlinks=False)
