"""The Docker engine. docker-py blocks, so each of its calls runs in a thread."""

import asyncio
import contextlib
import hashlib
import json
import secrets
import socket
import stat
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path, PurePath

from docker.errors import APIError, DockerException, NotFound

from orchestrator.agent.errors import Refusal
from orchestrator.agent.peer import Json, Peer
from orchestrator.engines import bpf, images, lasting, private, seccomp
from orchestrator.engines.base import CACHE, LAYOUT, NAME_FILES, WORKSPACE, Progress, Spec
from orchestrator.engines.docker import account, config, daemon, proof, runtime, shortcut, sweep, userimage
from orchestrator.engines.docker.container import Attached, Container, remove
from orchestrator.engines.docker.errand import Errands
from orchestrator.engines.docker.hostpaths import HostPaths
from orchestrator.engines.docker.traits import Traits
from orchestrator.engines.docker.volumes import Lasting
from orchestrator.engines.site import Site
from orchestrator.policy.mounts import check_mount
from orchestrator.policy.settings import Settings

# A live server with another state folder has nothing running while it starts its first container.
SECOND_LOOK_SECONDS = 3


class DockerEngine:
    name = "docker"
    site = Site()

    def __init__(self, settings: Settings, instance: str) -> None:
        self._settings = settings
        self._instance = instance
        self._labels = {sweep.INSTANCE_LABEL: instance}
        self._api = daemon.connect()
        self._socket = daemon.socket_path(daemon.address())
        self._traits = Traits(self._api.info())
        self._traits.require(settings)
        self._paths = HostPaths(self._api)
        self._errands = Errands(self._api, self._labels, config.common(settings, self._traits))
        self._lasting = Lasting(self._errands)
        self._prepared: dict[Path, config.Prepared] = {}
        self._beside_home: dict[str, set[str]] = {}  # the volumes that a private copy keeps apart
        linux_host = sys.platform == "linux" and not self._traits.in_virtual_machine
        self._apart = lasting.apart_names(settings, linux_host=linux_host)

    def check_mount(self, folder: Path) -> None:
        ours = private.own_files(self._settings) | private.engine_sockets()
        if self._socket:
            ours[self._socket] = "the engine's socket"
        check_mount(folder, homes=private.homes(), private=ours)
        on_host = {self._paths.translate(path): what for path, what in ours.items()}
        on_host[PurePath(self._traits.info["DockerRootDir"], "containers")] = "the engine's own files"
        check_mount(self._paths.translate(folder), homes=(), private=on_host)

    def suits(self, settings: Settings) -> bool:
        return True

    def describe(self) -> Json:
        settings, traits = self._settings, self._traits
        limits = config.limits(settings, traits, settings.memory)
        return {
            "engine": self.name,
            "daemon": "Podman" if traits.podman else "Docker",
            "engine_version": traits.info["ServerVersion"],
            "rootless": traits.rootless,
            "runtime": settings.runtime or traits.info.get("DefaultRuntime"),
            "image": settings.image or "Fumehood's own",
            "seccomp_profile": settings.seccomp,
            "capabilities": "none",
            "no_new_privileges": True,
            "read_only_root": True,
            "memory_bytes": limits.get("Memory"),
            "cpus": limits["NanoCpus"] / 1e9 if "NanoCpus" in limits else None,
            "processes": limits.get("PidsLimit"),
            "disk_reserve_bytes": settings.disk_reserve,
            "caches": settings.caches,
            "kept_apart": list(self._apart),
        }

    async def prepare(self, workspace: Path, progress: Progress) -> None:
        self._prepared[workspace] = await self._ask(lambda: self._prepare(workspace, progress))

    def _prepare(self, workspace: Path, progress: Progress) -> config.Prepared:
        settings, errands, folder = self._settings, self._errands, workspace.stat()
        uid, gid = self._traits.user((folder.st_uid, folder.st_gid))
        image = userimage.ensure(errands, settings, progress)
        keeper_image = images.ensure(self._api, "runtime", progress)
        profile = seccomp.load(settings.seccomp, setgid_folders=bool(folder.st_mode & stat.S_ISGID))
        text = json.dumps(profile)
        # gVisor accepts a profile and ignores it, but it does obey a filter that a process installs.
        foreign = "runsc" in (settings.runtime or self._traits.info.get("DefaultRuntime", ""))
        prepared = config.Prepared(
            image=account.ensure(errands, image, uid, gid),
            keeper_image=account.ensure(errands, keeper_image, uid, gid),
            runtime_volume=runtime.ensure(errands, keeper_image),
            user=f"{uid}:{gid}",
            seccomp=self._source(text.encode()) if self._traits.podman else text,
            own_filter=bpf.compile_profile(profile) if foreign or settings.runtime else None,
            loader_variables=userimage.loader_variables(errands, image),
        )
        if proof.is_needed(self._traits):
            proof.prove(errands, self._traits, prepared, workspace, self._source(workspace))
        return prepared

    async def start(self, spec: Spec, peer: Peer) -> Container:
        name = f"fumehood-{'keeper' if spec.keeper else 'session'}-{secrets.token_hex(6)}"
        mounts = [config.bind(self._source(spec.workspace), ".", writable=not spec.read_only)]
        mounts += [
            config.bind(self._source(each.source), each.target, writable=each.writable)
            for each in spec.mounts
        ]
        if self._traits.podman:  # which would copy the host's
            mounts += [
                config.bind(self._source(text), path, writable=False) for path, text in NAME_FILES.items()
            ]
        stream, pid = await self._ask(lambda: self._run(name, self._body(spec, mounts)))
        _, attached = await asyncio.get_running_loop().create_unix_connection(
            lambda: Attached(peer), sock=stream
        )
        await shortcut.take(peer, pid)
        aliases = {str(spec.workspace), str(self._paths.translate(spec.workspace))}
        own = {"aliases": sorted(aliases), "disk_reserve": self._settings.disk_reserve}
        return Container(self._api, name, attached, LAYOUT | own)

    def _body(self, spec: Spec, mounts: list[Json]) -> Json:
        settings, prepared, env = self._settings, self._prepared[spec.workspace], {}
        if not spec.keeper:
            of_a_copy = lasting.is_private_copy(spec.workspace, settings.state_dir)
            for path in lasting.apart_folders(spec.workspace, self._apart, create=not spec.read_only):
                # By image too: what was built for one C library may not run on another.
                key = mounts[0]["Source"], path, settings.image
                volume = self._lasting.ensure(
                    prepared, "apart", *key, labels=self._labels if of_a_copy else {}
                )
                if of_a_copy and spec.home and not spec.read_only:
                    self._beside_home.setdefault(spec.home, set()).add(volume)
                mounts = [
                    each for each in mounts if not f"{each['Target']}/".startswith(f"{WORKSPACE}/{path}/")
                ]
                mounts.append(config.volume(volume, path, writable=not spec.read_only))
        if spec.caller and settings.caches:
            owner = self._source(settings.state_dir), spec.caller
            mounts.append(config.volume(self._lasting.ensure(prepared, "cache", owner), CACHE))
            env = lasting.cache_environment(settings, CACHE)
        return config.container(
            settings,
            self._traits,
            prepared,
            home_volume=spec.home and _home_volume(spec.home),
            mounts=mounts,
            env=env,
            labels=self._labels,
        )

    def _run(self, name: str, body: Json) -> tuple[socket.socket, int]:
        self._api.create_container_from_config(body, name)
        try:
            attachment = self._api.attach_socket(name, {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1})
            with contextlib.closing(attachment._response):
                stream = socket.fromfd(attachment.fileno(), socket.AF_UNIX, socket.SOCK_STREAM)
            self._api.start(name)
            pid = 0
            with contextlib.suppress(NotFound):  # it has already ended, and its stream will say so
                pid = self._api.inspect_container(name)["State"]["Pid"]
        except BaseException:
            remove(self._api, name)
            raise
        return stream, pid

    def _source(self, source: Path | bytes) -> str:
        if isinstance(source, bytes):
            # Only a file can be mounted. The state folder is private, so the file's own mode can be open.
            content, folder = source, self._settings.state_dir / "instances" / self._instance
            source = folder / hashlib.sha256(content).hexdigest()
            if not source.exists():
                source.write_bytes(content)
                source.chmod(0o444)
        return str(self._paths.translate(source))

    async def remove_home(self, home: str) -> None:
        for volume in (_home_volume(home), *self._beside_home.pop(home, ())):
            with contextlib.suppress(Refusal):  # never made, or the engine is down and a later sweep takes it
                await self._ask(partial(self._api.remove_volume, volume))

    async def sweep(self, alive: Callable[[str], bool]) -> None:
        if suspects := await self._ask(lambda: sweep.leftovers(self._api, alive)):
            await asyncio.sleep(SECOND_LOOK_SECONDS)
            for instance, _ in suspects & await self._ask(lambda: sweep.leftovers(self._api, alive)):
                await self._clear(instance)

    async def close(self) -> None:
        with contextlib.suppress(Refusal):
            await self._clear(self._instance)
        self._api.close()

    async def _clear(self, instance: str) -> None:
        await self._ask(lambda: sweep.clear(self._api, instance))

    async def _ask[T](self, request: Callable[[], T]) -> T:
        try:
            return await asyncio.to_thread(request)
        except APIError as error:
            raise Refusal(
                "ENGINE_ERROR", f"Docker refused: {error.explanation}. Run `fumehood doctor`."
            ) from error
        except (DockerException, OSError) as error:
            raise Refusal(
                "NO_ENGINE", "The Docker engine has stopped or does not answer. Start it, then try again."
            ) from error


def _home_volume(home: str) -> str:
    return f"fumehood-home-{home}"
