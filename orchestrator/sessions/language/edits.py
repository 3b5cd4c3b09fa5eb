"""Asks language servers for edits, and turns them into steps for the edit engine. Nothing here changes a file."""

import asyncio
import contextlib
import keyword
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from lsprotocol import types

from orchestrator.agent.errors import Refusal
from orchestrator.agent.peer import Json
from orchestrator.policy import languages
from orchestrator.sessions.language import diagnostics, places, queries
from orchestrator.sessions.language.capabilities import Feature
from orchestrator.sessions.language.places import LISTED, Where
from orchestrator.sessions.language.pool import Pool, unsupported
from orchestrator.sessions.language.server import Server
from orchestrator.sessions.language.sources import Source

DIAGNOSTIC_SECONDS = 15  # fixes are offered for diagnostics, so those are waited for
TITLE_CHARS = 300

_ORGANIZE = types.CodeActionKind.SourceOrganizeImports


class Span(Where, Protocol):
    end_line: int | None


class Action(NamedTuple):
    server: Server
    action: types.CodeAction

    @property
    def title(self) -> str:
        return self.action.title[:TITLE_CHARS]

    @property
    def kind(self) -> str:
        return str(getattr(self.action.kind, "value", self.action.kind) or "")[:100]


async def planned(pool: Pool, edits: Sequence[types.WorkspaceEdit]) -> Json:
    """The arguments of `language.calls.apply`."""
    steps = [step for edit in edits for step in _steps(pool, edit)]
    made = {step.get("destination", step["path"]) for step in steps if step["action"] in ("create", "move")}
    sources = await pool.sources.several(step["path"] for step in steps if step["path"] not in made)
    # Files that the server read by itself get their revision only now, so it must still be the one it saw.
    if not await pool.unchanged():
        raise Refusal("REVISION_MISMATCH", "Nothing was changed: source files changed meanwhile. Call again.")
    revisions = {each.path: each.revision for each in sources.values() if isinstance(each, Source)}
    return {"steps": steps, "revisions": revisions}


def _steps(pool: Pool, edit: types.WorkspaceEdit) -> Iterator[Json]:
    def path(uri: str) -> str:
        found = pool.sources.path(uri)
        if found.startswith("/") or not uri.startswith("file:"):
            raise Refusal(
                "PATH_OUTSIDE_WORKSPACE",
                f"Nothing was changed: the edit reaches {found[:500]}, outside the workspace.",
            )
        return found

    def edited(uri: str, edits: Sequence[Any]) -> Json:
        if not all(hasattr(each, "new_text") for each in edits):
            raise Refusal("BAD_REPLY", "Nothing was changed: the language server sent a snippet, not text.")
        spelled = [
            {"start": _pair(each.range.start), "end": _pair(each.range.end), "text": each.new_text}
            for each in edits
        ]
        return {"action": "edit", "path": path(uri), "edits": spelled}

    if not edit.document_changes:
        yield from (edited(uri, edits) for uri, edits in (edit.changes or {}).items() if edits)
    for change in edit.document_changes or ():
        if isinstance(change, types.TextDocumentEdit):
            yield edited(change.text_document.uri, change.edits)
        elif isinstance(change, types.DeleteFile):
            optional = bool(change.options and change.options.ignore_if_not_exists)
            yield {"action": "delete", "path": path(change.uri), "optional": optional}
        else:  # `overwrite` is not honoured: no edit replaces a whole file unseen
            step: Json = {"optional": bool(change.options and change.options.ignore_if_exists)}
            if isinstance(change, types.CreateFile):
                yield step | {"action": "create", "path": path(change.uri)}
            else:
                yield step | {
                    "action": "move",
                    "path": path(change.old_uri),
                    "destination": path(change.new_uri),
                }


def _pair(position: types.Position) -> tuple[int, int]:
    return position.line, position.character


