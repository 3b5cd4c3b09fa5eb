"""The `fumehood` command. Each module here that has an `app` is one of its commands."""

import gc
import importlib
import pkgutil
import sys
lazy from importlib.metadata import version

import typer

from orchestrator.agent.errors import Refusal


def _show_version(asked: bool) -> None:
    if asked:
        print(version("fumehood"))
        raise typer.Exit


def main() -> None:
    root = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

    @root.callback()
    def fumehood(_: bool = typer.Option(False, "--version", callback=_show_version, is_eager=True)) -> None:
        """A shell, files, search and git for coding agents, in a throwaway container."""

    names = [module.name for module in pkgutil.iter_modules(__path__)]
    # Loading only the command that was asked for keeps each one's start short.
    gc.disable()  # imports make no garbage, and looking for some is a good part of their time
    for name in set(sys.argv[1:2]).intersection(names) or names:
        if app := getattr(importlib.import_module(f"{__name__}.{name}"), "app", None):
            root.add_typer(app)
    gc.freeze()
    gc.enable()
    try:
        root(prog_name="fumehood")
    except Refusal as refusal:
        sys.exit(f"fumehood: {refusal.message}")
    finally:
        gc.freeze()  # or Python would sweep every object on its way out
