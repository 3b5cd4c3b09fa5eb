"""The tools that list and search. The operator's maxima are applied here, outside the sandbox."""

from typing import Annotated, Literal, NotRequired, TypedDict

from pydantic import Field

from orchestrator.agent import budget
from orchestrator.agent.files.names import on_one_line
from orchestrator.agent.files.search import page_rows
from orchestrator.agent.peer import Json
from orchestrator.policy.search import SearchSettings
from orchestrator.sessions import feed
from orchestrator.tools.call import Call
from orchestrator.tools.declare import Args, Risk, tool
from orchestrator.tools.file_results import Paged, next_call

MAX_QUERY_CHARS = 8000
# A call that asks for a number of rows gets room for that many long ones, however large the result.
PATH_ROW_BYTES = 300
LINE_ROW_BYTES = 500

Glob = Annotated[str, Field(max_length=500)]
Globs = Annotated[list[Glob] | None, Field(max_length=50)]
Limit = Annotated[int | None, Field(ge=1)]
Kind = Literal["file", "directory", "symlink", "other"]


def limits(settings: SearchSettings, *, rows: int, room: int = 0, **lower: int | None) -> Json:
    """The operator's maxima, lowered by what the call asks for. `output_bytes` defaults to `room`."""
    maxima = {
        "output_bytes": settings.search_max_output_bytes,
        "file_bytes": settings.search_max_file_bytes,
        "depth": settings.search_max_depth,
        "timeout_ms": settings.search_timeout_ms,
    }
    lower["output_bytes"] = lower.get("output_bytes") or room
    return {name: int(min(most, lower.get(name) or most)) for name, most in maxima.items()} | {"rows": rows}


def _room(args: Args, rows: int | None, row_bytes: int) -> int:
    """A result may repeat the arguments twice, as its query and in the next call."""
    usual = budget.RESULT_BYTES - 2 * budget.cost(args.model_dump_json(exclude_unset=True))
    return max(usual, (rows or 0) * row_bytes, 1)


class Listing(Paged):
    path: str
    next_cursor: str | None


def _continued[L: Listing](tool: str, args: Args, result: L) -> L:
    if result.next_cursor:
        result.next_action = next_call(tool, args, cursor=result.next_cursor)
    return result


class ListDir(Args):
    path: str = "."
    recursive: bool = False
    max_depth: Limit = Field(None, description="Default: 3 if recursive, else 1.")
    max_entries: Limit = None
    include_hidden: bool = False
    include_ignored: bool = False
    sort: Literal["name", "type", "modified"] = "name"
    cursor: str | None = None


class Entry(TypedDict):
    name: str
    path: str
    type: Kind
    size_bytes: int
    modified: str
    is_hidden: bool
    is_ignored: bool
    symlink_target: NotRequired[str]


class Entries(Listing):
    entries: list[Entry]

    def text(self) -> str:
        lines = [on_one_line(entry["path"]) + _suffix(entry) for entry in self.entries]
        return "\n".join([f"{len(lines)} entries in {on_one_line(self.path)}", *lines, *self.notices()])


def _suffix(entry: Entry) -> str:
    if "symlink_target" in entry:
        return f" -> {on_one_line(entry['symlink_target'])}"
    return {"directory": "/", "file": f"\t{entry['size_bytes']}"}.get(entry["type"], "\t(special)")


@tool("files", Risk.READ)
async def list_dir(call: Call, args: ListDir) -> Entries:
    """List a folder, with file sizes in bytes."""
    most = call.settings.search_max_files
    reply = await call.agent(
        "files.listing.list_dir",
        **args.model_dump(include={"path", "include_hidden", "include_ignored", "sort", "cursor"}),
        limits=limits(
            call.settings,
            rows=min(args.max_entries or most, most),
            room=_room(args, args.max_entries, LINE_ROW_BYTES),
            depth=args.max_depth or (3 if args.recursive else 1),
        ),
    )
    return _continued("list_dir", args, Entries.model_validate(reply))


class Walk(Args):
    """What `list_files` and `search_text` share."""

    path: str = "."
    glob: Glob | None = Field(None, description="Such as *.py or src/**/*.{ts,tsx}.")
    include_ignored: bool = False
    max_results: Limit = None
    max_depth: Limit = None
    max_output_bytes: Limit = None
    timeout_ms: Limit = None
    cursor: str | None = None

    def limits(
        self, settings: SearchSettings, most: int, row_bytes: int, file_bytes: int | None = None
    ) -> Json:
        return limits(
            settings,
            rows=min(self.max_results or most, most),
            room=_room(self, self.max_results, row_bytes),
            output_bytes=self.max_output_bytes,
            file_bytes=file_bytes,
            depth=self.max_depth,
            timeout_ms=self.timeout_ms,
        )


