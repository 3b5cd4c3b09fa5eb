"""The operation behind the task tools. The files that it reads are the project's, so nothing in them is trusted."""

import json
import posixpath
import shlex
import shutil
from collections.abc import Iterator

from orchestrator.agent import jsonc
from orchestrator.agent.box import Box
from orchestrator.agent.errors import Refusal
from orchestrator.agent.files import paths
from orchestrator.agent.files.content import load
from orchestrator.agent.files.document import Document
from orchestrator.agent.peer import Json
from orchestrator.agent.tasks import makefile, vscode
from orchestrator.agent.tasks.task import Task

MAX_INCLUDES = 100
MAX_TASKS = 20_000  # a generated Makefile has a few thousand targets

_LOCK_FILES = {"pnpm-lock.yaml": "pnpm", "yarn.lock": "yarn", "bun.lock": "bun", "bun.lockb": "bun"}


def listing(box: Box, *, path: str) -> Json:
    folder = _Folder(box, path)
    tasks: dict[str, Task] = {}
    problems = []
    for name, source in (
        ("Makefile", folder.targets),
        ("package.json", folder.scripts),
        (".vscode/tasks.json", folder.editor_tasks),
    ):
        try:
            for task in source():
                if task.name not in tasks or not tasks[task.name].description:
                    tasks[task.name] = task
                if len(tasks) > MAX_TASKS:
                    raise Refusal("TOO_LARGE", f"Only the first {MAX_TASKS} tasks are known.")
        except Refusal as refusal:
            problems.append(f"{name}: {refusal.message}")
        except json.JSONDecodeError as error:
            problems.append(f"{name} is not valid JSON: {error.msg} at line {error.lineno}.")
        except TypeError, AttributeError, KeyError, ValueError, RecursionError:
            problems.append(f"{name} does not have the usual form, so some of its tasks may be missing.")
    return {"folder": folder.path, "tasks": [task._asdict() for task in tasks.values()], "warnings": problems}


class _Folder:
    def __init__(self, box: Box, path: str) -> None:
        self._box = box
        self.path = paths.existing_folder(box, paths.relative(box, path)).path

    def _exists(self, name: str) -> bool:
        return paths.locate(self._box, posixpath.join(self.path, name)).kind == "file"

    def _text(self, name: str) -> str:
        place = paths.readable(self._box, posixpath.join(self.path, name))
        return Document(place.shown, load(place)).text

    def targets(self) -> Iterator[Task]:
        files = [name for name in makefile.NAMES if self._exists(name)][:1]
        for name in files:
            text = self._text(name)
            yield from makefile.tasks(text)
            for included in makefile.includes(text):
                inside = not posixpath.normpath(posixpath.join(self.path, included)).startswith(("/", ".."))
                if inside and included not in files and len(files) < MAX_INCLUDES and self._exists(included):
                    files.append(included)

    def scripts(self) -> Iterator[Task]:
        scripts = (
            json.loads(self._text("package.json")).get("scripts") if self._exists("package.json") else None
        )
        manager = self._manager()
        for name, script in (scripts or {}).items():
            if isinstance(script, str) and not name.startswith(("-", "//")):
                yield Task(f"npm:{name}", script, shlex.join([manager, "run", name]))

    def _manager(self) -> str:
        """The project's own package manager, where the sandbox has it."""
        used = (program for name, program in _LOCK_FILES.items() if self._exists(name))
        return next((each for each in used if shutil.which(each, path=self._box.env["PATH"])), "npm")

    def editor_tasks(self) -> Iterator[Task]:
        if self._exists(".vscode/tasks.json"):
            content = jsonc.loads(self._text(".vscode/tasks.json"))
            root, manager = posixpath.normpath(f"{self._box.workspace}/{self.path}"), self._manager()
            yield from vscode.TaskFile(content, root, lambda name: shlex.join([manager, "run", name])).tasks()
