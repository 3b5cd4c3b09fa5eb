"""Command-line flags, derived from the settings that they set."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, Literal, get_args, get_origin

import typer

from orchestrator.policy import egress, sandbox
from orchestrator.policy.settings import Settings, load

STATE = ("config", "state_dir")
SANDBOX = (*STATE, "workspace", "claim", *sandbox.FLAGS, *egress.FLAGS, "log_level")


def with_settings(*names: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command a flag for each named setting, and all the settings as its first argument."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        def run(**arguments: Any) -> None:
            flags = {name: arguments.pop(name) for name in names}
            if flags.get("workspace") == "":  # as from an unset shell variable
                del flags["workspace"]
            command(
                load(**{name: value for name, value in flags.items() if value not in (None, False)}),
                **arguments,
            )

        own = list(inspect.signature(command).parameters.values())[1:]
        parameters = [*(each.replace(kind=each.KEYWORD_ONLY) for each in own), *map(_flag, names)]
        run.__name__, run.__doc__ = command.__name__, command.__doc__
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        return run

    return decorate


def _flag(name: str) -> inspect.Parameter:
    field = Settings.model_fields[name]
    origin = get_origin(field.annotation)
    # Values stay text here, so that the settings check them and word every error.
    several = list in map(get_origin, (field.annotation, *get_args(field.annotation)))
    kind: Any = bool if field.annotation is bool else list[str] | None if several else str | None
    metavar = "|".join(get_args(field.annotation)) if origin is Literal else None
    option = typer.Option(
        f"--{name.replace('_', '-')}", description=field.description, metavar=metavar, show_default=False
    )
    return inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=False if kind is bool else None,
        annotation=Annotated[kind, option],
    )
