"""What the file tools return, and the arguments that several of them share."""

import json
import operator
from collections.abc import Iterable
from typing import Annotated, Literal, NotRequired, TypedDict

from pydantic import Field, computed_field

from orchestrator.agent.files.document import split_lines
from orchestrator.agent.files.names import on_one_line
from orchestrator.agent.files.report import summary
from orchestrator.agent.peer import Json
from orchestrator.tools.declare import Args, Result

Path = Annotated[str, Field(min_length=1)]
Revision = Annotated[str | None, Field(description="Refuse unless the file still has this revision.")]
Key = Annotated[str | None, Field(min_length=1, max_length=128)]


class NextCall(TypedDict):
    tool: str
    arguments: Json


def next_call(tool: str, args: Args, **changed: object) -> NextCall:
    """The same call with some arguments changed; None removes one."""
    arguments = args.model_dump(exclude_unset=True) | changed
    return NextCall(
        tool=tool, arguments={name: value for name, value in arguments.items() if value is not None}
    )


class Noticed(Result):
    warnings: list[str] = Field(default_factory=list)

    def notices(self) -> list[str]:
        return [f"[{on_one_line(warning)}]" for warning in self.warnings]


class Paged(Noticed):
    truncated: bool
    next_action: NextCall | None = None

    def notices(self) -> list[str]:
        if not (call := self.next_action):
            return super().notices()
        arguments = json.dumps(call["arguments"], ensure_ascii=False)
        return [*super().notices(), f"[Cut. For more: {call['tool']} {arguments}]"]


_MARGINS = [f"{number}\t" for number in range(5000)]  # formatting them is a tenth of a large read's time


def _margins(first: int, count: int) -> Iterable[str]:
    end = first + count
    return _MARGINS[first:end] + [f"{number}\t" for number in range(max(first, len(_MARGINS)), end)]


class FileText(Paged):
    path: str
    content: str
    encoding: str
    revision: str | None
    revision_algorithm: Literal["sha256"] = "sha256"
    max_bytes: int
    start_line: int
    end_line: int
    total_lines: int | None
    total_bytes: int
    bytes_read: int
    output_lines: int
    output_bytes: int
    truncated_by: Literal["lines", "bytes"] | None
    first_line_exceeds_limit: bool
    next_start_line: int | None

    def text(self) -> str:
        crlf = "\r" in self.content and "\r\n" in self.content  # one character is far quicker to rule out
        lines = split_lines(self.content.replace("\r\n", "\n") if crlf else self.content)
        span = f"lines {self.start_line}-{self.end_line}" if lines else f"no line {self.start_line}"
        facts = [f"{span} of {'unknown' if self.total_lines is None else self.total_lines}"]
        facts += ["part of the line"] * self.first_line_exceeds_limit + ["CRLF"] * crlf
        facts += [f"revision {self.revision}"] * bool(self.revision)
        numbered = map(operator.add, _margins(self.start_line, len(lines)), lines, strict=False)
        return "\n".join([f"{on_one_line(self.path)}: {', '.join(facts)}", *numbered, *self.notices()])


class ChangedRange(TypedDict):
    start_line: int
    end_line: int
    added_lines: int
    removed_lines: int


class AffectedFile(TypedDict):
    path: str
    operation: Literal["add", "update", "delete", "move", "copy", "unchanged"]
    old_path: NotRequired[str]
    revision: NotRequired[str]
    total_lines: NotRequired[int]
    changed_ranges: NotRequired[list[ChangedRange]]


class Affected(Noticed):
    affected_files: list[AffectedFile]
    already_applied: bool = False

    def text(self) -> str:
        lines = [summary([row]) + _details(row) for row in self.affected_files]
        return "\n".join([self.status(), *lines, *self.notices()])

    def status(self) -> str:
        return "Already done under this idempotency_key" if self.already_applied else "Done"


class Changed(Affected):
    dry_run: bool
    clean: bool = True  # a change that does not apply cleanly is refused
    revision_algorithm: Literal["sha256"] = "sha256"
    additions: int
    removals: int
    replacements: int | None = None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def summary(self) -> str:
        return summary(self.affected_files)

    def status(self) -> str:
        status = "Dry run, nothing changed" if self.dry_run else super().status()
        replaced = "" if self.replacements is None else f"{self.replacements} replaced, "
        return f"{status}: {replaced}+{self.additions} -{self.removals} lines"


class FileChanged(Changed):
    """A change to one file, whose new revision is at the top level too."""

    path: str
    revision: str
    total_lines: int

    @classmethod
    def of(cls, reply: Json) -> FileChanged:
        return cls.model_validate(reply | reply["affected_files"][0])


def _details(row: AffectedFile) -> str:
    starts = ", ".join(str(span["start_line"]) for span in row.get("changed_ranges", ()))
    where = f" at line {starts}" if starts and row["operation"] == "update" else ""
    return where + (f", revision {row['revision']}" if "revision" in row else "")
