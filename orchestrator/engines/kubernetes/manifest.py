"""Everything that confines a pod, as Kubernetes spells it. No I/O."""

import json
import posixpath
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from orchestrator.agent.peer import Json
from orchestrator.engines.base import (
    CODE,
    HOME,
    HOSTNAME,
    KEEPER_MEMORY_BYTES,
    NAME_FILES,
    PYTHON,
    ROOT,
    RUN,
    WORKSPACE,
    agent_command,
    digest,
    python_command,
)
from orchestrator.engines.kubernetes.cluster import GROUP
from orchestrator.policy.settings import Settings

AGENT = "agent"  # the container
Isolation = Literal["interface", "policy"]
# A porter fills a store. A probe and its witnesses try the isolation.
Role = Literal["session", "keeper", "porter", "probe", "witness"]
_SUPPLY, _VOLUMES = "/supply", "/volumes"  # in the init container


class Volume(NamedTuple):
    """A path in a PersistentVolumeClaim."""

    claim: str
    path: str = ""

    def below(self, path: str) -> Volume:
        return self if path == "." else Volume(self.claim, posixpath.join(self.path, path))


class Placed(NamedTuple):
    target: str  # absolute
    source: Volume | bytes
    writable: bool = False


@dataclass(frozen=True)
class Order:
    """What differs from pod to pod."""

    role: Role
    image: str | None = None  # default: the agent's own
    mounts: tuple[Placed, ...] = ()
    made: tuple[Volume, ...] = ()  # folders to make first
    checked: tuple[Volume, ...] = ()  # paths that must be there, with no link on the way
    beside: tuple[str, ...] = ()  # claims that its node must be able to reach, though it mounts none of them
    labels: dict[str, str] = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)

    @property
    def workspace(self) -> str:
        return WORKSPACE if self.mounts else "/tmp"


def files(settings: Settings, order: Order) -> dict[str, bytes]:
    """By their paths in the pod. The image can't be read from here, so these accounts replace its own."""
    uid, gid = settings.kubernetes_uid, settings.kubernetes_gid
    accounts = {
        "/etc/passwd": f"root:x:0:0::/root:/bin/sh\nagent:x:{uid}:{gid}::{HOME}:/bin/sh\n".encode(),
        "/etc/group": f"root:x:0:\nagent:x:{gid}:\n".encode(),
    }
    masks = {each.target: each.source for each in order.mounts if isinstance(each.source, bytes)}
    return NAME_FILES | accounts | masks


