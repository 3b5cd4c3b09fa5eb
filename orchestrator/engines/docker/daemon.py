"""Finds the daemon as the `docker` command would, and words each way of failing to reach it. Blocks."""

import os
from pathlib import Path

import docker
from docker.context import ContextAPI
from docker.errors import DockerException

from orchestrator.agent.errors import Refusal
from orchestrator.engines import private
from orchestrator.policy.document import is_missing

CONNECTIONS = 32  # to the daemon at once: one for each thread that may be calling it


class Unreachable(Refusal):
    """No daemon answers. Only this lets `--fallback-to-host` act."""

    def __init__(self, message: str) -> None:
        super().__init__("NO_ENGINE", message)


def address() -> str:
    if host := os.environ.get("DOCKER_HOST"):
        return host
    name = os.environ.get("DOCKER_CONTEXT")
    try:
        context = ContextAPI.get_context(name or None)
    except DockerException as error:
        raise Refusal(
            "NO_ENGINE", f"Can't read the Docker context: {error}. See `docker context ls`."
        ) from None
    if context is None:
        raise Refusal(
            "NO_ENGINE", f"There is no Docker context {name or ''}. Choose one with `docker context use`."
        )
    if context.Name == "default" and (found := next(filter(os.path.exists, private.engine_sockets()), None)):
        return f"unix://{found}"  # Docker's own if it is there, or else Podman's or a rootless one
    return str(context.Host).replace("http+unix://", "unix://")


def socket_path(host: str) -> Path | None:
    return Path("/", host.removeprefix("unix://")).resolve() if host.startswith("unix://") else None


def connect() -> docker.APIClient:
    host = address()
    path = socket_path(host)
    if path is None:
        raise Refusal(
            "NO_ENGINE",
            f"The Docker daemon at {host} is not on a local socket, so it may not see the workspace. Run Fumehood "
            "on the daemon's machine, or set DOCKER_HOST to a unix:// address.",
        )
    try:
        api = docker.APIClient(f"unix://{path}", version="auto", max_pool_size=CONNECTIONS)
    except DockerException as error:
        if is_missing(path):
            remedy = (
                "there is no socket there. Install and start Docker (`make setup` does), or set DOCKER_HOST"
            )
        elif not os.access(path, os.R_OK | os.W_OK):
            remedy = "this user may not use the socket. Join the `docker` group and log in again"
        else:
            remedy = "nothing answers on the socket. Start Docker"
        raise Unreachable(f"Can't reach Docker at {host}: {remedy}.") from error
    # docker-py keeps a pool for each URL, and most URLs name one container, so idle connections would only pile up.
    api.headers["Connection"] = "close"
    return api
