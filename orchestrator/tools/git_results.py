"""What the git tools answer, and how that reads as text."""

from typing import NotRequired, TypedDict

from pydantic import Field

from orchestrator.tools.declare import Result


class Paged(Result):
    is_repo: bool = True
    truncated: bool = False
    next_call: str | None = Field(None, description="The call that continues a cut result.")

    def _text(self, *lines: str) -> str:
        return "\n".join(line for line in (*lines, self.next_call and f"Cut. Next: {self.next_call}") if line)


class StatusEntry(TypedDict):
    path: str
    original_path: str | None
    index_status: str
    worktree_status: str


class Status(Paged):
    branch: str = ""
    head: str = ""
    upstream: str = ""
    ahead: int = 0
    behind: int = 0
    clean: bool = False
    entries: list[StatusEntry] = Field([])
    note: str | None = None

    def text(self) -> str:
        where = f"On {self.branch}" if self.branch else f"Detached at {self.head[:12]}"
        if self.upstream:
            where += f", {self.ahead} ahead of and {self.behind} behind {self.upstream}"
        rows = (
            f"{each['index_status']}{each['worktree_status']} "
            + (f"{each['original_path']} -> " if each["original_path"] else "")
            + each["path"]
            for each in self.entries
        )
        return self.note or self._text(f"{where}: {'clean' if self.clean else 'changes'}", *rows)


class ChangedFile(TypedDict):
    path: str
    status: str
    binary: NotRequired[bool]


class Diff(Paged):
    diff: str
    files: list[ChangedFile]
    total_files: int

    def text(self) -> str:
        return self._text(f"{self.total_files} file(s) changed", self.diff.removesuffix("\n"))


class Shown(Paged):
    rev: str
    content: str
    files: list[ChangedFile]
    total_files: int

    def text(self) -> str:
        return self._text(self.content.removesuffix("\n") or "(empty)")


class Commit(TypedDict):
    hash: str
    short_hash: str
    author_name: str
    author_email: str
    author_date: str
    subject: str


class Log(Paged):
    ref: str
    path: str
    commits: list[Commit]

    def text(self) -> str:
        rows = (
            f"{c['short_hash']} {c['author_date'][:10]} {c['author_name']}: {c['subject']}"
            for c in self.commits
        )
        return self._text(f"{len(self.commits)} commit(s)", *rows)


class BlamedLine(TypedDict):
    commit: str
    original_line: int
    line: int
    author: str
    author_mail: str
    author_time: int
    summary: str
    content: str


class Blame(Paged):
    path: str
    rev: str | None
    lines: list[BlamedLine]

    def text(self) -> str:
        rows, last = [], None
        for line in self.lines:
            if line["commit"] != last:
                rows.append(f"{line['commit'][:8]} {line['author']}: {line['summary']}")
            rows.append(f"{line['line']:>6}\t{line['content']}")
            last = line["commit"]
        return self._text(f"{len(self.lines)} line(s) of {self.path}", *rows)


class Branch(TypedDict):
    name: str
    current: bool
    commit: str
    upstream: str


class Branches(Paged):
    branches: list[Branch]

    def text(self) -> str:
        rows = (
            f"{'*' if b['current'] else ' '} {b['name']} {b['commit'][:12]} {b['upstream']}".rstrip()
            for b in self.branches
        )
        return self._text(f"{len(self.branches)} branch(es)", *rows)


class GitChange(Result):
    commit: str = Field(description="HEAD afterwards.")
    branch: str
    output: str = Field("", description="What git said.")
    paths: list[str] = Field([], description="The first of the files that it acted on.")
    total_paths: int | None = None
    skipped: list[str] = Field(
        [], description="Secret or protected files and embedded repositories, left alone."
    )
    conflicts: list[str] = Field([])
    hooks_skipped: list[str]

    def text(self) -> str:
        state = "Conflicts" if self.conflicts else "Done"
        lines = [
            f"{state}: {self.branch or 'detached HEAD'} is at {self.commit[:12] or 'no commit yet'}",
            self.output.strip(),
        ]
        for label, names in (
            (f"{self.total_paths} file(s)", self.paths),
            ("Left alone (secret, protected or another repository)", self.skipped),
            ("Edit, then git_add and git_commit", self.conflicts),
            ("Hooks that were not run", self.hooks_skipped),
        ):
            lines.append(f"{label}: {', '.join(names)}" if names else "")
        return "\n".join(filter(None, lines))
