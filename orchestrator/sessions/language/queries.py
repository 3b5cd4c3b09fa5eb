"""Questions about code, as plain rows for the tools' results. Each takes a pool that has caught up."""

import re
from collections.abc import Sequence
from enum import Enum
from typing import Any, NamedTuple

from lsprotocol import types

from orchestrator.agent.errors import Refusal
from orchestrator.agent.peer import Json
from orchestrator.policy import languages
from orchestrator.sessions.language import places
from orchestrator.sessions.language.capabilities import Feature
from orchestrator.sessions.language.places import Where
from orchestrator.sessions.language.pool import Pool
from orchestrator.sessions.language.server import Server
from orchestrator.sessions.language.sources import Source

INTRODUCED = 100  # files that contain a searched name
NAME_CHARS = 300
DETAIL_CHARS = 200
DOCUMENTATION_CHARS = 1000
MAX_SIGNATURES = 4
HOVER_CHARS = 4000  # escaped at worst, this still fits a result


class Spot(NamedTuple):
    path: str
    start: types.Position
    more: Json  # further fields of its row
    symbol: types.Range | None = None  # in which the name that `more` has is written


class Rows(NamedTuple):
    rows: list[Json]
    total: int


async def rows(pool: Pool, spots: Sequence[Spot], page: slice) -> Rows:
    """Only the page's files are read."""
    sources = await pool.sources.several((each.path for each in spots[page]), libraries=True)
    found = []
    for path, start, more, symbol in spots[page]:
        if isinstance(source := sources[path], Source):
            at = places.name_within(source, more["name"], symbol) if symbol else start
            found.append(source.row(at) | more)
        else:  # such as a library that is built into the server
            place = {"line": start.line + 1, "column": start.character + 1}
            found.append({"path": path[:1000], "source": ""} | place | more)
    return Rows(found, len(spots))


async def locate(
    pool: Pool, server: Server, feature: Feature, at: Json, declaration: bool = True
) -> list[Spot]:
    """The locations that the server gives for a place: in order, with the workspace's own first."""
    context = {"context": {"includeDeclaration": declaration}} if feature is Feature.REFERENCES else {}
    answer, found = await server.ask(feature, at | context), {}
    for each in answer if isinstance(answer, list) else filter(None, [answer]):
        if "targetUri" in each:
            uri, span = each["targetUri"], each["targetSelectionRange"]
        else:
            uri, span = each["uri"], each["range"]
        path = pool.sources.path(uri)
        start = types.Position(span["start"]["line"], span["start"]["character"])
        found[path.startswith("/"), path, start.line, start.character] = Spot(path, start, {})
    return [found[key] for key in sorted(found)]


async def locations(pool: Pool, where: Where, page: slice, kind: str, declaration: bool = True) -> Rows:
    feature = Feature[kind]
    server, source, offset = await places.aim(pool, where, feature)
    if feature in (Feature.REFERENCES, Feature.IMPLEMENTATIONS):
        await places.introduce_mentions(pool, server, source, offset)
    return await rows(pool, await locate(pool, server, feature, source.at(offset), declaration), page)


def _kind(number: int | None, kinds: type[Enum] = types.SymbolKind) -> str:
    name = next((kind.name for kind in kinds if kind.value == number), "")
    return re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()


async def document_symbols(pool: Pool, path: str, page: slice, *, local: bool) -> Rows:
    source = await pool.sources.get(path)
    symbols = await places.outline(pool, source)
    routines = (types.SymbolKind.Function, types.SymbolKind.Method, types.SymbolKind.Constructor)
    bodies = {each.names for each in symbols if each.kind in routines}
    values = (types.SymbolKind.Variable, types.SymbolKind.Constant, types.SymbolKind.Property)
    symbols = [each for each in symbols if local or each.kind not in values or each.names[:-1] not in bodies]
    found = [
        source.row(each.start)
        | {"name": ".".join(each.names)[:NAME_CHARS], "kind": _kind(each.kind)}
        | {"end_line": source.row(each.end)["line"]}
        for each in symbols[page]
    ]
    return Rows(found, len(symbols))


def known_extensions(pool: Pool) -> set[str]:
    """Also those of some languages with no server, so that an answer can say what it leaves out."""
    lists = (*(entry.extensions for entry in pool.entries.values()), *languages.SUGGESTED.values())
    return {suffix for each in lists for suffix in each}


def served(pool: Pool, files: list[str]) -> list[str]:
    """Those that have a server. The rest get a warning or, if there are no others, a refusal."""
    for path in {languages.extension(path): path for path in files if not pool.handling(path)}.values():
        if not any(map(pool.handling, files)):
            raise languages.no_server(path)
        pool.warnings.append(f"{languages.extension(path)} files were left out. {languages.how_to_add(path)}")
    return [path for path in files if pool.handling(path)]


