"""How a tool is declared, once: the MCP list, annotations, policy and docs all derive from this."""

import inspect
import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Any, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from orchestrator.agent.errors import Refusal
from orchestrator.agent.peer import Json
from orchestrator.tools.call import Call

DEFAULT_TOOLSETS = ("commands", "files", "search", "git", "sessions")
DEFAULT, READ_ONLY = "default", "read-only"  # names for groups of tools, besides the toolsets


class Risk(StrEnum):
    READ = "read"  # changes nothing
    SESSION = "session"  # opens or ends a session
    WRITE = "write"  # changes the workspace or the repository
    EXECUTE = "execute"  # runs or steers the caller's code
    NETWORK = "network"  # sends something out through the gate


class Model(BaseModel):
    model_config = ConfigDict(defer_build=True)


class Args(Model):
    """A tool's input."""

    model_config = ConfigDict(extra="forbid")

    session: str | None = Field(None, max_length=128)

    def payload(self) -> Json:
        """The arguments as an operation of the agent takes them."""
        return self.model_dump(exclude={"session"})


class Result(Model):
    """A tool's output. Building one from the agent's reply is what validates that reply."""

    def text(self) -> str:
        """The text half: compact, status first, and complete without the structured half."""
        raise NotImplementedError

    def blocks(self) -> list[Json]:
        """MCP content that follows the text, such as an image."""
        return []


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    toolset: str
    risk: Risk
    input: type[Args]
    output: type[Result]
    handler: Callable[[Call, Any], Awaitable[Result]]

    @cached_property
    def labels(self) -> frozenset[str]:
        """Each name by which a setting or a grant can choose this tool."""
        groups = {
            DEFAULT: self.toolset in DEFAULT_TOOLSETS,
            READ_ONLY: self.risk in (Risk.READ, Risk.SESSION),
        }
        return frozenset({self.name, self.toolset, *(group for group, member in groups.items() if member)})

    @cached_property
    def schema(self) -> Json:
        schema = self.input.model_json_schema()
        flat: Json = _flatten(schema, schema.pop("$defs", {}))
        flat.pop("description", None)
        # A tool's own arguments come before those it inherits.
        order = dict.fromkeys(name for each in self.input.__mro__ for name in inspect.get_annotations(each))
        flat["properties"] = {name: flat["properties"][name] for name in order if name in flat["properties"]}
        return flat

    @cached_property
    def _nested(self) -> set[str]:
        fields = self.schema["properties"]
        return {name for name in fields if fields[name].get("type") in ("array", "object")}

    def parse(self, arguments: Json) -> Args:
        # Clients send null for "not given", and some send every value as a string.
        given = {
            name: _unstring(value) if name in self._nested else value
            for name, value in arguments.items()
            if value is not None and name != "workspace"
        }
        try:
            return self.input.model_validate(given)
        except ValidationError as error:
            problems = "; ".join(
                f"{'.'.join(map(str, problem['loc']))[:100] or 'arguments'}: {problem['msg']}"
                for problem in error.errors()[:10]
            )
            takes = ", ".join(self.schema["properties"])
            raise Refusal("INVALID_ARGUMENT", f"{problems}. {self.name} takes: {takes}.") from None


DECLARED: dict[str, Tool] = {}


def tool[F: Callable[[Call, Any], Awaitable[Result]]](toolset: str, risk: Risk) -> Callable[[F], F]:
    """Declare `async def name(call: Call, args: SomeArgs) -> SomeResult`; its docstring is for the model."""

    def declare(handler: F) -> F:
        hints = get_type_hints(handler)
        name, description = handler.__name__, " ".join((inspect.getdoc(handler) or "").split())
        DECLARED[name] = Tool(name, description, toolset, risk, hints["args"], hints["return"], handler)
        return handler

    return declare


def _unstring(value: object) -> object:
    try:
        return json.loads(value) if isinstance(value, str) else value
    except ValueError, RecursionError:
        return value  # validation then names the type that was expected


def _flatten(node: Json, definitions: Json) -> Json:
    """Spell a schema without `$ref`, `anyOf` or `const`, which several clients refuse."""
    node = dict(node)
    if options := node.pop("anyOf", None):
        (only,) = (option for option in options if option.get("type") != "null")
        node = only | node
    if reference := node.pop("$ref", None):
        node = definitions[reference.rpartition("/")[2]] | node
    if "const" in node:
        node["enum"] = [node.pop("const")]
    node.pop("title", None)
    if node.get("default", True) is None:
        del node["default"]
    for key in ("items", "additionalProperties"):
        if isinstance(node.get(key), dict):
            node[key] = _flatten(node[key], definitions)
    if "properties" in node:
        node["properties"] = {name: _flatten(sub, definitions) for name, sub in node["properties"].items()}
    return node
