"""Puts settings together: a flag beats a FUMEHOOD_* variable, which beats the file. Errors name their place."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic_settings import EnvSettingsSource, SettingsError

from orchestrator.agent.errors import Refusal
from orchestrator.policy.document import Document, Trail, is_missing, read, spelled
from orchestrator.policy.kubernetes import CLAIMS
from orchestrator.policy.plugins import PluginSettings
from orchestrator.policy.serving import ServingSettings
from orchestrator.policy.settings import Place, Settings, default_config
from orchestrator.policy.values import Location, Selection, items_of, nearest

NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")
NAME_RULE = "a name has up to 64 letters, digits, `.`, `-` and `_`, and starts with a letter or digit"
SERVER_ONLY = {
    *ServingSettings.model_fields,
    *PluginSettings.model_fields,
    "workspace",
    "workspaces",
    "config",
    "state_dir",
    "log_level",
} - {
    "tools",
    "tool_profile",
    "ask",
}
# Restrictions, which a workspace adds to and can't take away.
ADDITIVE = ("ask", "deny", "protect", "hide", "ask_commands", "deny_commands")
# Left blank, as when all the items are commented out, each of these could mean either all or none.
NEVER_BLANK = ("tools", "workspaces")


class Entry(BaseModel):
    """What only a declared workspace has."""

    model_config = ConfigDict(extra="forbid", defer_build=True)

    path: Location | None = Field(None, description="The project's folder.")
    roots: dict[str, Location] = Field({}, description="Several folders, each served as `WORKSPACE/ROOT`.")
    git: str | None = Field(None, description="A repository, cloned once for each caller.")
    ref: str | None = Field(None, description="The branch or tag to clone.")
    tools: Selection = Field(None, description="Allow only these tools and toolsets here.")


class Sources:
    def __init__(self, flags: dict[str, Any]) -> None:
        self._flags = flags
        try:
            self._given = EnvSettingsSource(Settings)() | flags
        except SettingsError as error:
            raise Refusal("INVALID_SETTING", f"A FUMEHOOD_* variable must hold JSON: {error}.") from None
        config = Path(self._given.get("config", default_config())).expanduser().absolute()
        in_use = "config" in self._given or not is_missing(config)
        self._document = read(config) if in_use else Document(config)
        self.has_file = bool(self._document.values)
        self._file = self._tidied(self._document.values, Settings) | ({"config": config} if in_use else {})

    def server(self) -> Settings:
        if "workspace" in self._file and self._file.get("workspaces"):
            raise self._refusal(("workspace",), "give either `workspace` or `workspaces`.")
        return self._validated(Settings, self._file | self._given, ())

    def places(self, server: Settings) -> list[Place]:
        places = [place for name in server.workspaces for place in self._roots(server, name)]
        # A sandbox of the outer one could read the inner one, or swap it for a link.
        by_path = sorted(places, key=lambda place: place.settings.workspace.parts)
        for outer, inner in itertools.pairwise(by_path):
            if inner.settings.workspace.is_relative_to(outer.settings.workspace):
                raise self._refusal(
                    ("workspaces", inner.names[1]),
                    f"its folder is within that of `{outer.name}`. Keep them apart.",
                )
        return places

    def _roots(self, server: Settings, name: str) -> Iterator[Place]:
        trail = ("workspaces", name)
        values = self._tidied(server.workspaces[name], Settings, Entry)
        for key in SERVER_ONLY.intersection(values):
            advice = (
                "use `path`." if key == "workspace" else "it holds for the whole server. Move it to the top."
            )
            raise self._refusal((*trail, key), f"a workspace can't set this: {advice}")
        entry = self._validated(
            Entry, {key: values.pop(key) for key in Entry.model_fields if key in values}, trail
        )
        shared = {key: value for key, value in self._file.items() if key != "workspaces"}
        own = self._validated(Settings, shared | values, trail) if values else server
        # Only what was set is passed on, so that `model_fields_set` stays true.
        changes = {key: getattr(own, key) for key in values if key not in self._given}
        changes |= {key: [*getattr(server, key), *getattr(own, key)] for key in ADDITIVE if key in values}
        if "read-only" in (server.tool_profile, own.tool_profile):
            changes["tool_profile"] = "read-only"
        if own.claim and "claim" in values and not entry.path:
            entry.path = CLAIMS / own.claim
        if sum(map(bool, (entry.path, entry.roots, entry.git))) != 1 or (entry.ref and not entry.git):
            raise self._refusal(
                trail, "give exactly one of `path`, `roots`, `claim` and `git` (which may have a `ref`)."
            )
        if not all(map(NAME.fullmatch, (name, *entry.roots))):
            raise self._refusal(trail, f"{NAME_RULE}.")
        if entry.git and re.match(r"https?://[^/]*@|\w+://[^/]*:[^/]*@", entry.git):
            raise self._refusal(
                (*trail, "git"),
                "a clone would show this credential. Use git's credential helper or an ssh key.",
            )
        if entry.git:
            changes.setdefault("spares", 0)  # or there would be one for each caller
        folders = {f"{name}/{root}": path for root, path in entry.roots.items()}
        for full_name, path in (folders or {name: entry.path or server.clones / name}).items():
            settings = server.model_copy(update=changes | {"workspace": path, "workspaces": {}})
            yield Place(full_name, settings, entry.tools, entry.git, entry.ref)

    def _tidied(self, values: dict[str, Any], *models: type[BaseModel]) -> dict[str, Any]:
        """Names in their one spelling, nothing for a blank value, and paths counted from the file's folder."""
        fields = {name: field for model in models for name, field in model.model_fields.items()}
        tidy = {}
        for name, value in ((spelled(name), value) for name, value in values.items()):
            kinds = set(_kinds(fields[name].annotation)) if name in fields else set()
            inner = [kind for kind in kinds if isinstance(kind, type) and issubclass(kind, BaseModel)]
            if Path in kinds and value is not None:
                value = self._anchored(items_of(value) if list in kinds else value)
            elif inner:
                value = self._tidied_within(value, inner, by_name=dict in kinds)
            elif isinstance(value, str) and name in fields:
                value = {each.lower(): each for each in choices(fields[name].annotation)}.get(
                    value.lower(), value
                )
            if value is not None or name not in fields or name in NEVER_BLANK:
                tidy[name] = _BLANK if value is None else value
        return tidy

    def _tidied_within(self, value: object, models: list[type[BaseModel]], *, by_name: bool) -> object:
        if isinstance(value, list):
            return [self._tidied_within(each, models, by_name=False) for each in value]
        if not isinstance(value, dict):
            return value
        if by_name:
            return {name: self._tidied_within(each, models, by_name=False) for name, each in value.items()}
        return self._tidied(value, *models)

    def _anchored(self, value: object) -> object:
        if isinstance(value, dict):
            return {name: self._anchored(each) for name, each in value.items()}
        if isinstance(value, list):
            return [self._anchored(each) for each in value]
        if isinstance(value, str) and value:
            return str(self._document.path.parent / Path(value).expanduser())
        return _BLANK

    def _validated[M: BaseModel](self, model: type[M], values: dict[str, Any], trail: Trail) -> M:
        try:
            return model.model_validate(values)
        except ValidationError as error:
            problems = []
            for problem in error.errors()[:20]:
                inner = tuple(map(str, problem["loc"]))
                message = problem["msg"].removeprefix("Value error, ")
                if problem["type"] == "extra_forbidden":
                    known = _names_under(inner[:-1], in_workspace=bool(trail))
                    message = f"no such setting. The nearest is `{nearest(inner[-1], known)}`."
                elif problem["input"] is _BLANK or problem["input"] is None:
                    message = "this has no value. Give one, or remove the line."
                problems.append(self._refusal((*trail, *inner), message).message)
            raise Refusal("INVALID_SETTING", "\n".join(problems)) from None

    def _refusal(self, trail: Trail, problem: str) -> Refusal:
        name = trail[0] if trail else "settings"
        if name in self._flags:
            place = f"--{name.replace('_', '-')}"
        elif name in self._given:
            place = ".".join([f"FUMEHOOD_{name.upper()}", *trail[1:]])
        else:
            place = self._document.place(trail) if trail else name
        return Refusal("INVALID_SETTING", f"{place}: {problem}")


_BLANK = object()  # valid as no type


def _kinds(annotation: Any) -> Iterator[Any]:
    """Each type that an annotation mentions."""
    if isinstance(kind := getattr(annotation, "__origin__", annotation), type):
        yield kind
    for argument in get_args(annotation):
        yield from _kinds(argument)


def choices(annotation: Any) -> Iterator[str]:
    """The words that a Literal allows."""
    for argument in get_args(annotation):
        if get_origin(annotation) is Literal and isinstance(argument, str):
            yield argument
        yield from choices(argument)


def _names_under(trail: Trail, *, in_workspace: bool) -> list[str]:
    fields = Settings.model_fields | (Entry.model_fields if in_workspace else {})
    for step in trail:
        for kind in _kinds(fields[step].annotation) if step in fields else ():
            if issubclass(kind, BaseModel):
                fields = kind.model_fields
    return [field.alias or name for name, field in fields.items()]
