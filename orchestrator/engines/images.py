"""Names and builds Fumehood's own images. Trusts the files in `images/`; every call here blocks."""

import hashlib
import os
import threading
from collections import deque
from collections.abc import Callable
from typing import Literal

import docker
from docker.errors import DockerException, NotFound

from orchestrator import assets
from orchestrator.agent.errors import Refusal

Kind = Literal["sandbox", "runtime", "language"]
KINDS: tuple[Kind, ...] = ("runtime", "sandbox")

PUBLIC_BASE = "debian:bookworm-slim"
LOCAL_BASE = "fumehood-base:bookworm"  # made by scripts/bootstrap-base.sh where no registry answers
LOG_TAIL_LINES = 12  # enough of a failed build to show the package manager's complaint

# One build at a time: the images share their first layers, which a second build then finds cached.
_building = threading.Lock()


def exists(api: docker.APIClient, image: str) -> bool:
    try:
        api.inspect_image(image)
    except NotFound:
        return False
    return True


def base_image(api: docker.APIClient) -> str:
    return os.environ.get("FUMEHOOD_BASE_IMAGE") or (LOCAL_BASE if exists(api, LOCAL_BASE) else PUBLIC_BASE)


def _parent(kind: Kind, base: str) -> str:
    return tag_for("sandbox", base) if kind == "language" else base


def tag_for(kind: Kind, base: str) -> str:
    """The tag changes with anything that goes into the build, so an outdated image is never used."""
    digest = hashlib.sha256(_parent(kind, base).encode())
    for path in assets.recipe(kind):
        digest.update(b"\0".join((b"", path.name.encode(), path.read_bytes())))
    return f"fumehood-{kind}:{digest.hexdigest()[:12]}"


def ensure(
    api: docker.APIClient, kind: Kind, progress: Callable[[str], None], *, rebuild: bool = False
) -> str:
    """Returns the image's tag, after building it if it is missing. `progress` gets the build's lines."""
    if kind == "language":
        ensure(api, "sandbox", progress)
    try:
        base = base_image(api)
        tag = tag_for(kind, base)
        if rebuild or not exists(api, tag):
            with _building:
                if rebuild or not exists(api, tag):
                    _build(api, kind, base, progress, fresh=rebuild)
    except (DockerException, OSError) as error:
        raise Refusal(
            "IMAGE_BUILD_FAILED",
            f"The engine could not provide the {kind} image: {error}. Run `fumehood doctor`.",
        ) from error
    return tag


def _build(
    api: docker.APIClient, kind: Kind, base: str, progress: Callable[[str], None], *, fresh: bool
) -> None:
    tag = tag_for(kind, base)
    progress(f"Building {tag} from {_parent(kind, base)}")
    tail: deque[str] = deque(maxlen=LOG_TAIL_LINES)
    # The host's network reaches the package mirror even where the engine's bridge has no way out.
    for event in api.build(
        path=str(assets.IMAGES),
        dockerfile=f"{kind}/Dockerfile",
        tag=tag,
        buildargs={"BASE": _parent(kind, base)},
        network_mode="host",
        nocache=fresh,
        rm=True,
        forcerm=True,
        decode=True,
    ):
        if "error" in event:
            raise _failure(kind, base, "\n".join([*tail, event["error"]]), has_base=exists(api, base))
        for line in (event.get("stream") or event.get("status") or "").splitlines():
            if line := line.strip():
                tail.append(line)
                progress(line)


def no_base(base: str) -> str:
    return (
        f"The base image {base} can't be pulled. Set FUMEHOOD_BASE_IMAGE to a Debian bookworm image that "
        "the engine can get, or run `make setup` in Fumehood's checkout to make one with no registry."
    )


def _failure(kind: Kind, base: str, log: str, *, has_base: bool) -> Refusal:
    remedy = (
        f"Check that {base} is Debian bookworm, that this machine reaches its package mirror, PyPI and "
        "conda-forge, and that the disk has room, then run `fumehood image build`."
        if has_base
        else no_base(base)
    )
    return Refusal("IMAGE_BUILD_FAILED", f"The {kind} image did not build. {remedy}\n{log}")
