"""`fumehood image build`."""

import contextlib
from typing import Annotated

import typer
from rich.console import Console
from rich.text import Text

from orchestrator.engines import images
from orchestrator.engines.docker import daemon
from orchestrator.engines.kubernetes import image as for_cluster

image = typer.Typer(no_args_is_help=True, description="Manage Fumehood's own images.")
app = typer.Typer()
app.add_typer(image, name="image")


@image.command()
def build(
    rebuild: Annotated[
        bool, typer.Option("--rebuild", description="Build again, with the newest packages.")
    ] = False,
    language: Annotated[
        bool, typer.Option("--language", description="Also build the image of the `language` toolset.")
    ] = False,
    kubernetes: Annotated[
        bool, typer.Option("--kubernetes", description="Build those that a cluster needs, for `docker push`.")
    ] = False,
    registry: Annotated[
        str | None,
        typer.Option(envvar="FUMEHOOD_KUBERNETES_REGISTRY", description="Where those will be pushed."),
    ] = None,
) -> None:
    """Build the images that are missing, and print their tags."""
    console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    with contextlib.closing(daemon.connect()) as api:
        kinds: list[images.Kind] = [*images.KINDS, "language"] if language else [*images.KINDS]
        for kind in kinds:
            with console.status(f"Checking the {kind} image") as status:

                def show(line: str) -> None:
                    # A terminal keeps the steps, with the newest line below them. A log gets every line.
                    if line.startswith(("Building ", "Step ")) or not console.is_terminal:
                        console.print(line)
                    status.update(Text(line, no_wrap=True, overflow="ellipsis"))

                tag = images.ensure(api, kind, show, rebuild=rebuild)
                if kubernetes:
                    tag = for_cluster.build(api, "agent" if kind == "runtime" else kind, registry, show)
            print(tag)