async def rename(pool: Pool, where: Where, new_name: str) -> Json:
    server, source, offset = await places.aim(pool, where, Feature.RENAMING)
    _check_name(source.path, new_name)
    source, offset = await _declaration(pool, server, source, offset)
    mentions = await places.introduce_mentions(pool, server, source, offset)
    edit = await server.ask(
        Feature.RENAMING, types.RenameParams(source.document, source.position(offset), new_name)
    )
    if server.overdue:
        raise Refusal(
            "NOT_READY", f"Nothing was changed: {server.name} is still reading the project. Call again."
        )
    plan = await planned(pool, [edit] if edit else [])
    old_name = places.word_at(source, offset)[1]
    if not plan["steps"] and old_name != new_name:
        raise Refusal(
            "CANNOT_RENAME",
            f"{server.name} can't rename what is at {source.path}:{source.to_place(offset)[0]}: "
            f"{source.shown(offset)!r}. Name a symbol that this project declares.",
        )
    edits = Counter(step["path"] for step in plan["steps"] for _ in step.get("edits", ()))
    if languages.extension(source.path) in languages.PYTHON and old_name != new_name:
        await _check_whole(pool, server, source, offset, set(edits))
    texts = await pool.sources.several(path for path in mentions if path in edits)
    left = [
        path
        for path in mentions
        if not isinstance(text := texts.get(path), Source)
        or len(list(places.occurrences(text, old_name))) > edits[path]
    ]
    if left and old_name != new_name:
        more = f" and {len(left) - LISTED} more files" * (len(left) > LISTED)
        pool.warnings.append(
            f"`{old_name}` is still written in {', '.join(left[:LISTED])}{more}, where the server saw no reference "
            "(a comment, a string, another symbol or untyped code). Check with search_text."
        )
    return plan


async def _check_whole(pool: Pool, server: Server, source: Source, offset: int, edited: set[str]) -> None:
    """Pyright finds references in any open file, but renames only in those that it counts as the project's."""
    if Feature.REFERENCES not in server.features:
        return
    spots = await queries.locate(pool, server, Feature.REFERENCES, source.at(offset))
    spots = [each for each in spots if each.path not in edited]
    others, name = await pool.sources.several(each.path for each in spots), places.word_at(source, offset)[1]
    for path, start, *_ in spots:
        if (
            isinstance(other := others[path], Source)
            and places.word_at(other, other.offset(start))[1] == name
        ):
            raise Refusal(
                "CANNOT_RENAME",
                f"Nothing was changed: {path} uses `{name}`, but {server.name} would not rename it there. Check "
                "`include` and `exclude` in its configuration, or edit the places that find_references gives.",
            )


def _check_name(path: str, name: str) -> None:
    """Servers write whatever they are given."""
    suffix = languages.extension(path)
    if suffix in languages.PYTHON:
        valid = name.isidentifier() and not keyword.iskeyword(name)
    else:
        valid = bool(re.fullmatch(r"#?(?!\d)[\w$]+" if suffix in languages.SCRIPTS else r"\S+", name))
    if not valid:
        raise Refusal(
            "INVALID_ARGUMENT", f"{name!r} can't be a name in a {suffix} file. Choose another `new_name`."
        )


async def _declaration(pool: Pool, server: Server, source: Source, offset: int) -> tuple[Source, int]:
    """At an import, some servers would only add an alias."""
    if Feature.DEFINITIONS in server.features:
        spots = await queries.locate(pool, server, Feature.DEFINITIONS, source.at(offset))
        for path, start, *_ in spots if len({each.path for each in spots}) == 1 else ():
            home = (await pool.sources.several([path]))[path]
            if isinstance(home, Source) and path != source.path and server.name in pool.handling(path):
                at = home.offset(start)
                own = not path.startswith("/") and "node_modules" not in path.split("/")
                if own and places.word_at(home, at)[1] == places.word_at(source, offset)[1]:
                    server.open(home)
                    return home, at
    return source, offset


async def formatting(pool: Pool, path: str, indent: int | None) -> Json:
    source = await pool.sources.get(path)
    server = await pool.server(source.path, Feature.FORMATTING)
    server.open(source)
    # Unless told, keep the file's own indentation. A formatter's configuration in the project beats both.
    first = re.search(r"^(\t| {2,8})(?![ *\n])", source.text, re.MULTILINE)
    tabs = not indent and bool(first and first[1] == "\t")
    options = types.FormattingOptions(indent or (len(first[1]) if first and not tabs else 4), not tabs)
    edits = await server.ask(Feature.FORMATTING, types.DocumentFormattingParams(source.document, options))
    if not edits:  # which is also how a formatter answers a file that it can't parse
        errors = [each for each in await _diagnostics(pool, server, source) if "syntax" in str(each.code)]
        for error in errors[:1]:
            line = source.row(error.range.start)["line"]
            raise Refusal(
                "SYNTAX_ERROR", f"{source.path}:{line}: {error.message[:500]}. Fix that, then format."
            )
    return await planned(pool, [types.WorkspaceEdit({source.document.uri: edits or []})])