def pod(
    settings: Settings, order: Order, *, agent_image: str, secret: str, unplug: bool, node_profile: str | None
) -> Json:
    claims = _claims(order)
    memory = settings.memory if order.role == "session" else KEEPER_MEMORY_BYTES
    resources = {
        "requests": {
            "cpu": f"{min(settings.kubernetes_cpu_request, settings.cpus):.3f}",
            "memory": str(min(settings.kubernetes_memory_request, memory)),
        },
        "limits": {"cpu": f"{settings.cpus:.3f}", "memory": str(memory)},
    }
    common = {
        "resources": resources,
        "imagePullPolicy": "IfNotPresent",
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    scratch = {"medium": "Memory", "sizeLimit": str(memory // 2)}
    volumes: list[Json] = [
        *({"name": name, "emptyDir": scratch} for name in ("tmp", "run", "shm")),
        *([{"name": "supply", "emptyDir": {}}] if order.image else []),
        {"name": "files", "secret": {"secretName": secret, "defaultMode": 0o444}},
        *(
            {"name": _name(claim), "persistentVolumeClaim": {"claimName": claim, "readOnly": not writable}}
            for claim, writable in claims.items()
        ),
    ]
    setup = [common | _setup(settings, order, agent_image, unplug)]
    spec: Json = {
        "initContainers": setup if unplug or order.image or order.made else [],
        "containers": [common | _agent(settings, order, agent_image, node_profile)],
        "volumes": volumes,
        "securityContext": _identity(settings, order),
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 1,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "hostname": HOSTNAME,
        "dnsPolicy": "None",
        "dnsConfig": {"nameservers": ["127.0.0.1"]},
        "nodeSelector": {"kubernetes.io/os": "linux"},
    }
    if settings.runtime and order.role in (
        "session",
        "probe",
    ):  # a keeper needs the real kernel's file events
        spec["runtimeClassName"] = settings.runtime
    if GROUP in order.labels:
        # Change events, file locks and ReadWriteOnce volumes all stop at the edge of a node.
        together = {"matchLabels": {GROUP: order.labels[GROUP]}}
        term = {"labelSelector": together, "topologyKey": "kubernetes.io/hostname"}
        spec["affinity"] = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    return spec


def _claims(order: Order) -> dict[str, bool]:
    """Each with whether anything writes to it."""
    claims = dict.fromkeys(order.beside, False)
    for _, source, writable in order.mounts:
        if isinstance(source, Volume):
            claims[source.claim] = claims.get(source.claim, False) or writable
    return claims


def _name(claim: str) -> str:
    return f"claim-{digest(claim)}"


def _identity(settings: Settings, order: Order) -> Json:
    identity: Json = {
        "runAsNonRoot": True,
        "runAsUser": settings.kubernetes_uid,
        "runAsGroup": settings.kubernetes_gid,
        "seccompProfile": {"type": "RuntimeDefault"},
        # The agent answers names and accepts connections on loopback, which needs the low ports.
        "sysctls": [{"name": "net.ipv4.ip_unprivileged_port_start", "value": "0"}],
    }
    if order.role == "porter":  # for a new volume. In any other pod, it would change the modes of a project.
        identity |= {"fsGroup": settings.kubernetes_gid, "fsGroupChangePolicy": "OnRootMismatch"}
    return identity


def _confined(**more: object) -> Json:
    bare = {
        "allowPrivilegeEscalation": False,
        "readOnlyRootFilesystem": True,
        "capabilities": {"drop": ["ALL"]},
    }
    return bare | more


def _literal(command: list[str]) -> list[str]:
    return [part.replace("$", "$$") for part in command]  # the kubelet would expand $(NAME)


def _setup(settings: Settings, order: Order, image: str, unplug: bool) -> Json:
    def seen(volume: Volume) -> str:
        return posixpath.normpath(f"{_VOLUMES}/{volume.claim}/{volume.path}")

    job = {
        "become": [settings.kubernetes_uid, settings.kubernetes_gid] if unplug else None,
        "supply": [f"{ROOT}/.", _SUPPLY] if order.image else [],
        "folders": list(map(seen, order.made)),
        "mounted": list(map(seen, order.checked)),
    }
    claims = sorted({volume.claim for volume in (*order.made, *order.checked)})
    mounts = [{"name": _name(claim), "mountPath": seen(Volume(claim))} for claim in claims]
    powers = {"drop": ["ALL"], "add": ["NET_ADMIN", "SETGID", "SETUID"]}
    command = python_command(PYTHON, CODE, "import orchestrator.agent.pod.setup as s; s.main()")
    return {
        "name": "setup",
        "image": image,
        "command": _literal([*command, json.dumps(job)]),
        "volumeMounts": mounts + ([{"name": "supply", "mountPath": _SUPPLY}] if order.image else []),
        "securityContext": _confined(runAsNonRoot=False, runAsUser=0, capabilities=powers)
        if unplug
        else _confined(),
    }


def _agent(settings: Settings, order: Order, agent_image: str, node_profile: str | None) -> Json:
    def mount(name: str, target: str, path: str = "", *, writable: bool = False) -> Json:
        return {"name": name, "mountPath": target, "subPath": path, "readOnly": not writable}

    scratch = {"tmp": "/tmp", "run": RUN, "shm": "/dev/shm"}
    mounts = [
        *(mount(name, target, writable=True) for name, target in scratch.items()),
        *([mount("supply", ROOT)] if order.image else []),
        *(
            mount(_name(source.claim), target, source.path, writable=writable)
            for target, source, writable in order.mounts
            if isinstance(source, Volume)
        ),
        *(mount("files", target, digest(content)) for target, content in files(settings, order).items()),
    ]
    boot = f"import orchestrator.agent.pod.boot as b; b.boot({order.workspace!r})"
    # A library that the image preloads is built for the image's C library, and would crash the agent.
    env = order.env | {"HOME": HOME, "LD_PRELOAD": "", "LD_AUDIT": ""}
    profile = {"type": "Localhost", "localhostProfile": node_profile}
    return {
        "name": AGENT,
        "image": order.image or agent_image,
        "command": _literal(agent_command(PYTHON, CODE, first=[boot])),
        "workingDir": "/",
        "env": [{"name": name, "value": value} for name, value in env.items()],
        "volumeMounts": mounts,
        "securityContext": _confined(seccompProfile=profile) if node_profile else _confined(),
    }
