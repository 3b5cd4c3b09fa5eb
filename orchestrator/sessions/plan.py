"""The keeper's account of what to protect, and the mounts that follow from it. Its paths are checked, not trusted."""

import os
import posixpath
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from statistics import mode
from typing import Literal

from pydantic import BaseModel

from orchestrator.agent.errors import Refusal
from orchestrator.agent.files.names import shown
from orchestrator.agent.peer import Json
from orchestrator.agent.protection import MASK
from orchestrator.engines.base import Mount
from orchestrator.engines.site import Site

MAX_MOUNTS = 2000  # each adds about a millisecond to a sandbox's start


class Planned(BaseModel):
    path: str
    kind: Literal["read-only", "hidden", "config"]
    text: str | None
    place: str  # stays the same when a folder above it is renamed
    identity: str

    @property
    def key(self) -> str:
        return f"{self.kind} {self.place}"

    @property
    def is_dotenv(self) -> bool:
        return self.kind == "hidden" and posixpath.basename(self.path) == ".env"


class Landmarks(BaseModel):
    ignore_files: list[str] | None = None
    small: bool = False
    largest_bytes: int | None = None


class Plan(BaseModel):
    landmarks: Landmarks = Landmarks()
    protected: list[str] = []
    mounts: list[Planned] = []
    accepted: list[tuple[int, str]] = []

    @cached_property
    def seals(self) -> dict[str, str]:
        return {mount.key: mount.identity for mount in self.mounts}

    @cached_property
    def configs(self) -> dict[str, str | None]:
        return {mount.key: mount.text for mount in self.mounts if mount.kind == "config"}

    def unsealed_in(self, earlier: Plan) -> list[Planned]:
        """What a sandbox that was started under `earlier` has no mount on, or no longer has."""
        return [m for m in self.mounts if earlier.seals.get(m.key) != m.identity]

    def paths(self, *, with_env: bool) -> Json:
        """For `agent.protection.Protection`."""
        return {
            "protected": self.protected,
            "hidden": [mount.path for mount in self.mounts if mount.kind == "hidden"],
            "replaced": [mount.path for mount in self.mounts if mount.is_dotenv and with_env],
        }

    def to_mounts(
        self, site: Site, workspace: Path, sandbox_env: bytes | None, outside: Sequence[str]
    ) -> list[Mount]:
        """`outside` are the absolute targets of the git folders that are mounted beside the workspace."""
        if len(self.mounts) > MAX_MOUNTS:
            name = mode(posixpath.basename(each.path) for each in self.mounts)
            example = next(each.path for each in self.mounts if posixpath.basename(each.path) == name)
            raise Refusal(
                "TOO_MANY_PROTECTED",
                f"The workspace has {len(self.mounts)} protected or hidden paths, and the limit is {MAX_MOUNTS}. "
                f"Most are named {shown(name)}, such as {shown(example)}. Nothing runs until the owner removes some, "
                "or lists that name under `unprotect` or `unhide` in Fumehood's settings.",
            )
        mounts = []
        for each in self.mounts:
            if each.kind == "config" and each.path.startswith("/"):
                if not any(posixpath.normpath(each.path).startswith(f"{folder}/") for folder in outside):
                    continue
            else:
                _check_is_real(site, workspace, each.path)
            mask = sandbox_env if each.is_dotenv and sandbox_env is not None else MASK
            content = mask if each.kind == "hidden" else os.fsencode(each.text or "")
            mounts.append(Mount(each.path, workspace / each.path if each.kind == "read-only" else content))
        return mounts


def _check_is_real(site: Site, workspace: Path, path: str) -> None:
    if shown(path) != path:
        raise Refusal(
            "BAD_NAME",
            f"The path of the protected or secret file {shown(path)} is not valid UTF-8, so it can't be mounted. "
            "Nothing runs until the owner renames it, or moves it out of the workspace.",
        )
    if {"", ".", ".."}.intersection(path.split("/")) or not site.is_plain(workspace, path):
        raise Refusal("PATH_CHANGED", f"{path} changed while the sandbox was starting. Try again.")
