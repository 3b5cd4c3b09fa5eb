"""The opt-in file tools: several files in one call, edits by line number, and the rest of a file manager."""

from typing import Literal, Self, TypedDict

from pydantic import ConfigDict, Field, model_validator

from orchestrator.agent.files.document import split_lines
from orchestrator.agent.files.names import on_one_line
from orchestrator.agent.peer import Json
from orchestrator.tools.call import Call
from orchestrator.tools.declare import Args, Model, Result, Risk, tool
from orchestrator.tools.file_results import (
    Affected,
    Changed,
    FileChanged,
    FileText,
    Key,
    Paged,
    Path,
    Revision,
    next_call,
)
from orchestrator.tools.files import MAX_READ_BYTES, CopyPath, ReadFile, Replacement, change_file, file_text
from orchestrator.tools.retries import change
from orchestrator.tools.search import MAX_QUERY_CHARS, Glob, Globs, Kind, limits, patterns

MAX_FILES = 100  # in one call
MAX_EDITS = 200  # in one call, or of one file


class ReadFiles(Args):
    paths: list[Path] = Field(min_length=1, max_length=MAX_FILES)
    max_bytes: int | None = Field(None, ge=1, le=MAX_READ_BYTES, description="For all files together.")


class Error(TypedDict):
    code: str
    message: str


class Unread(Result):
    path: str
    error: Error

    def text(self) -> str:
        return f"{on_one_line(self.path)}: {self.error['code']}: {self.error['message']}"


class FileTexts(Paged):
    files: list[FileText | Unread]

    def text(self) -> str:
        return "\n\n".join([*(file.text() for file in self.files), *self.notices()])


@tool("files-extra", Risk.READ)
async def read_files(call: Call, args: ReadFiles) -> FileTexts:
    """Read several text files, which share one size budget. One that can't be read does not stop the rest."""
    reply = await call.agent("files.read.read_files", **args.payload())
    given = args.model_dump(include={"session"}, exclude_unset=True)
    files = [
        Unread.model_validate(row) if "error" in row else file_text(ReadFile(path=path, **given), row)
        for path, row in zip(args.paths, reply["files"], strict=False)
    ]
    rest = args.paths[len(files) :]
    return FileTexts(
        files=files,
        truncated=bool(rest) or any(isinstance(file, FileText) and file.truncated for file in files),
        next_action=next_call("read_files", args, paths=rest) if rest else None,
    )


class Batch(Args):
    dry_run: bool = False
    idempotency_key: Key = None

    async def apply(self, call: Call, steps: list[Json]) -> Changed:
        options = self.model_dump(include={"dry_run", "idempotency_key"})
        return Changed.model_validate(await change(call, "files.edit.apply", steps=steps, **options))


class EditFiles(Batch):
    edits: list[Replacement] = Field(min_length=1, max_length=MAX_EDITS)


@tool("files-extra", Risk.WRITE)
async def edit_files(call: Call, args: EditFiles) -> Changed:
    """Make several edit_file replacements, in one or more files, all or none. Each sees the result of the
    ones before it."""
    return await args.apply(call, [edit.model_dump() | {"action": "replace"} for edit in args.edits])


class Variant(Model):
    """An object whose fields depend on its kind, which a flat schema cannot say."""

    model_config = ConfigDict(extra="forbid")

    def check_fields(self, kind: str, required: set[str], optional: set[str]) -> None:
        given = set(self.model_dump(exclude_none=True)) - {"op", "action", "path"}
        if missing := required - given:
            raise ValueError(f"{kind} needs {', '.join(sorted(missing))}")
        if extra := given - required - optional:
            raise ValueError(f"{kind} takes no {', '.join(sorted(extra))}")


class LineEdit(Variant):
    op: Literal["replace", "delete", "insert_after", "insert_before"]
    start_line: int | None = Field(None, ge=1)
    end_line: int | None = Field(None, ge=1)
    line: int | None = Field(None, ge=0)
    content: str | None = None

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.op.startswith("insert"):
            self.check_fields(self.op, {"line", "content"}, set())
        else:
            self.check_fields(
                self.op, {"start_line"} | ({"content"} if self.op == "replace" else set()), {"end_line"}
            )
        return self

    def step(self) -> Json:
        lines = self.content.replace("\r\n", "\n").split("\n") if self.content else []
        return self.model_dump(exclude={"content"}) | {"lines": lines}


_NEEDS = {
    "create": "content",
    "write": "content",
    "edit": "edits",
    "move": "destination",
    "copy": "destination",
}


class Change(Variant):
    action: Literal["create", "write", "edit", "delete", "move", "copy"]
    path: Path
    revision: str | None = Field(None, min_length=1)
    content: str | None = None
    destination: Path | None = None
    edits: list[LineEdit] | None = Field(None, min_length=1, max_length=MAX_EDITS)

    @model_validator(mode="after")
    def _complete(self) -> Self:
        required = {_NEEDS[self.action]} if self.action in _NEEDS else set()
        self.check_fields(self.action, required, set() if self.action == "create" else {"revision"})
        return self

    def step(self) -> Json:
        step = self.model_dump(exclude={"revision", "edits"}, exclude_none=True)
        step |= {"expected_revision": self.revision, "needs_revision": self.action != "create"}
        return step | ({"edits": [edit.step() for edit in self.edits]} if self.edits else {})


