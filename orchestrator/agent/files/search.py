"""The text search, in two passes.

The first only counts the matches in each file, which gives a stable
order for little output. The second takes matches from just the files on the page. It reads them
through descriptors that `paths` opened, so no text comes from behind a link that was swapped in.
"""

import base64
import json
import os
import re
from bisect import bisect_left
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from itertools import islice
from typing import NamedTuple

from orchestrator.agent import budget
from orchestrator.agent.box import Box
from orchestrator.agent.errors import Refusal
from orchestrator.agent.files import names, paths, ripgrep
from orchestrator.agent.files.document import BINARY_SAMPLE_BYTES, is_binary
from orchestrator.agent.files.scope import Scope, cursor_at, position, tree_order
from orchestrator.agent.peer import Json

MAX_OPEN_FILES = 200  # for one second pass; well under the usual limit of 1,024 descriptors
GRACE_SECONDS = 3.0  # for the second pass, when the first has used up the deadline
TYPICAL_ROW_BYTES = 100  # the least that most matches take, to guess how many files fill a page

_COUNT = re.compile(r"\0(\d+)\r?\n")
_END: Json = {"type": "end"}  # the real one is the longest message, and only holds statistics
_from_json = json.JSONDecoder().decode


class _Line(NamedTuple):
    number: int
    text: bytes
    starts: list[int]  # of its matches, in bytes


def search_text(
    box: Box,
    *,
    query: str,
    path: str,
    regex: bool,
    case_sensitive: bool,
    include: list[str],
    exclude: list[str],
    include_ignored: bool,
    context_lines: int,
    max_preview_bytes: int,
    cursor: str | None,
    limits: Json,
    ruled_out: str = "",
    dense: bool = False,
) -> Json:
    scope = Scope(box, paths.readable(box, path), limits, include, exclude)
    scope.ruled_out = ruled_out.split()
    pattern = ripgrep.pattern_options(query, regex=regex, case_sensitive=case_sensitive)
    enough = page_rows(limits)
    counts, whole = count_matches(scope, pattern, include_ignored, None if cursor else enough, dense=dense)
    ordered = sorted(counts, key=tree_order)
    after, skip = position(cursor)
    ahead = ordered[bisect_left(ordered, tree_order(after), key=tree_order) :]
    last: tuple[str, int] | None = None  # the row last looked at; None once there are no more

    def rows() -> Generator[Json]:
        nonlocal last
        for batch in _batches(ahead, counts, enough + skip):
            for file, lines in _read(scope, [*pattern, f"--context={context_lines}"], batch):
                first = skip if file == after else 0
                name = names.shown(file)
                for index, row in enumerate(_rows(lines, first, context_lines, max_preview_bytes), first):
                    last = file, index
                    yield {"path": name, **row}
        last = None if whole else (ordered[-1], counts[ordered[-1]])

    with closing(rows()) as found:
        page = scope.page(found)
    total = sum(counts.values())
    return scope.reply(
        last and cursor_at(*last),
        matches=page,
        total_matches=total,
        total_matches_exact=whole and not scope.incomplete,
    )


