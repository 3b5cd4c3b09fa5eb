"""Host folders that a sandbox writes to. Their content is not trusted."""

import contextlib
import os
import shutil
import stat


def make(path: str, owner: tuple[int, int]) -> str:
    os.makedirs(path, mode=0o700, exist_ok=True)
    os.chown(path, *owner)
    return path


def remove(path: str) -> None:
    """Call it once the sandbox has ended. Go's module cache, for one, leaves folders that are read-only."""
    with contextlib.suppress(OSError):
        os.chmod(path, stat.S_IRWXU)
    for folder, subfolders, _ in os.walk(path):
        for subfolder in (os.path.join(folder, name) for name in subfolders):
            if not os.path.islink(subfolder):
                with contextlib.suppress(OSError):
                    os.chmod(subfolder, stat.S_IRWXU)
    shutil.rmtree(path, ignore_errors=True)
