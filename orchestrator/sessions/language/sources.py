"""The text of a sandbox's files as language servers get it, kept until the keeper says that a file changed."""

import posixpath
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from lsprotocol import types
from pydantic import BaseModel, Field

from orchestrator.agent.errors import Refusal
from orchestrator.agent.files.names import shown, unshown
from orchestrator.agent.language.text import Text
from orchestrator.agent.peer import Json
from orchestrator.sessions.sandbox import Sandbox

KEPT_CHARS = 16 << 20  # between calls; Django's sources have a third of this
MAX_CHARS = 128 << 20  # during one call


class Source(Text):
    def __init__(self, path: str, uri: str, text: str, revision: str) -> None:
        super().__init__(text)
        self.path, self.revision = path, revision
        self.document = types.TextDocumentIdentifier(uri)

    def position(self, offset: int) -> types.Position:
        return types.Position(*self.to_lsp(offset))

    def at(self, offset: int) -> Json:
        """The parameters of a request about one place. Building them with lsprotocol takes longer than sending them."""
        line, character = self.to_lsp(offset)
        return {
            "textDocument": {"uri": self.document.uri},
            "position": {"line": line, "character": character},
        }

    def offset(self, position: types.Position) -> int:
        return self.from_lsp(position.line, position.character)

    def row(self, position: types.Position) -> Json:
        """A place, as results show it."""
        line, column = self.to_place(offset := self.offset(position))
        return {"path": self.path, "line": line, "column": column, "source": self.shown(offset)}


class _Loaded(BaseModel):
    path: str = ""
    text: str | None = None
    revision: str = ""
    code: str = Field("BAD_REPLY", max_length=64)
    message: str = Field("", max_length=8000)


class _Batch(BaseModel):
    sources: list[_Loaded] = Field(min_length=1)


class Found(BaseModel):
    files: list[str]
    folder: bool


class Sources:
    def __init__(self, sandbox: Sandbox) -> None:
        self.root = sandbox.workspace
        self._sandbox = sandbox
        self._kept: dict[str, Source] = {}  # by the spelling that was asked for
        self._paths: dict[str, str] = {}  # by URI, for those that are kept
        self._chars = 0

    def uri(self, path: str) -> str:
        absolute = posixpath.normpath(posixpath.join(self.root, unshown(path)))
        return f"file://{quote(absolute, errors='surrogateescape')}"

    def path(self, uri: str) -> str:
        """Relative in the workspace, and absolute outside it. What is no file keeps its URI."""
        if known := self._paths.get(uri):
            return known
        if not uri.startswith("file:"):
            return uri
        path = posixpath.normpath("/" + unquote(urlsplit(uri).path, errors="surrogateescape").lstrip("/"))
        return shown(path.removeprefix(f"{self.root}/"))

    def forget(self, changed: Iterable[str] | None) -> None:
        """None stands for everything. Any other spelling of a path goes too, since a link may have changed."""
        gone = set(self._kept if changed is None else changed)
        self._kept = {
            path: each for path, each in self._kept.items() if path == each.path and path not in gone
        }
        self._paths = {each.document.uri: path for path, each in self._kept.items()}
        self._chars = sum(len(each.text) for each in self._kept.values())

    def trim(self) -> None:
        if self._chars > KEPT_CHARS:
            self.forget(None)

    async def get(self, path: str) -> Source:
        """A file in the workspace, named by the caller."""
        source = self._kept.get(path) or (await self.several([path]))[path]
        if isinstance(source, Refusal):
            raise source
        if source.path.startswith("/"):  # kept from a result
            raise Refusal(
                "PATH_OUTSIDE_WORKSPACE", f"{path} is outside the workspace. Name a file inside it."
            )
        return source

    async def several(self, paths: Iterable[str], *, libraries: bool = False) -> dict[str, Source | Refusal]:
        found: dict[str, Any] = {path: self._kept.get(path) for path in paths}
        while wanted := [path for path, source in found.items() if source is None]:
            if self._chars > MAX_CHARS:
                raise Refusal(
                    "TOO_LARGE", f"This would take over {MAX_CHARS >> 20} MB of source. Ask for less."
                )
            reply = await self._sandbox.call("language.calls.load", wanted=wanted, libraries=libraries)
            for path, each in zip(wanted, _Batch.model_validate(reply).sources, strict=False):
                if each.text is None:
                    found[path] = Refusal(each.code, each.message)
                else:
                    uri = self.uri(each.path)
                    found[path] = self._kept[path] = Source(each.path, uri, each.text, each.revision)
                    self._paths[uri] = each.path
                    self._chars += len(each.text)
        return found

    async def find(
        self, path: str, extensions: Iterable[str], containing: str = "", word: bool = False
    ) -> Found:
        reply = await self._sandbox.call(
            "language.calls.find", path=path, extensions=list(extensions), containing=containing, word=word
        )
        return Found.model_validate(reply)
