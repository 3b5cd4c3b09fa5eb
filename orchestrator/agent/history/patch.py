"""Changes as a patch that `git apply` takes, and which of them a reviewer must be told about.

Git writes the patch, in an empty repository of its own: nothing of the project's settings is read.
"""

import contextlib
import os
import re
import stat
import subprocess
import tempfile
from collections.abc import Iterator

from orchestrator.agent.box import Box
from orchestrator.agent.errors import Refusal
from orchestrator.agent.history.store import Store
from orchestrator.agent.history.versions import Changes
from orchestrator.agent.keeper.entries import ancestors, split
from orchestrator.agent.protection import Protection

MAX_PATCH_BYTES = 32 << 20  # fits one frame, in base64

SECRET, NOT_KEPT, PROTECTED, CI, LINK = "secret", "not kept", "protected", "CI definition", "new link"

# A forge runs these with the repository's credentials. `.github` itself could become a link to a folder of them.
_CI = re.compile(
    r"""
      \.(github|gitea|forgejo)(/(workflows|actions)(/.*)?)?
    | \.(gitlab|circleci|buildkite|woodpecker|tekton|teamcity|semaphore|azure-pipelines|azuredevops)(/.*)?
    | (.*/)?( jenkinsfile[^/]*
            | ([^/]*\.gitlab-ci|\.travis|\.drone|\.woodpecker|\.cirrus|\.?appveyor|action|cloudbuild|buildspec
               |\.?azure-pipelines[^/]*|bitbucket-pipelines)\.ya?ml)
    """,
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)


def flags(protection: Protection, changes: Changes) -> dict[str, str]:
    """The gravest thing to say about each path that has one."""
    # Git takes any folder with a HEAD, objects and refs for a repository, and obeys its config and hooks.
    git_folders = {folder for folder, name in map(split, changes) if name.casefold() == "head"}
    found = {}
    for path, change in changes.items():
        if change.kept and change.of_folders:
            continue
        steers_git = any(
            folder in git_folders and name.casefold() in ("config", "config.worktree", "hooks", "commondir")
            for folder, name in map(split, (*ancestors(path), path))
        )
        if protection.is_secret(path):
            found[path] = SECRET
        elif not change.kept:
            found[path] = NOT_KEPT
        elif protection.is_protected(path) or steers_git:
            found[path] = PROTECTED
        elif _CI.fullmatch(path):
            found[path] = CI
        elif change.after and change.after.is_link:
            found[path] = LINK
    return found


def render(box: Box, store: Store, changes: Changes, *, binary: bool) -> bytes:
    """Without `binary`, it only says that a binary file differs, and is for reading."""
    form = "--binary" if binary else "--patch"
    if all(change.of_folders for change in changes.values()):
        return b""
    with tempfile.TemporaryDirectory(prefix="patch-", dir=box.run) as scratch:
        for folder in ("objects", "refs"):
            os.mkdir(f"{scratch}/{folder}")
        with open(f"{scratch}/HEAD", "w") as head:
            head.write("ref: refs/heads/before\n")
        with _git(box, scratch, "fast-import", "--quiet") as git:
            assert git.stdin
            git.stdin.writelines(_commits(store, changes))
        with _git(box, scratch, "diff-tree", form, "--no-renames", "before", "after") as git:
            assert git.stdout
            if len(patch := git.stdout.read(MAX_PATCH_BYTES + 1)) > MAX_PATCH_BYTES:
                raise Refusal(
                    "TOO_LARGE",
                    f"The patch is over {MAX_PATCH_BYTES >> 20} MB. List build output under `history_ignore`, or "
                    "bring it out with --artifact.",
                )
    return patch


@contextlib.contextmanager
def _git(box: Box, scratch: str, *arguments: str) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(
        [
            box.programs["git"],
            "--bare",
            "-c",
            "fastimport.unpackLimit=0",
            "-c",
            "core.quotePath=false",
            *arguments,
        ],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        cwd=scratch,
        env={"GIT_CONFIG_NOSYSTEM": "1", "GIT_ATTR_NOSYSTEM": "1"},
    ) as git:
        yield git
    if git.returncode:
        raise Refusal(
            "GIT_ERROR", f"The patch could not be made: git {arguments[0]} exited with {git.returncode}."
        )


def _commits(store: Store, changes: Changes) -> Iterator[bytes]:
    for side, branch in enumerate((b"before", b"after")):
        yield b"commit refs/heads/%s\ncommitter Fumehood <> 0 +0000\ndata 0\n" % branch
        for path, change in changes.items():
            if (version := change[side]) and not version.is_folder:
                mode = 0o120000 if version.is_link else 0o100755 if version.mode & stat.S_IXUSR else 0o100644
                name = re.sub(rb'["\\\n]', lambda odd: b"\\%03o" % odd[0][0], os.fsencode(path))
                content = store.content(version.content)
                yield from (b'M %o inline "%s"\ndata %d\n' % (mode, name, len(content)), content, b"\n")
