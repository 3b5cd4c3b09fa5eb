"""Which workspace paths are off limits, and how a refusal reads. No I/O.

Mounts and the keeper enforce this. File tools also ask here first, so that they refuse before changing
anything and say why. Paths are relative to the workspace, with links already resolved.
"""

import copy
import fnmatch
import re
from collections.abc import Iterable, Sequence

from orchestrator.agent.errors import Refusal

# Packages ship editor settings and test keys that no host tool reads.
DEPENDENCY_FOLDERS = frozenset({"node_modules", "site-packages"})

HIDDEN_REMEDY = (
    "The sandbox can neither read nor change it. The operator can supply a sandbox-only .env with the setting "
    "`sandbox_env_file`, or list the name under `unhide`."
)
# A comment, so that a program which loads the file goes on, and whoever reads it learns why.
MASK = f"# Fumehood hides this untracked secret file. {HIDDEN_REMEDY}\n".encode()


class Names:
    """Glob patterns for one path component, in any letter case. A leading `!` makes an exception."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self.patterns = patterns
        self._any = _compile(p for p in patterns if not p.startswith("!"))
        self._except = _compile(p[1:] for p in patterns if p.startswith("!"))

    def __contains__(self, name: str) -> bool:
        return bool(self._any.match(name)) and not self._except.match(name)

    def excepts(self, name: str) -> bool:
        return bool(self._except.match(name))

    def first_in(self, path: str) -> str | None:
        """The shortest leading part of `path` whose last component matches."""
        parts = path.split("/")
        for depth, name in enumerate(parts, 1):
            if name in DEPENDENCY_FOLDERS:
                break
            if name in self:
                return "/".join(parts[:depth])
        return None


def _compile(patterns: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, patterns)) or "(?!)", re.IGNORECASE)


def within(path: str, folder: str) -> bool:
    """Whether `path` is `folder` or lies below it. The workspace itself is "."."""
    return folder == "." or f"{path}/".casefold().startswith(f"{folder}/".casefold())


class Protection:
    def __init__(
        self,
        *,
        protect_git: bool = False,
        protected_names: Sequence[str] = (),
        secret_names: Sequence[str] = (),
        secret_by_content: Sequence[str] = (),
        protected: Sequence[str] = (),
        hidden: Sequence[str] = (),
        replaced: Sequence[str] = (),
    ) -> None:
        self.protect_git = protect_git
        self.protected_names = Names(protected_names)
        self.secret_names = Names(secret_names)
        self.secret_by_content = Names(secret_by_content)
        self.protected = list(protected)  # paths, such as the hooks folder, whether or not they exist
        self.hidden = list(hidden)  # untracked secret files
        self.replaced = list(replaced)  # those of them that show the operator's sandbox-only content

    def of(self, protected: Sequence[str], hidden: Sequence[str], replaced: Sequence[str] = ()) -> Protection:
        """The same rules, for a workspace that now has these paths."""
        updated = copy.copy(self)
        updated.protected, updated.hidden, updated.replaced = list(protected), list(hidden), list(replaced)
        return updated

    def is_hidden(self, path: str) -> bool:
        return any(within(path, hidden) for hidden in self.hidden)

    def is_secret(self, path: str) -> bool:
        """For an untracked path: whether it is hidden, or would be as soon as it had content."""
        return path.rpartition("/")[2] in self.secret_names or self.is_hidden(path)

    def is_protected(self, path: str) -> bool:
        return bool(self.protected_names.first_in(path)) or any(within(path, root) for root in self.protected)

    def check_secret(self, path: str) -> None:
        if self.is_hidden(path):
            raise Refusal("SECRET_HIDDEN", f"{path} is an untracked secret file. {HIDDEN_REMEDY}")

    def check_read(self, path: str) -> None:
        if path not in self.replaced:
            self.check_secret(path)

    def check_write(self, path: str) -> None:
        """Refuse to create, change or remove `path`."""
        self.check_secret(path)
        if self.protect_git and ".git" in path.casefold().split("/"):
            raise Refusal("PROTECTED", f"{path} is git's own data, which is read-only. Use the git tools.")
        if self.is_protected(path):
            raise Refusal(
                "PROTECTED",
                f"{path} is protected, because tools on the owner's machine run it unasked. Ask the owner to "
                "make this change, or to list the name under `unprotect` in Fumehood's settings.",
            )

    def check_tree(self, path: str) -> None:
        """Refuse to move or remove `path` with all that is below it."""
        self.check_write(path)
        for kept in (*self.hidden, *self.protected):
            if within(kept, path):
                self.check_write(kept)
