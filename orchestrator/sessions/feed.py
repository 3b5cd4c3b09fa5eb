"""What the keeper's journal can spare a session's git, search and language servers."""

from weakref import WeakKeyDictionary

from pydantic import BaseModel

from orchestrator.agent.peer import Json
from orchestrator.sessions.sandbox import Sandbox
from orchestrator.sessions.workspace import Workspace


class News(BaseModel):
    epoch: str = ""
    count: int = 0
    changes: dict[str, tuple[bool, bool]] | None = None

    @property
    def position(self) -> Json:
        return {"epoch": self.epoch, "count": self.count}


_told: WeakKeyDictionary[Sandbox, Json] = WeakKeyDictionary()


def _sees_all(workspace: Workspace) -> bool:
    """A folder that is kept apart is a volume, which the keeper does not have."""
    return not workspace.engine.describe().get("kept_apart")


async def for_search(workspace: Workspace, query: str, *, regex: bool, page: int | None) -> Json:
    """What `agent.keeper.words.ruled_out` knows, as `agent.files.search.search_text` takes it."""
    if not _sees_all(workspace):
        return {}
    reply = await workspace.guard.keeper.call("keeper.words.ruled_out", query=query, regex=regex, page=page)
    return {"ruled_out": str(reply["content"]), "dense": reply.get("dense") is True}


async def for_git(workspace: Workspace, sandbox: Sandbox) -> Json:
    """As `agent.git.status.current` takes it. An agent that missed the last news sees that by the positions."""
    last = _told.get(sandbox) or News().position
    news = News()
    if _sees_all(workspace):
        news = News.model_validate(await workspace.guard.keeper.call("keeper.feed.paths", **last))
    _told[sandbox] = news.position
    return {"from": last, "to": news.position, "paths": None if news.changes is None else list(news.changes)}
