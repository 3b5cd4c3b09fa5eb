"""Which plugins the operator has chosen, and what a plugin's manifest may say. No I/O."""

import posixpath
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from orchestrator.policy.values import Listed, Location

TOOLSET = "plugins"
INTERPRETERS = {".py": "python3", ".js": "node", ".mjs": "node", ".cjs": "node", ".sh": "sh"}

Capability = Literal["read_only", "write"]
Id = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9_-]{0,63}$")]
Name = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]{0,63}$")]


class PluginSettings(BaseModel):
    plugins: Listed[Id] = Field([], description="The ids of the plugins to load.")
    deny_plugins: Listed[Id] = Field([], description="Ids that never load, even if listed in `plugins`.")
    plugin_dirs: Listed[Location] = Field(
        [], description="Folders that hold plugins, each in a folder named by its id."
    )
    plugin_capabilities: Listed[Capability] = Field(
        ["read_only"], description="What plugins may ask for: `read_only`, `write`."
    )


def chosen(settings: PluginSettings) -> list[str]:
    return [name for name in dict.fromkeys(settings.plugins) if name not in settings.deny_plugins]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)


class Value(_Strict):
    """The part of JSON Schema that every client accepts."""

    type: Literal["string", "integer", "number", "boolean", "array"]
    description: str | None = Field(None, max_length=500)
    default: Any = None
    enum: list[str] | None = Field(None, min_length=1)
    minimum: int | float | None = None
    maximum: int | float | None = None
    min_length: int | None = Field(None, alias="minLength", ge=0)
    max_length: int | None = Field(None, alias="maxLength", ge=0)
    items: Value | None = None

    @model_validator(mode="after")
    def _fits_its_type(self) -> Self:
        for keyword, given, kinds in (
            ("enum", self.enum, ("string",)),
            ("minLength", self.min_length, ("string",)),
            ("maxLength", self.max_length, ("string",)),
            ("minimum", self.minimum, ("integer", "number")),
            ("maximum", self.maximum, ("integer", "number")),
            ("items", self.items, ("array",)),
        ):
            if given is not None and self.type not in kinds:
                raise ValueError(f"`{keyword}` is for the type {' or '.join(kinds)}")
        if self.type == "array" and not self.items:
            raise ValueError("an array needs `items`")
        if self.enum and (self.min_length, self.max_length) != (None, None):
            raise ValueError("give either `enum` or a length")
        return self


class Schema(_Strict):
    type: Literal["object"] = "object"
    properties: dict[Name, Value] = Field({}, max_length=50)
    required: list[str] = []

    @model_validator(mode="after")
    def _required_exist(self) -> Self:
        for name in set(self.required) - self.properties.keys():
            raise ValueError(f"`{name}` is required, but is not among the properties")
        return self


class ToolEntry(_Strict):
    name: Name
    description: str = Field(min_length=1, max_length=2000)
    input_schema: Schema = Field(default_factory=Schema)


class Manifest(_Strict):
    id: Id
    capabilities: Listed[Capability] = Field(min_length=1, max_length=1)
    entry: str = Field(min_length=1)
    tools: list[ToolEntry] = Field(min_length=1, max_length=50)

    @property
    def read_only(self) -> bool:
        return self.capabilities == ["read_only"]

    @property
    def interpreter(self) -> str | None:
        return INTERPRETERS.get(posixpath.splitext(self.entry)[1])
