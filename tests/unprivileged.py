"""Runs a test's processes as an ordinary user. As root, it makes one up, and adds no account to the machine."""

import contextlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from orchestrator.agent import linux
from orchestrator.engines.host import folders
from tests.harness import CHECKOUT

AS_ROOT = os.geteuid() == 0
UID, GID = (54321, 54321) if AS_ROOT else (os.geteuid(), os.getegid())
_NEW_MOUNTS, _BIND, _ALL_PRIVATE = 0x20000, 0x1000, 0x44000


def as_root(*command, check=True):
    subprocess.run([*([] if AS_ROOT else ["sudo", "--non-interactive"]), *map(str, command)], check=check)


class User:
    """`root` is a folder of this user's, with a path short enough for sockets."""

    def __init__(self, root):
        self.root = root
        self.home, self.run = self.folder("home"), self.folder("run")
        self.env = {
            "HOME": str(self.home),
            "XDG_RUNTIME_DIR": str(self.run),
            "USER": "tester",
            "PYTHONDONTWRITEBYTECODE": "1",
            "PATH": "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin",
        }
        ranges = "tester:1500000:65536\n"  # for rootless engines
        self._accounts = {
            "passwd": f"root:x:0:0::/root:/bin/sh\ntester:x:{UID}:{GID}::{self.home}:/bin/sh\n",
            "group": f"root:x:0:\ntester:x:{GID}:\n",
            "subuid": ranges,
            "subgid": ranges,
        }
        for name, content in self._accounts.items():
            (self.folder("etc") / name).write_text(content)

    def folder(self, name):
        (self.root / name).mkdir(exist_ok=True)
        return self.own(self.root / name)

    def own(self, tree):
        for path in (tree, *tree.rglob("*")):
            os.chown(path, UID, GID, follow_symlinks=False)
        return tree

    def become(self):
        """A `preexec_fn`. The mounts are this child's alone."""
        if not AS_ROOT:
            return
        linux.libc("unshare", _NEW_MOUNTS)
        linux.libc("mount", None, b"/", None, _ALL_PRIVATE, None)
        for name in self._accounts:
            if os.path.exists(f"/etc/{name}"):
                _bind(self.root / "etc" / name, f"/etc/{name}")
        # Python and the checkout may be below a folder that only root may enter. Show them, and no more of it.
        named = {Path(path) for path in (sys.base_prefix, sys.prefix, CHECKOUT)}
        needed = named | {path.resolve() for path in named}
        held = {path: os.open(path, os.O_PATH) for path in sorted(needed)}
        for path, descriptor in held.items():
            for parent in reversed(path.parents):
                if parent.exists() and not parent.stat().st_mode & 0o001:
                    linux.libc("mount", b"tmpfs", bytes(parent), b"tmpfs", 0, b"mode=755")
            if not path.exists():
                path.mkdir(parents=True)
                _bind(f"/proc/self/fd/{descriptor}", path)
        os.chdir("/")
        os.setgroups([])
        os.setresgid(GID, GID, GID)
        os.setresuid(UID, UID, UID)


def _bind(source, target):
    linux.libc("mount", os.fsencode(source), os.fsencode(target), None, _BIND, None)


@contextlib.contextmanager
def ordinary_user():
    root = Path(tempfile.mkdtemp(prefix="fh-", dir="/tmp"))
    try:
        root.chmod(0o755)
        os.chown(root, UID, GID)
        yield User(root)
    finally:
        folders.remove(str(root))
