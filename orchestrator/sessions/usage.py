"""Asks sandboxes what they use. Asking is not use: it starts nothing and keeps no session alive."""

import asyncio

from pydantic import BaseModel, ConfigDict, NonNegativeFloat, NonNegativeInt, ValidationError

from orchestrator.agent.errors import Refusal
from orchestrator.agent.usage import tree_bytes
from orchestrator.policy.settings import Settings
from orchestrator.sessions.session import Session

GLANCE_SECONDS = 2  # a stuck sandbox must not hold up a page
WALK_SECONDS = 60


class Load(BaseModel):
    model_config = ConfigDict(defer_build=True)

    processes: NonNegativeInt
    memory_bytes: NonNegativeInt
    cpu_seconds: NonNegativeFloat


class _Home(BaseModel):
    model_config = ConfigDict(defer_build=True)

    bytes: NonNegativeInt


async def ask[M: BaseModel](
    session: Session, operation: str, model: type[M], seconds: float = GLANCE_SECONDS
) -> M | None:
    if not (session.current and session.current.alive):
        return None
    try:
        return model.model_validate(await asyncio.wait_for(session.current.call(operation), seconds))
    except Refusal, TimeoutError, ValidationError:
        return None


async def disk_bytes(settings: Settings, sessions: list[Session]) -> int:
    total = 0
    for folder in (settings.state_dir, settings.clones):
        total += await asyncio.to_thread(tree_bytes, str(folder))
    for session in sessions:
        home = await ask(session, "usage.home", _Home, WALK_SECONDS)
        total += home.bytes if home else 0
    return total
