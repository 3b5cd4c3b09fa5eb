"""From a caller's description of a place, such as a symbol's name, to an offset in a file."""

import asyncio
import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Protocol
from weakref import WeakKeyDictionary

from lsprotocol import types

from orchestrator.agent.errors import Refusal
from orchestrator.policy.values import nearest
from orchestrator.sessions.language.capabilities import Feature
from orchestrator.sessions.language.pool import Pool
from orchestrator.sessions.language.server import MAX_OPEN, Server
from orchestrator.sessions.language.sources import Source

MAX_TRIED = 50  # occurrences of a name, of which the first few may be in comments
LISTED = 10  # in a refusal
READING_SECONDS = 10
MAX_WORD_CHARS = 500

_WORD = re.compile(r"[\w$]+")


class Where(Protocol):
    path: str
    symbol: str | None
    line: int | None
    column: int | None


@dataclass(frozen=True)
class Symbol:
    names: tuple[str, ...]  # those of its containers, then its own
    kind: types.SymbolKind
    start: types.Position  # of its name
    end: types.Position  # of its body


_outlines: WeakKeyDictionary[Source, list[Symbol]] = WeakKeyDictionary()


async def outline(pool: Pool, source: Source) -> list[Symbol]:
    if source not in _outlines:
        server = await pool.server(source.path, Feature.SYMBOLS)
        server.open(source)
        answer = await server.ask(Feature.SYMBOLS, types.DocumentSymbolParams(source.document))
        symbols = [symbol for each in answer or () for symbol in _flattened(source, each, ())]
        _outlines[source] = sorted(symbols, key=lambda symbol: symbol.start)
    return _outlines[source]


def _flattened(
    source: Source, symbol: types.DocumentSymbol | types.SymbolInformation, above: tuple[str, ...]
) -> Iterator[Symbol]:
    if isinstance(symbol, types.SymbolInformation):
        names, span = (*filter(None, [symbol.container_name]), symbol.name), symbol.location.range
        yield Symbol(names, symbol.kind, name_within(source, symbol.name, span), span.end)
        return
    yield Symbol((*above, symbol.name), symbol.kind, symbol.selection_range.start, symbol.range.end)
    for child in symbol.children or ():
        yield from _flattened(source, child, (*above, symbol.name))


def name_within(source: Source, name: str, span: types.Range) -> types.Position:
    found = next(occurrences(source, name, source.offset(span.start), source.offset(span.end)), None)
    return span.start if found is None else source.position(found)


def occurrences(source: Source, name: str, start: int = 0, end: int | None = None) -> Iterator[int]:
    pattern = re.compile(rf"(?<![\w$]){re.escape(name)}(?![\w$])")
    return (
        each.start()
        for each in pattern.finditer(source.text, start, len(source.text) if end is None else end)
    )


def word_at(source: Source, offset: int) -> tuple[int, str]:
    """The word that touches `offset`, and where it starts."""
    words = _WORD.finditer(source.text, max(offset - MAX_WORD_CHARS, 0), offset + MAX_WORD_CHARS)
    return next(
        ((each.start(), each[0]) for each in words if each.start() <= offset <= each.end()), (offset, "")
    )


def split(symbol: str) -> tuple[str, ...]:
    return tuple(re.split(r"\.|::", symbol.strip().removesuffix("()")))


def written(source: Source, where: Where) -> list[int]:
    """Where the symbol's name is written: in the line, if one is given. Never nowhere."""
    assert where.symbol
    start, end = source.line_span(where.line) if where.line else (0, len(source.text))
    name = split(where.symbol)[-1] or where.symbol
    # `b.name` is not the `name` in `a.name`.
    exact = [at + len(where.symbol) - len(name) for at in occurrences(source, where.symbol, start, end)]
    found = exact if exact and where.symbol.endswith(name) else list(occurrences(source, name, start, end))
    if not found:
        near = nearest(name, set(islice(_WORD.findall(source.text, start, end), 20_000)))
        place = f"line {where.line} of {source.path}" if where.line else source.path
        hint = f" The nearest name there is `{near[:200]}`." if near else ""
        raise Refusal("SYMBOL_NOT_FOUND", f"`{name}` is not in {place}.{hint} Try search_workspace_symbols.")
    return found[:MAX_TRIED]


async def resolve(pool: Pool, server: Server, source: Source, where: Where) -> int:
    """A name means the file's own declaration of it or, if there is none, its first use as code."""
    if where.line and where.column:
        return source.from_place(where.line, where.column)
    found = written(source, where)
    if where.symbol and not where.line and Feature.SYMBOLS in server.features:
        names = split(where.symbol)
        declared = [each for each in await outline(pool, source) if each.names[-len(names) :] == names]
        if symbol := _only(source, [each for each in declared if each.names == names] or declared):
            return source.offset(symbol.start)
        if len(names) > 1 and next(occurrences(source, ".".join(names[-2:])), None) is None:
            raise Refusal(
                "SYMBOL_NOT_FOUND",
                f"{source.path} has no `{where.symbol}`. See get_document_symbols, or give `line`.",
            )
    for offset in found if len(found) > 1 and Feature.HOVER in server.features else ():
        if await server.ask(Feature.HOVER, source.at(offset)):
            return offset
    return found[0]


def _only(source: Source, symbols: list[Symbol]) -> Symbol | None:
    """Overloads share their whole name, and count as one."""
    distinct = {symbol.names: symbol for symbol in reversed(symbols)}
    if len(distinct) > 1:
        choices = (
            f"{'.'.join(each.names)[:200]} (line {source.row(each.start)['line']})"
            for each in symbols[:LISTED]
        )
        raise Refusal(
            "AMBIGUOUS_SYMBOL",
            f"That name has several meanings here. Give one, or its `line`: {', '.join(choices)}.",
        )
    return symbols[0] if symbols else None


async def aim(pool: Pool, where: Where, feature: Feature) -> tuple[Server, Source, int]:
    source = await pool.sources.get(where.path)
    server = await pool.server(source.path, feature)
    server.open(source)
    return server, source, await resolve(pool, server, source, where)


async def introduce(pool: Pool, server: Server, paths: list[str]) -> None:
    """Servers find a project's files in the background, and never look at some. An open file is never missed."""
    await server.scanned()
    known = set(server.opened)
    for source in (await pool.sources.several(paths[: MAX_OPEN - 1])).values():
        if isinstance(source, Source):
            server.open(source)
    # One that pushes diagnostics reads each file in the background too, and shows by them that it has.
    new = server.opened.keys() - known
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(READING_SECONDS):
            await server.until(
                lambda: Feature.DIAGNOSTICS in server.features or new <= server.published.keys()
            )


async def introduce_mentions(pool: Pool, server: Server, source: Source, offset: int) -> list[str]:
    """Open the files that have the word at `offset`, and return their paths."""
    if not (word := word_at(source, offset)[1]):
        return []
    paths = (await pool.sources.find(".", server.entry.extensions, word, word=True)).files
    await introduce(pool, server, paths)
    server.open(source)
    return paths