async def workspace_symbols(pool: Pool, query: str, page: slice) -> Rows:
    """Only the servers of languages whose files contain the text are started."""
    files = served(pool, (await pool.sources.find(".", known_extensions(pool), query)).files)
    examples = {languages.extension(path): path for path in files}.values()
    servers = dict.fromkeys([await pool.server(path, Feature.WORKSPACE_SYMBOLS) for path in examples])
    if not files:
        suffixes = " ".join(sorted(known_extensions(pool)))
        pool.warnings.append(f"No source file contains that text. Searched: {suffixes}")
    spots = []
    for server in servers:
        await places.introduce(
            pool, server, [p for p in files if server.name in pool.handling(p)][:INTRODUCED]
        )
        for each in await server.ask(Feature.WORKSPACE_SYMBOLS, types.WorkspaceSymbolParams(query)) or ():
            path, start = pool.sources.path(each.location.uri), types.Position(0, 0)
            more = {"name": each.name[:NAME_CHARS], "kind": _kind(each.kind)}
            more["container"] = (each.container_name or "")[:NAME_CHARS]
            if query.lower() in each.name.lower() and not path.startswith("/"):
                span = getattr(each.location, "range", types.Range(start, start))
                spots.append(Spot(path, span.start, more, span))
    spots.sort(key=lambda each: (each.more["name"] != query, len(each.more["name"]), each.path, each.start))
    return await rows(pool, spots, page)


def _prose(content: Any, limit: int) -> str:
    parts = content if isinstance(content, list | tuple) else [content or ""]
    text = "\n\n".join(part if isinstance(part, str) else part.value for part in parts).strip()
    return text if len(text) <= limit else f"{text[:limit]} [cut]"


async def hover(pool: Pool, where: Where) -> Json:
    server, source, offset = await places.aim(pool, where, Feature.HOVER)
    answer = await server.ask(Feature.HOVER, source.at(offset))
    return source.row(source.position(offset)) | {"contents": _prose(answer and answer.contents, HOVER_CHARS)}


async def _cursors(pool: Pool, where: Where, feature: Feature) -> tuple[Any, Source, list[int]]:
    """For what is asked while typing: the place given, or just after each use of the name."""
    source = await pool.sources.get(where.path)
    server = await pool.server(source.path, feature)
    server.open(source)
    if where.line and where.column:
        return server, source, [source.from_place(where.line, where.column)]
    return server, source, [at + len(places.word_at(source, at)[1]) for at in places.written(source, where)]


async def signatures(pool: Pool, where: Where) -> Json:
    server, source, cursors = await _cursors(pool, where, Feature.SIGNATURES)
    if not where.column and not (cursors := [at + 1 for at in cursors if source.text.startswith("(", at)]):
        raise Refusal(
            "SYMBOL_NOT_FOUND", f"`{where.symbol}` is not called there. Name a call, or use get_hover."
        )
    for offset in cursors:
        if (answer := await server.ask(Feature.SIGNATURES, source.at(offset))) and answer.signatures:
            break
    found = []
    for at, each in enumerate(answer.signatures if answer else ()):
        index = answer.active_parameter if each.active_parameter is None else each.active_parameter
        label = (
            each.parameters[index].label if index is not None and index < len(each.parameters or ()) else None
        )
        found.append(
            {
                "label": _prose(each.label, DOCUMENTATION_CHARS),
                "documentation": _prose(each.documentation, DOCUMENTATION_CHARS),
                "active": at == (answer.active_signature or 0),
                "active_parameter": label[:DETAIL_CHARS] if isinstance(label, str) else None,
            }
        )
    found.sort(key=lambda each: not each["active"])
    return source.row(source.position(offset)) | {"signatures": found[:MAX_SIGNATURES], "total": len(found)}


async def completions(pool: Pool, where: Where, page: slice) -> Rows:
    server, source, (offset, *_) = await _cursors(pool, where, Feature.COMPLETIONS)
    answer = await server.ask(Feature.COMPLETIONS, source.at(offset))
    # Servers leave it to the editor to match what has been typed.
    typed = source.text[places.word_at(source, offset)[0] : offset].lower()
    items = getattr(answer, "items", answer) or ()
    items = [each for each in items if (each.filter_text or each.label).lower().lstrip(".").startswith(typed)]
    items.sort(key=lambda each: (each.sort_text or each.label, each.label))
    found = [
        {
            "label": each.label[:NAME_CHARS],
            "kind": _kind(each.kind, types.CompletionItemKind),
            "detail": (each.detail or "")[:DETAIL_CHARS],
        }
        for each in items[page]
    ]
    return Rows(found, len(items))
