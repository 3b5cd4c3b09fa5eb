"""Builds /.fumehood: Python, ripgrep and git with their own loader and libraries.

Runs once, while the runtime image is built. The tree needs nothing from the image it is mounted in.
"""

import compileall
import py_compile
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

TREE = Path("/.fumehood")
BIN = TREE / "bin"
LIB = TREE / "lib"
PROGRAMS = {"python3": Path(sys.executable).resolve(), "rg": Path("/usr/bin/rg"), "git": Path("/usr/bin/git")}
GIT_HELPERS = b"/usr/lib/git-core\0"

# The agent never speaks TLS, and asyncio starts sooner when it finds no `ssl` to import.
LEFT_OUT = shutil.ignore_patterns(
    *("__pycache__", "config-*", "site-packages"),
    *("test", "_test*", "_ctypes_test*", "_xx*", "xx*"),
    *("tkinter", "_tkinter*", "turtle*", "idlelib", "pydoc_data"),
    *("curses", "_curses*", "readline*", "_pyrepl"),
    *("ensurepip", "venv", "dbm", "_dbm*", "profiling", "_remote_debugging*"),
    *("ssl.py", "_ssl.*"),
)


def output(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def copy_standard_library() -> list[Path]:
    """Returns the originals of its compiled modules, which find their libraries from where they are."""
    source = Path(sysconfig.get_path("stdlib"))
    target = LIB / source.name
    shutil.copytree(source, target, ignore=LEFT_OUT)
    # Unchecked hashes stay valid when a copy into a volume changes the files' times.
    mode = py_compile.PycInvalidationMode.UNCHECKED_HASH
    if not compileall.compile_dir(target, quiet=1, invalidation_mode=mode):
        raise SystemExit("The standard library did not compile.")
    return [source / module.relative_to(target) for module in target.rglob("*.so")]


def copy_libraries(binaries: list[Path]) -> None:
    """Where Debian and Python both bring a library, Python's is the newer, and is copied last."""
    needed = set(re.findall(r"(/\S+) \(0x", output("ldd", *binaries)))
    for library in sorted(needed, key=lambda path: path.startswith(sys.base_prefix)):
        copy = shutil.copy(library, LIB)
        # A library's own DT_RUNPATH would switch off the DT_RPATH that it inherits from the program.
        if output("patchelf", "--print-rpath", copy):
            output("patchelf", "--remove-rpath", copy)


def point_git_at_itself() -> None:
    """Git starts itself (for submodules, stash) from a compiled-in folder. Make that folder ours."""
    program = (BIN / "git").read_bytes()
    if GIT_HELPERS not in program:
        raise SystemExit("This git keeps its helpers in an unknown folder.")
    (BIN / "git").write_bytes(program.replace(GIT_HELPERS, bytes(BIN).ljust(len(GIT_HELPERS), b"\0")))


def relocate(program: Path) -> None:
    loader = LIB / Path(output("patchelf", "--print-interpreter", program)).name
    output("patchelf", "--set-interpreter", loader, program)
    # DT_RPATH, unlike DT_RUNPATH, beats LD_LIBRARY_PATH and covers whatever the program loads later.
    output("patchelf", "--force-rpath", "--set-rpath", LIB, program)


def main() -> None:
    BIN.mkdir(parents=True)
    programs = [shutil.copy(original, BIN / name) for name, original in PROGRAMS.items()]
    copy_libraries([*PROGRAMS.values(), *copy_standard_library()])
    # Every pod copies the tree, and symbols are nearly half of it.
    output("strip", "--strip-unneeded", BIN / "python3", *LIB.rglob("*.cpython-*.so"))
    point_git_at_itself()
    for program in programs:
        relocate(program)
        output(program, "--version")
    output(BIN / "python3", "-I", "-S", "-c", "import asyncio, ctypes, difflib, hashlib, sqlite3, zlib")


if __name__ == "__main__":
    main()
