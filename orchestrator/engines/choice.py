"""Opens the engine that the settings name. Only the operator's settings ever lead to host mode."""

import sys

import structlog

from orchestrator.agent.errors import Refusal
from orchestrator.engines.base import Engine
from orchestrator.policy.settings import Settings
lazy from orchestrator.engines.docker.daemon import Unreachable
lazy from orchestrator.engines.docker.engine import DockerEngine
lazy from orchestrator.engines.host.engine import HostEngine
lazy from orchestrator.engines.kubernetes.engine import KubernetesEngine

log = structlog.get_logger()


def open_engine(settings: Settings, instance: str) -> Engine:
    """Blocks, and refuses unless the engine answers. `instance` labels all that this server creates."""
    if settings.engine == "host":
        return _host(settings, instance, None)
    if settings.engine == "kubernetes":
        return KubernetesEngine(settings, instance)
    try:
        return DockerEngine(settings, instance)
    except Unreachable as absence:
        if not settings.fallback_to_host:
            raise Refusal(
                absence.code,
                f"{absence.message} To run without a container on Linux, give `--engine host`, or "
                "`--fallback-to-host` for whenever Docker is missing.",
            ) from None
        log.warning("falling back to host mode", reason=absence.message)
        return _host(settings, instance, absence.message)


def _host(settings: Settings, instance: str, instead_of_docker: str | None) -> Engine:
    if not sys.platform.startswith("linux"):
        raise Refusal("NO_ENGINE", "Host mode needs Linux. On this system, install and start Docker Desktop.")
    engine = HostEngine(settings, instance, instead_of_docker=instead_of_docker)
    log.info("host mode", not_enforced=engine.describe()["not_enforced"])
    return engine