def patterns(glob: str | None, more: list[str] | None) -> list[str]:
    return [*filter(None, [glob]), *(more or ())]


class ListFiles(Walk):
    patterns: Globs = None
    exclude_patterns: Globs = None
    include_hidden: bool = False
    sort: Literal["path", "modified"] = "path"
    details: bool = Field(False, description="Add type, size_bytes and modified.")


class File(TypedDict):
    path: str
    type: NotRequired[Kind]
    size_bytes: NotRequired[int]
    modified: NotRequired[str]


class Files(Listing):
    files: list[File]
    total_files: int | None

    def text(self) -> str:
        lines = [
            on_one_line(file["path"])
            + (f"\t{file.get('size_bytes')}\t{file['modified']}" if "modified" in file else "")
            for file in self.files
        ]
        return "\n".join([_count(len(lines), self.total_files, "files"), *lines, *self.notices()])


@tool("search", Risk.READ)
async def list_files(call: Call, args: ListFiles) -> Files:
    """Find files by name, at any depth. Honours .gitignore."""
    details = args.details or args.sort == "modified"
    reply = await call.agent(
        "files.listing.list_files",
        **args.model_dump(include={"path", "include_hidden", "include_ignored", "sort", "cursor"}),
        include=patterns(args.glob, args.patterns),
        exclude=args.exclude_patterns or [],
        details=details,
        limits=args.limits(call.settings, call.settings.search_max_files, PATH_ROW_BYTES),
    )
    if not details:
        reply["files"] = [{"path": path} for path in reply["files"]]
    return _continued("list_files", args, Files.model_validate(reply))


class SearchText(Walk):
    query: str = Field(min_length=1, max_length=MAX_QUERY_CHARS)
    regex: bool = False
    case_sensitive: bool = False
    include_globs: Globs = None
    exclude_globs: Globs = None
    context_lines: int = Field(0, ge=0, le=20)
    max_preview_bytes: int = Field(512, ge=80, le=4096)
    max_file_bytes: Limit = None


class Match(TypedDict):
    path: str
    line: int
    column: int
    preview: str
    before: NotRequired[list[str]]
    after: NotRequired[list[str]]


class Matches(Listing):
    query: str
    matches: list[Match]
    total_matches: int
    total_matches_exact: bool
    engine: Literal["rg"] = "rg"

    def text(self) -> str:
        """As ripgrep prints it: each file's name, then `line:` for a match and `line-` for context."""
        files: dict[str, dict[int, list[str]]] = {}
        for match in self.matches:
            shown, line = files.setdefault(match["path"], {}), match["line"]
            before = match.get("before", ())
            for number, text in (
                *enumerate(before, line - len(before)),
                *enumerate(match.get("after", ()), line + 1),
            ):
                shown.setdefault(number, [f"{number}-{text}"])
            # Matches on one line share it, unless it is so long that each has its own excerpt.
            text = f"{line}:{match['preview']}"
            if line not in shown or not shown[line][0].startswith(f"{line}:"):
                shown[line] = [text]
            elif shown[line][-1] != text:
                shown[line].append(text)
        lines = [
            _count(len(self.matches), self.total_matches if self.total_matches_exact else None, "matches")
        ]
        for path, shown in files.items():
            lines += on_one_line(path), *(text for number in sorted(shown) for text in shown[number])
        return "\n".join([*lines, *self.notices()])


@tool("search", Risk.READ)
async def search_text(call: Call, args: SearchText) -> Matches:
    """Search inside files, with ripgrep. The query is literal unless regex is set. Honours .gitignore and
    skips binary files."""
    passed = {
        "query",
        "path",
        "regex",
        "case_sensitive",
        "include_ignored",
        "context_lines",
        "max_preview_bytes",
        "cursor",
    }
    row_bytes = LINE_ROW_BYTES + args.context_lines * LINE_ROW_BYTES // 2
    await call.sandbox()
    include, exclude = patterns(args.glob, args.include_globs), args.exclude_globs or []
    most = args.limits(call.settings, call.settings.search_max_matches, row_bytes, args.max_file_bytes)
    narrowed = include or exclude or args.path != "." or args.max_depth or args.max_file_bytes
    page = None if narrowed or args.cursor or args.case_sensitive else page_rows(most)
    reply = await call.agent(
        "files.search.search_text",
        **await feed.for_search(call.session.workspace, args.query, regex=args.regex, page=page),
        **args.model_dump(include=passed),
        include=include,
        exclude=exclude,
        limits=most,
    )
    return _continued("search_text", args, Matches.model_validate(reply | {"query": args.query}))


def _count(shown: int, total: int | None, things: str) -> str:
    if total is None:
        return f"{shown} {things}, not all"
    return f"{shown} {things}" if shown == total else f"{shown} of {total} {things}"
