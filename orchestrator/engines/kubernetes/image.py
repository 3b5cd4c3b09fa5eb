"""The images that a cluster needs. Each tag comes from the contents, so a server finds its own agent or none."""

import functools
import io
from typing import Literal

lazy import docker

from orchestrator import assets
from orchestrator.agent.errors import Refusal
from orchestrator.engines.base import CODE, PYTHON, Progress, digest, sources
lazy from orchestrator.engines import images
lazy from orchestrator.engines.docker.archive import pack

Kind = Literal["agent", "sandbox", "language"]
_MADE_FROM = {"agent": ("runtime",), "sandbox": ("sandbox",), "language": ("sandbox", "language")}
_AGENT = f"""
COPY code {CODE}
RUN {PYTHON} -I -m compileall -q --invalidation-mode unchecked-hash {CODE}
"""


@functools.cache
def _tag(kind: Kind) -> str:
    files = [path.read_bytes() for name in _MADE_FROM[kind] for path in assets.recipe(name)]
    return digest(files, kind == "agent" and sources("agent"))


def name_of(kind: Kind, registry: str | None) -> str:
    return f"{registry.rstrip('/') + '/' if registry else ''}fumehood-{kind}:{_tag(kind)}"


def build(api: docker.APIClient, kind: Kind, registry: str | None, progress: Progress) -> str:
    """With a Docker engine, which only this needs. Blocks."""
    name, parent = (
        name_of(kind, registry),
        images.ensure(api, "runtime" if kind == "agent" else kind, progress),
    )
    context = {"Dockerfile": f"FROM {parent}\n{_AGENT if kind == 'agent' else ''}".encode()}
    context |= {f"code/{path}": content for path, content in sources("agent").items()}
    for event in api.build(
        fileobj=io.BytesIO(pack(context)), custom_context=True, tag=name, forcerm=True, decode=True
    ):
        if "error" in event:
            raise Refusal("IMAGE_BUILD_FAILED", f"{name} did not build: {event['error']}")
    return name