class ApplyChanges(Batch):
    changes: list[Change] = Field(min_length=1, max_length=MAX_FILES)


@tool("files-extra", Risk.WRITE)
async def apply_changes(call: Call, args: ApplyChanges) -> Changed:
    """Create, write, edit by line number, delete, move or copy files, all or none. A path that exists needs
    its `revision` from read_file, and may appear once. Line numbers mean the file as it was read. In an
    edit, a newline separates lines, so one at the end of `content` adds an empty line."""
    return await args.apply(call, [entry.step() for entry in args.changes])


class AppendFile(Args):
    path: Path
    content: str
    expected_revision: Revision = None
    idempotency_key: Key = None


class InsertLines(AppendFile):
    after_line: int = Field(ge=0, description="0 inserts at the top.")


class ReplaceLines(AppendFile):
    start_line: int = Field(ge=1)
    end_line: int | None = Field(None, ge=1, description="Inclusive. Default: start_line.")


async def _edit_lines(call: Call, args: AppendFile, **edit: object) -> FileChanged:
    edit["lines"] = split_lines(args.content.replace("\r\n", "\n"))
    step = args.model_dump(include={"path", "expected_revision", "idempotency_key"})
    return await change_file(call, "edit", step | {"edits": [edit]})


@tool("files-extra", Risk.WRITE)
async def insert_lines(call: Call, args: InsertLines) -> FileChanged:
    """Insert whole lines after a line number."""
    return await _edit_lines(call, args, op="insert_after", line=args.after_line)


@tool("files-extra", Risk.WRITE)
async def replace_lines(call: Call, args: ReplaceLines) -> FileChanged:
    """Replace a range of whole lines. Empty content deletes them."""
    return await _edit_lines(call, args, op="replace", start_line=args.start_line, end_line=args.end_line)


class Appended(Result):
    path: str
    revision: str | None
    total_bytes: int
    already_applied: bool = False

    def text(self) -> str:
        status = "Already appended" if self.already_applied else "Appended"
        revision = f"revision {self.revision}" if self.revision else "too large for a revision"
        return f"{status}: {on_one_line(self.path)} is {self.total_bytes} bytes, {revision}"


@tool("files-extra", Risk.WRITE)
async def append_file(call: Call, args: AppendFile) -> Appended:
    """Add text at the end of a file of any size, creating it if need be. No newline is added."""
    return Appended.model_validate(await change(call, "files.edit.append", **args.payload()))


@tool("files-extra", Risk.WRITE)
async def copy_path(call: Call, args: CopyPath) -> Affected:
    """Copy a file or a whole folder. Links inside a folder stay links."""
    return Affected.model_validate(await change(call, "files.tree.copy_path", **args.payload()))


class OnePath(Args):
    path: Path


@tool("files-extra", Risk.WRITE)
async def create_directory(call: Call, args: OnePath) -> Affected:
    """Create a folder and the folders above it. It is no error if it exists."""
    return Affected.model_validate(await change(call, "files.tree.create_directory", **args.payload()))


class FileInfo(Result):
    path: str
    type: Kind
    size_bytes: int
    modified: str
    mode: str
    symlink_target: str | None = None
    revision: str | None = None
    binary: bool | None = None
    total_lines: int | None = None
    encoding: str | None = None
    line_endings: Literal["lf", "crlf", "mixed", "none"] | None = None

    def text(self) -> str:
        return "\n".join(f"{name}: {on_one_line(str(value))}" for name, value in self if value is not None)


@tool("files-extra", Risk.READ)
async def get_file_info(call: Call, args: OnePath) -> FileInfo:
    """A path's type, size, mode and time; for a file also its revision, lines, encoding and line ends."""
    return FileInfo.model_validate(await call.agent("files.read.get_file_info", **args.payload()))


class ReplaceInFiles(Batch):
    query: str = Field(min_length=1, max_length=MAX_QUERY_CHARS)
    replacement: str = Field(max_length=MAX_QUERY_CHARS, description="With regex, $1 and ${name} are groups.")
    path: str = "."
    regex: bool = False
    case_sensitive: bool = True
    glob: Glob | None = None
    include_globs: Globs = None
    exclude_globs: Globs = None


class Sample(TypedDict):
    path: str
    line: int
    before: str
    after: str


class Replaced(Changed):
    samples: list[Sample]

    def notices(self) -> list[str]:
        shown = (
            f"{on_one_line(sample['path'])}:{sample['line']}\n-{sample['before']}\n+{sample['after']}"
            for sample in self.samples
        )
        return [*shown, *super().notices()]


@tool("files-extra", Risk.WRITE)
async def replace_in_files(call: Call, args: ReplaceInFiles) -> Replaced:
    """Replace every match in the files that search_text would search, all or none. Try dry_run first."""
    reply = await change(
        call,
        "files.replace.replace_in_files",
        **args.model_dump(exclude={"session", "glob", "include_globs", "exclude_globs"}),
        include=patterns(args.glob, args.include_globs),
        exclude=args.exclude_globs or [],
        limits=limits(call.settings, rows=call.settings.search_max_matches),
    )
    return Replaced.model_validate(reply)
