"""Reads the settings file, and remembers the line of each name in it.

Every value stays text until its setting gives it a type, so `no`, `010` and `1:30` mean what was typed.
"""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from orchestrator.agent.errors import Refusal

MAX_BYTES = 1 << 20
MAX_VALUES = 100_000  # after aliases are expanded
MERGE, NULL = "tag:yaml.org,2002:merge", "tag:yaml.org,2002:null"

# What a file that is not valid YAML often holds.
_SIGNS = {
    rb"(?m)^```": "Remove the ``` lines of the Markdown that this was copied from.",
    rb"(?m)^ *\t+[^\s#]": "Indent with spaces, not tabs.",
    rb"\xc2\xa0": "The file has a no-break space, as text from a web page often does. Type a plain space there.",
}
_ANY_HINT = "Check the indentation, and put a value that starts with `*` or holds `: ` in quotes."

Trail = tuple[str, ...]


def spelled(name: str) -> str:
    """A setting's name, however it was typed."""
    return name.strip().lower().replace("-", "_")


@dataclass
class Document:
    path: Path
    values: dict[str, Any] = field(default_factory=dict)
    lines: dict[Trail, int] = field(default_factory=dict)
    _seen: int = 0

    def place(self, trail: Trail) -> str:
        keys = tuple(map(spelled, trail))
        line = next((self.lines[keys[:n]] for n in range(len(keys), 0, -1) if keys[:n] in self.lines), None)
        return f"{self.path}{f':{line}' if line else ''}: {'.'.join(trail)}"

    def refusal(self, line: int, problem: str) -> Refusal:
        return Refusal("INVALID_SETTING", f"{self.path}:{line + 1}: {problem}")

    def convert(self, node: yaml.Node, trail: Trail) -> Any:
        self._seen += 1
        if self._seen > MAX_VALUES:
            raise self.refusal(node.start_mark.line, f"the file holds over {MAX_VALUES} values.")
        if not node.tag.startswith("tag:yaml.org,2002:"):
            raise self.refusal(node.start_mark.line, "put a value that starts with `!` in quotes.")
        if isinstance(node, yaml.SequenceNode):
            return [self.convert(item, (*trail, str(at))) for at, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, trail)
        return None if node.tag == NULL else node.value

    def _mapping(self, node: yaml.MappingNode, trail: Trail) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        lines: dict[str, int] = {}
        for key, value in node.value:
            line = key.start_mark.line
            if key.tag == MERGE:
                for source in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    if not isinstance(source, yaml.MappingNode):
                        raise self.refusal(line, "`<<` takes an alias of other settings.")
                    merged = self.convert(source, trail) | merged
                continue
            if not isinstance(key, yaml.ScalarNode):
                raise self.refusal(line, "a name must be plain text.")
            if (name := spelled(key.value)) in lines:
                raise self.refusal(line, f"`{key.value}` is also set on line {lines[name]}. Keep one.")
            lines[name] = self.lines[*trail, name] = line + 1
            own[key.value] = self.convert(value, (*trail, name))
        return merged | own


def is_missing(path: Path) -> bool:
    """Unlike `Path.exists`, this does not take a path in a closed folder to be absent."""
    try:
        path.stat()
    except OSError as error:
        return not isinstance(error, PermissionError)
    return False


def read(path: Path) -> Document:
    document = Document(path)
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise document.refusal(0, f"a settings file is limited to {MAX_BYTES >> 20} MB.")
        root = yaml.compose(content, yaml.SafeLoader)
        values = document.convert(root, ()) if root else None
    except OSError as error:
        raise Refusal("INVALID_SETTING", f"Can't read the settings in {path}: {error.strerror}.") from None
    except yaml.MarkedYAMLError as error:
        # The library's own message quotes the line, which may hold a secret.
        line = error.problem_mark.line if error.problem_mark else 0
        hint = next((hint for sign, hint in _SIGNS.items() if re.search(sign, content)), _ANY_HINT)
        cause = ", ".join(filter(None, (error.context, error.problem)))
        raise document.refusal(line, f"this is not valid YAML ({cause}). {hint}") from None
    except yaml.YAMLError:
        raise Refusal("INVALID_SETTING", f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except RecursionError:
        raise document.refusal(0, "the settings are nested too deeply, or an alias holds itself.") from None
    if not isinstance(values, dict | None):
        raise document.refusal(0, "the file must hold lines of the form `name: value`.")
    document.values = values or {}
    return document