def page_rows(limits: Json) -> int:
    return int(min(limits["rows"], limits["output_bytes"] // TYPICAL_ROW_BYTES + 1))


def count_matches(
    scope: Scope, pattern: list[str], include_ignored: bool, enough: int | None = None, *, dense: bool = False
) -> tuple[dict[str, int], bool]:
    """The matches in each text file that has any, as `Scope.gather` returns them."""
    if scope.place.kind != "directory":
        return _count_in_file(scope, pattern), True
    fixed = [*pattern, "--count-matches", "--with-filename", "--null"]
    largest = scope.box.landmarks.get("largest_bytes") if scope.place.root == scope.box.workspace else None
    if largest is None or largest > scope.limits["file_bytes"]:  # the limit costs a stat of every file
        fixed += [f"--max-filesize={scope.limits['file_bytes']}", "--debug"]

    def find(options: list[str]) -> Generator[dict[str, int]]:
        pending = ""
        with closing(
            scope.walk([*fixed, *options], hidden=True, ignored=include_ignored, end=b"\n")
        ) as blocks:
            for block in blocks:
                # A name may hold a newline, so a block can end inside one.
                *fields, pending = _COUNT.split(pending + os.fsdecode(block))
                counts = {
                    scope.prefix + name[2:]: int(count)
                    for name, count in zip(fields[::2], fields[1::2], strict=True)
                }
                yield {path: counts[path] for path in scope.select(list(counts))}

    return scope.gather(find, enough, dense=dense)


def _place_of(scope: Scope, path: str) -> paths.Place:
    return scope.place if path == scope.place.path else scope.place.below(path.removeprefix(scope.prefix))


def _count_in_file(scope: Scope, pattern: list[str]) -> dict[str, int]:
    with scope.place.open() as file:
        if os.fstat(file.fileno()).st_size > scope.limits["file_bytes"]:
            raise Refusal(
                "TOO_LARGE",
                f"{scope.place.shown} is over the search limit of {scope.limits['file_bytes']} bytes. "
                "Use rg in exec_command.",
            )
        if is_binary(file.read(BINARY_SAMPLE_BYTES)):
            scope.warnings.append(f"{scope.place.shown} is binary, and was not searched.")
            return {}
        run = ripgrep.Run(scope.box, [*pattern, "--count-matches"], scope.deadline, files=[file.fileno()])
        output = run.output()
    scope.note_cut(run)
    return {scope.place.path: int(output)} if output else {}


def _batches(files: list[str], counts: dict[str, int], enough: int) -> Iterator[list[str]]:
    """Groups of files with more matches than a page can take, so that one group is usually enough."""
    batch: list[str] = []
    matches = 0
    for file in files:
        batch.append(file)
        matches += counts[file]
        if matches > enough or len(batch) == MAX_OPEN_FILES:
            yield batch
            batch, matches = [], 0
    if batch:
        yield batch


def _read(scope: Scope, options: list[str], batch: list[str]) -> Iterator[tuple[str, Iterator[_Line]]]:
    """Each file with its matching lines and their context, in order."""
    with ExitStack() as stack:
        opened = {}
        for path in batch:
            with suppress(Refusal):  # gone, or no longer a file
                opened[stack.enter_context(_place_of(scope, path).open()).fileno()] = path
        if not opened:
            return
        command = [*options, "--json", "--text", "--threads=1"]
        run = ripgrep.Run(scope.box, command, scope.deadline + GRACE_SECONDS, files=list(opened))
        lines = stack.enter_context(closing(run.lines()))
        messages = (
            _END if line.startswith(b'{"type":"end"') else _from_json(line.decode()) for line in lines
        )
        path = batch[0]
        for message in messages:
            if message["type"] == "begin":
                path = opened[int(message["data"]["path"]["text"].rpartition("/")[2])]
                yield path, _lines(messages)
    if run.overflowed:
        scope.incomplete = True
        scope.warnings.append(f"{names.shown(path)} has a line too long to show. The rest of it is left out.")
        yield from _read(scope, options, batch[batch.index(path) + 1 :])
    scope.note_cut(run)


def _lines(messages: Iterable[Json]) -> Iterator[_Line]:
    for message in messages:
        if message["type"] == "end":
            return
        data = message["data"]
        text = data["lines"]
        block = text["text"].encode() if "text" in text else base64.b64decode(text["bytes"])
        starts = deque(match["start"] for match in data["submatches"])
        offset = 0
        # A match that spans lines arrives as one block, and counts on the line where it starts.
        for number, line in enumerate(block.removesuffix(b"\n").split(b"\n"), data["line_number"]):
            own = []
            while starts and starts[0] <= offset + len(line):
                own.append(starts.popleft() - offset)
            yield _Line(number, line.removesuffix(b"\r"), own)
            offset += len(line) + 1


def _rows(lines: Iterator[_Line], skip: int, context: int, width: int) -> Iterator[Json]:
    before: deque[_Line] = deque(maxlen=context)
    ahead = deque(islice(lines, context + 1))
    while ahead:
        line = ahead.popleft()
        starts, skip = line.starts[skip:], max(0, skip - len(line.starts))
        around = {}
        if context and starts:
            around["before"] = [
                _preview(near.text, 0, width) for near in before if near.number >= line.number - context
            ]
            around["after"] = [
                _preview(near.text, 0, width) for near in ahead if near.number <= line.number + context
            ]
        column, counted = 1, 0
        for start in starts:
            column += len(budget.decode(line.text[counted:start]))
            counted = start
            yield {
                "line": line.number,
                "column": column,
                "preview": _preview(line.text, start, width),
                **around,
            }
        before.append(line)
        ahead.extend(islice(lines, 1))


def _preview(line: bytes, start: int, width: int) -> str:
    """The line, or the part of it around `start`, with an ellipsis where it is cut."""
    if len(line) <= width:
        return budget.decode(line)
    width -= 2 * len("…".encode())
    first = budget.boundary(line, max(0, min(start - width // 4, len(line) - width)), 1)
    last = budget.boundary(line, first + width, -1)
    return "…" * (first > 0) + budget.decode(line[first:last]) + "…" * (last < len(line))