async def _diagnostics(pool: Pool, server: Server, source: Source) -> list[types.Diagnostic]:
    with contextlib.suppress(TimeoutError):
        return await asyncio.wait_for(diagnostics.current(server, source), DIAGNOSTIC_SECONDS)
    pool.warnings.append(f"The diagnostics of {server.name} are pending, so fixes may be missing.")
    return []


async def _offered(
    server: Server, source: Source, start: int, end: int, context: types.CodeActionContext
) -> list[Action]:
    server.open(source)
    span = types.Range(source.position(start), source.position(end))
    answer = await server.ask(Feature.CODE_ACTIONS, types.CodeActionParams(source.document, span, context))
    actions = (
        types.CodeAction(each.title, command=each) if isinstance(each, types.Command) else each
        for each in answer or ()
    )
    return [Action(server, each) for each in actions if not each.disabled]


async def actions(pool: Pool, where: Span) -> list[Action]:
    source = await pool.sources.get(where.path)
    servers = [server async for server in pool.each(source.path, Feature.CODE_ACTIONS)]
    start, end = source.line_span(where.line) if where.line else (0, len(source.text))
    if where.symbol or where.column:
        servers[0].open(source)
        start, word = places.word_at(source, await places.resolve(pool, servers[0], source, where))
        end = start + len(word)
    end = source.line_span(where.end_line)[1] if where.end_line else end
    found = []
    for server in servers:
        known = await _diagnostics(pool, server, source)
        here = [
            each
            for each in known
            if source.offset(each.range.start) <= end and source.offset(each.range.end) >= start
        ]
        found += await _offered(server, source, start, max(start, end), types.CodeActionContext(here))
        # Some servers look only at where a range starts, and a line starts with its indentation.
        for each in here[:LISTED]:
            first, last = source.offset(each.range.start), source.offset(each.range.end)
            found += await _offered(server, source, first, last, types.CodeActionContext([each]))
    return list({each.title: each for each in reversed(found)}.values())[::-1]


async def action_rows(pool: Pool, where: Span) -> list[Json]:
    found = await actions(pool, where)
    return [{"title": each.title, "kind": each.kind, "server": each.server.name} for each in found]


async def chosen_action(pool: Pool, where: Span, title: str) -> Json:
    found = await actions(pool, where)
    for each in found:
        if each.title == title.strip():
            return await _carried_out(pool, each)
    titles = "; ".join(each.title for each in found[:LISTED]) or "none"
    raise Refusal("ACTION_NOT_FOUND", f"No action there has that title now. See get_code_actions: {titles}.")


async def organized_imports(pool: Pool, path: str) -> Json:
    source = await pool.sources.get(path)
    context = types.CodeActionContext([], only=[_ORGANIZE])
    able = False
    async for server in pool.each(source.path, Feature.CODE_ACTIONS):
        able |= any(kind.startswith(_ORGANIZE.value) or kind == "source" for kind in server.action_kinds)
        for each in await _offered(server, source, 0, len(source.text), context):
            if each.kind.startswith(_ORGANIZE.value):
                return await _carried_out(pool, each)
    if not able:
        raise unsupported(source.path, pool.handling(source.path), "organizing imports")
    return await planned(pool, [])


async def _carried_out(pool: Pool, chosen: Action) -> Json:
    server, action = chosen
    if not action.edit and server.resolves_actions and (action.data is not None or not action.command):
        action = await server.request(types.CODE_ACTION_RESOLVE, action) or action
    edits = [action.edit] if action.edit else []
    # A command that follows an edit would work from a file that is not written yet.
    if action.command and not edits:
        server.offered_edits = edits
        try:
            params = types.ExecuteCommandParams(action.command.command, action.command.arguments)
            await server.request(types.WORKSPACE_EXECUTE_COMMAND, params)
        finally:
            server.offered_edits = None
    return await planned(pool, edits)
