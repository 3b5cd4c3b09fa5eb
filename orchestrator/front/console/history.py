"""The console's page of checkpoints and private copies, with their diffs, undo and apply."""

import base64
from typing import TYPE_CHECKING, Any
from urllib.parse import urlencode

from orchestrator.agent.errors import Refusal
from orchestrator.agent.peer import Json
from orchestrator.sessions import workspace_commands as commands
from orchestrator.sessions.workspace import Workspace

if TYPE_CHECKING:
    from orchestrator.front.console.views import Fields, View

CHECKPOINT_ROWS = 100
DIFF_LINES = 5000  # on a page; `fumehood diff` shows them all
LINE_CHARS = 2000
NAMED_PATHS = 20


def _folders(view: View) -> dict[str, Workspace]:
    """By path, since each caller's clone has the same name."""
    return {str(each.path): each for each in view.service.workspaces.open.values()}


def _chosen(view: View, fields: Fields) -> Workspace:
    folders = _folders(view)
    if not (workspace := folders.get(fields.get("folder") or next(iter(folders), ""))):
        raise Refusal(
            "NO_WORKSPACE", "No such workspace is open. A clone opens when its caller first uses it."
        )
    return workspace


async def page(view: View, query: Fields) -> Json:
    values: Json = {"folders": list(_folders(view)), "folder": "", "diff": None, "problem": None}
    values |= {"checkpoints": [], "copies": [], "bytes": 0}
    try:
        workspace = _chosen(view, query)
        values["folder"] = str(workspace.path)
        values |= await commands.overview(workspace, limit=CHECKPOINT_ROWS)
        if name := query.get("show"):
            diff = await commands.diff(workspace, name=name, binary=False)
            lines = base64.b64decode(diff["patch"]).decode(errors="replace").split("\n")
            cut = len(lines) > DIFF_LINES or any(len(line) > LINE_CHARS for line in lines)
            values["diff"] = diff | {"lines": [line[:LINE_CHARS] for line in lines[:DIFF_LINES]], "cut": cut}
    except Refusal as refusal:
        values["problem"] = refusal.message
    return values


def _conclude(view: View, workspace: Workspace, action: str, answer: Json, **detail: Any) -> str:
    conflicts = answer.get("conflicts", {})
    outcome = "conflict" if conflicts else "ok"
    view.service.record("operator", action, outcome, by=view.admin, folder=str(workspace.path), **detail)
    if conflicts:
        named = "; ".join(f"{path} ({why})" for path, why in list(conflicts.items())[:NAMED_PATHS])
        raise Refusal(
            "CONFLICT",
            f"{answer['done_total']} path(s) changed. {answer['conflicts_total']} left alone: {named}.",
        )
    return f"history?{urlencode({'folder': workspace.path})}"


async def undo(view: View, form: Fields) -> str:
    workspace = _chosen(view, form)
    answer = await commands.undo(workspace, checkpoint=_name(form))
    return _conclude(view, workspace, "undo", answer, checkpoint=answer["undid"])


async def apply(view: View, form: Fields) -> str:
    """Only the changes that the page showed."""
    workspace = _chosen(view, form)
    answer = await commands.apply(
        workspace, name=_name(form), review=form.get("review", ""), skip_conflicts=False
    )
    return _conclude(view, workspace, "apply", answer, copy=answer["copy"])


async def discard(view: View, form: Fields) -> str:
    workspace = _chosen(view, form)
    answer = await commands.discard(workspace, name=_name(form))
    return _conclude(view, workspace, "discard", answer, copy=answer["copy"])


def _name(form: Fields) -> str:
    if not (name := form.get("name")):
        raise Refusal("INVALID_ARGUMENT", "That form names nothing. Load the page again.")
    return name
