"""What the language tools share: their arguments, the way to a session's servers, and paging."""

import asyncio
import importlib
from types import ModuleType
from typing import Any, Self

from pydantic import Field, model_validator

from orchestrator.agent.peer import Json
from orchestrator.tools.call import Call
from orchestrator.tools.declare import Args, Model
from orchestrator.tools.file_results import Path, next_call
from orchestrator.tools.pages import fitting

ROWS_BYTES = 22_000  # of a result; the rest is for warnings
MAX_WARNINGS = 5
WARNING_CHARS = 800
NO_ANSWER_YET = "Nothing was changed: the language server has not answered yet. It goes on, so call again."

_loaded: dict[str, ModuleType] = {}


class Paging(Args):
    offset: int = Field(0, ge=0)
    max_results: int = Field(100, ge=1, le=1000)

    @property
    def page(self) -> slice:
        return slice(self.offset, self.offset + self.max_results)


class InFile(Args):
    path: Path
    symbol: str | None = Field(
        None,
        min_length=1,
        max_length=500,
        description="A name in that file, such as `parse` or `Parser.parse`.",
    )
    line: int | None = Field(None, ge=1, description="With `symbol` or `column`.")
    column: int | None = Field(None, ge=1, description="In characters, from 1.")

    @model_validator(mode="after")
    def _column_has_a_line(self) -> Self:
        if self.column and not self.line:
            raise ValueError("`column` needs `line`")
        return self


class Place(InFile):
    @model_validator(mode="after")
    def _is_a_place(self) -> Self:
        if not (self.symbol or self.column):
            raise ValueError("give `symbol`, or `line` and `column`")
        return self


async def _module(name: str) -> ModuleType:
    """pygls takes half a second and 20 MB to load, so only a server that uses it does, and off the loop."""
    if name not in _loaded:
        _loaded[name] = await asyncio.to_thread(
            importlib.import_module, f"orchestrator.sessions.language.{name}"
        )
    return _loaded[name]


async def ask(call: Call, operation: str, /, *arguments: object, **named: object) -> tuple[Any, list[str]]:
    """The outcome and the warnings of `sessions.language`'s "module.function", which gets the pool first."""
    module, _, function = operation.partition(".")
    # An edit is worked out on a reading visit: a writing one would hold up every other edit of the workspace.
    sandbox = await (call.session.visit(writes=False) if call.writes else call).sandbox()
    work = getattr(await _module(module), function)
    call.status = "Waiting for the language server"
    pool = (await _module("pool")).of(call.session, sandbox)
    call.may_repeat(NO_ANSWER_YET)
    outcome, warnings = await pool.use(lambda pool: work(pool, *arguments, **named))
    call.may_repeat(None)
    return outcome, [warning[:WARNING_CHARS] for warning in warnings[:MAX_WARNINGS]]


def paged(tool: str, args: Paging, field: str, kind: type[Model], answer: tuple[Any, list[str]]) -> Json:
    """The fields of a `Listed` result."""
    (rows, total), warnings = answer
    page = fitting(map(kind.model_validate, rows), ROWS_BYTES) if len(rows) > 1 else rows
    end = args.offset + len(page)
    more = next_call(tool, args, offset=end) if end < total else None
    return {field: page, "total": total, "truncated": bool(more), "next_action": more, "warnings": warnings}
