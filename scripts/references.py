"""Writes docs/tools.md and docs/settings.md from the declarations. Run it after changing a tool or a setting."""

import json
from pathlib import Path

from pydantic import BaseModel, SecretStr

from orchestrator.cli.serve import FLAGS
from orchestrator.policy.serving import Provider
from orchestrator.policy.settings import Settings
from orchestrator.policy.sources import ADDITIVE, SERVER_ONLY, Entry, choices
from orchestrator.tools.declare import DEFAULT_TOOLSETS
from orchestrator.tools.offer import declared

DOCS = Path(__file__).resolve().parent.parent / "docs"
NOTE = "<!-- Written by scripts/references.py. Change the declarations, and run it again. -->"

TOOLS_INTRODUCTION = """\
Every tool also takes `session`, a handle from `session_open`, and `workspace` on a server that has several.
A `*` marks a required argument. A refusal has `error.code` and `error.message`.

| Risk | The tool |
|---|---|
| `read` | Changes nothing |
| `session` | Opens or ends a session |
| `write` | Changes the workspace or the repository |
| `execute` | Runs or steers the caller's code |
| `network` | Sends something out through the gate |"""

SETTINGS_INTRODUCTION = """\
A flag beats a variable, which beats the file. The variable of `max_age` is `FUMEHOOD_MAX_AGE`. The file is
`--config FILE`, or else `fumehood/config.yaml` in the user's configuration folder (`~/.config` on Linux). It is
never read from the workspace.

- A size is written like `512m` or `2g`, and a time like `90s`, `30m`, `12h` or `7d`.
- A list is a YAML list, or items with commas between them. In a variable, a mapping is JSON.
- A relative path in the file counts from the file's folder.
- An unknown or repeated name is an error that gives its line.
- The last column says whether a [declared workspace](access.md#workspaces) can set its own value.
  With "adds", its list is added to the server's."""

SECTIONS = {
    "Settings": "General",
    "SandboxSettings": "The sandbox",
    "KubernetesSettings": "Kubernetes",
    "ProtectionSettings": "Protected and hidden files",
    "PermissionSettings": "Command rules",
    "EgressSettings": "Network",
    "SearchSettings": "Search",
    "ListeningSettings": "Listening (a change needs a restart)",
    "ServingSettings": "Access and quotas",
}


def table(headings, rows):
    lines = (headings, ["---"] * len(headings), *rows)
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines)


def code(values):
    return ", ".join(f"`{value}`" for value in values)


def kind(schema):
    if "enum" in schema:
        return code(schema["enum"])
    if schema["type"] == "array":
        fields = schema["items"].get("properties")
        return f"list of objects with {code(fields)}" if fields else f"list of {kind(schema['items'])}"
    return schema["type"]


def tool_section(tool):
    rows = [
        [
            f"`{name}`" + "\\*" * (name in tool.schema.get("required", ())),
            kind(schema),
            f"`{json.dumps(schema['default'])}`" if "default" in schema else "",
            schema.get("description", ""),
        ]
        for name, schema in tool.schema["properties"].items()
        if name != "session" or name in tool.schema.get("required", ())
    ]
    yield f"### {tool.name}"
    yield tool.description
    if rows:
        yield table(["Argument", "Type", "Default", "Notes"], rows)
    results = tool.output.model_json_schema(mode="serialization")["properties"]
    yield f"Risk: `{tool.risk}`. Result: {code(results)}."


def tools():
    toolsets = {name: [] for name in DEFAULT_TOOLSETS}
    for tool in sorted(declared().values(), key=lambda tool: (tool.toolset, tool.name)):
        toolsets.setdefault(tool.toolset, []).append(tool)
    rows = [
        [
            f"`{name}`",
            "yes" if name in DEFAULT_TOOLSETS else "no",
            ", ".join(f"[{t.name}](#{t.name})" for t in members),
        ]
        for name, members in toolsets.items()
    ]
    yield from ("# Tools", NOTE, "`--toolsets` adds toolsets to the default ones. `--tools` replaces them.")
    yield from (table(["Toolset", "Default", "Tools"], rows), TOOLS_INTRODUCTION)
    for name, members in toolsets.items():
        yield f"## Toolset `{name}`"
        for tool in members:
            yield from tool_section(tool)


def default(field):
    value = field.default
    if field.is_required():
        return "required"
    if field.default_factory or value is None or value in ([], {}, "") or isinstance(value, SecretStr):
        return ""
    if isinstance(value, int) and value >= 1 << 20 and value % (1 << 20) == 0:
        return f"`{value >> 30}g`" if value % (1 << 30) == 0 else f"`{value >> 20}m`"
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def setting(name, field):
    words = code(choices(field.annotation))
    return [f"`{name}`", default(field), field.description + (f" Values: {words}." if words else "")]


def settings():
    yield from ("# Settings", NOTE, SETTINGS_INTRODUCTION)
    models = {each.__name__: each for each in Settings.__mro__ if each.__module__.startswith("orchestrator")}
    for group in dict.fromkeys([*SECTIONS, *models]):
        rows = [
            [
                *setting(name, Settings.model_fields[name]),
                f"`--{name.replace('_', '-')}`" * (name in FLAGS),
                "" if name in SERVER_ONLY else "adds" if name in ADDITIVE else "yes",
            ]
            for name in models[group].__annotations__
            if name in Settings.model_fields
        ]
        yield f"## {SECTIONS.get(group, group.removesuffix('Settings'))}"
        yield table(["Setting", "Default", "Meaning", "Flag of `serve`", "In a workspace"], rows)
    nested: dict[str, type[BaseModel]] = {"An entry of `workspaces`": Entry, "`oauth`": Provider}
    for title, model in nested.items():
        yield f"## {title}"
        yield table(
            ["Setting", "Default", "Meaning"], [setting(*each) for each in model.model_fields.items()]
        )


def pages():
    return {DOCS / f"{write.__name__}.md": "\n\n".join(write()) + "\n" for write in (tools, settings)}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
