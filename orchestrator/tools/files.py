"""The default file tools. The work is done in the sandbox, by `orchestrator.agent.files`."""

from typing import Literal, Self, TypedDict

from pydantic import ConfigDict, Field, model_validator

from orchestrator.agent.files.names import on_one_line
from orchestrator.agent.peer import Json
from orchestrator.tools.call import Call
from orchestrator.tools.declare import Args, Model, Risk, tool
from orchestrator.tools.file_results import (
    Affected,
    Changed,
    FileChanged,
    FileText,
    Key,
    Noticed,
    Path,
    Revision,
    next_call,
)
from orchestrator.tools.retries import change

MAX_READ_BYTES = 1 << 20  # in one result, when the call asks for more than the usual budget
MAX_IMAGE_BYTES = 10 << 20

MimeType = Literal["image/png", "image/jpeg", "image/gif", "image/webp"]


class ReadFile(Args):
    path: Path
    start_line: int = Field(1, ge=1)
    end_line: int | None = Field(None, ge=1)
    max_lines: int | None = Field(None, ge=1)
    max_bytes: int | None = Field(None, ge=1, le=MAX_READ_BYTES, description="Default: about 25000.")
    encoding: str | None = Field(None, description="Default: UTF-8, or what a BOM says.")
    skip_bytes: int = Field(0, ge=0, description="Of start_line, to continue a very long line.")

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.end_line and self.end_line < self.start_line:
            raise ValueError("end_line comes before start_line")
        return self


@tool("files", Risk.READ)
async def read_file(call: Call, args: ReadFile) -> FileText:
    """Read a text file, or a range of its lines (from 1, inclusive). The line numbers shown are not in the
    file."""
    return file_text(args, await call.peek("files.read.read_promptly", **args.payload()))


def file_text(args: ReadFile, reply: Json) -> FileText:
    result = FileText.model_validate(reply)
    if result.first_line_exceeds_limit:
        result.next_action = next_call("read_file", args, skip_bytes=args.skip_bytes + result.bytes_read)
    elif result.next_start_line:
        result.next_action = next_call("read_file", args, start_line=result.next_start_line, skip_bytes=None)
    return result


async def change_file(call: Call, action: str, step: Json) -> FileChanged:
    key = step.pop("idempotency_key")
    return FileChanged.of(
        await change(call, "files.edit.apply", steps=[step | {"action": action}], idempotency_key=key)
    )


class WriteFile(Args):
    path: Path
    content: str
    expected_revision: Revision = None
    encoding: str | None = None
    idempotency_key: Key = None


@tool("files", Risk.WRITE)
async def write_file(call: Call, args: WriteFile) -> FileChanged:
    """Create a file, with its folders, or replace all of one. To change part of a file use edit_file."""
    return await change_file(call, "write", args.payload())


class Replacement(Model):
    model_config = ConfigDict(extra="forbid")

    path: Path
    old_text: str = Field(min_length=1)
    new_text: str
    replace_all: bool = False
    expected_revision: Revision = None
    relaxed_whitespace: bool = Field(False, description="Also match whole lines that differ in spacing.")
    encoding: str | None = None


class EditFile(Args, Replacement):
    idempotency_key: Key = Field(None, description="A retry with the same key changes nothing twice.")


@tool("files", Risk.WRITE)
async def edit_file(call: Call, args: EditFile) -> FileChanged:
    """Replace old_text, which must match exactly and only once unless replace_all is set. The file keeps its
    line ends, encoding and mode."""
    return await change_file(call, "replace", args.payload())


class ApplyPatch(Args):
    patch: str = Field(min_length=1)
    dry_run: bool = False
    relaxed_whitespace: bool = False
    idempotency_key: Key = None


@tool("files", Risk.WRITE)
async def apply_patch(call: Call, args: ApplyPatch) -> Changed:
    """Change several files, all or none. Takes a unified diff, or these lines: `*** Begin Patch`; for each
    file `*** Add File: PATH` and `+` lines, or `*** Delete File: PATH`, or `*** Update File: PATH`
    (optionally `*** Move to: PATH`) and hunks, each an `@@` or `@@ enclosing line`, then lines that start
    with a space, `-` or `+`; `*** End Patch`."""
    return Changed.model_validate(await change(call, "files.patch.apply_patch", **args.payload()))


class CopyPath(Args):
    path: Path
    destination: Path = Field(description="The whole new path.")
    overwrite: bool = False
    idempotency_key: Key = None


class MovePath(CopyPath):
    expected_revision: str | None = None


@tool("files", Risk.WRITE)
async def move_path(call: Call, args: MovePath) -> Affected:
    """Move or rename a file, link or folder."""
    return Affected.model_validate(await change(call, "files.tree.move_path", **args.payload()))


class DeletePath(Args):
    path: Path
    recursive: bool = False
    expected_revision: str | None = None
    idempotency_key: Key = None


@tool("files", Risk.WRITE)
async def delete_path(call: Call, args: DeletePath) -> Affected:
    """Delete a file, link or empty folder; with recursive, a folder and all in it."""
    return Affected.model_validate(await change(call, "files.tree.delete_path", **args.payload()))


class ViewImage(Args):
    path: Path
    max_bytes: int = Field(5 << 20, ge=1024, le=MAX_IMAGE_BYTES)
    max_width: int = Field(2000, ge=1, le=10_000)
    max_height: int = Field(2000, ge=1, le=10_000)
    auto_resize: bool = True


class Original(TypedDict):
    mime_type: MimeType
    width: int
    height: int
    bytes: int


class Image(Noticed):
    path: str
    mime_type: MimeType
    width: int
    height: int
    bytes: int
    resized: bool
    original: Original
    data: str = Field(exclude=True, pattern=r"^[A-Za-z0-9+/]*=*$")

    def text(self) -> str:
        source = f", resized from {self.original['width']}x{self.original['height']}" * self.resized
        facts = f"{self.mime_type}, {self.width}x{self.height}, {self.bytes} bytes{source}"
        return "\n".join([f"{on_one_line(self.path)}: {facts}", *self.notices()])

    def blocks(self) -> list[Json]:
        return [{"type": "image", "data": self.data, "mimeType": self.mime_type}]


@tool("files", Risk.READ)
async def view_image(call: Call, args: ViewImage) -> Image:
    """Look at a PNG, JPEG, GIF or WebP file."""
    return Image.model_validate(await call.peek("files.image.view_image", **args.payload()))
