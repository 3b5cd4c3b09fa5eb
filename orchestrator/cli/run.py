"""`fumehood run`."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
import uvloop
from pydantic import BaseModel, ValidationError
from typer.core import TyperCommand

from orchestrator.agent.errors import Refusal
from orchestrator.cli import logs, review
from orchestrator.cli.job import summary
from orchestrator.cli.job.outputs import Output
from orchestrator.cli.job.work import Job, Run
from orchestrator.cli.options import SANDBOX, with_settings
from orchestrator.cli.terminal import OWN_FAILURE
from orchestrator.policy.egress import HostRule, Mode
from orchestrator.policy.settings import Settings
from orchestrator.policy.values import Listed, SecondsOrZero

app = typer.Typer()
LONGEST_SECONDS = 365 * 86400  # of a session: only the job's own time-out may end it


class _OwnFailures(TyperCommand):
    """Every other exit code is the job's, so a mistyped flag or setting must not look like one."""

    def make_context(self, *arguments: Any, **options: Any) -> Any:
        try:
            return super().make_context(*arguments, **options)
        except Exception as error:
            if getattr(error, "exit_code", 0):
                error.exit_code = OWN_FAILURE  # type: ignore[attr-defined]
            raise

    def invoke(self, context: Any) -> Any:
        try:
            return super().invoke(context)
        except typer.Exit:
            raise
        except Exception as error:
            review.say(f"fumehood: {error.message if isinstance(error, Refusal) else repr(error)}")
            raise typer.Exit(OWN_FAILURE) from None


class _Values(BaseModel):
    timeout: SecondsOrZero
    setup_egress: Mode | None
    setup_allow: Listed[HostRule]


def _option(help: str, metavar: str, *names: str) -> Any:
    return typer.Option(*names, description=help, metavar=metavar, show_default=False)


@app.command(cls=_OwnFailures, context_settings={"allow_interspersed_args": False})
@with_settings(*SANDBOX, "isolated")
def run(
    settings: Settings,
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...")],
    patch: Annotated[Path | None, _option("Write the job's changes here, for `git apply`.", "FILE")] = None,
    report: Annotated[Path | None, _option("Write a JSON report here.", "FILE")] = None,
    summary_file: Annotated[
        Path | None, _option("Write the report here as Markdown.", "FILE", "--summary")
    ] = None,
    timeout: Annotated[
        str, _option("End the job after this long. Default: 1h. 0 for no limit.", "TIME")
    ] = "1h",
    setup: Annotated[str | None, _option("A shell command to run first, with its own egress.", "CMD")] = None,
    setup_egress: Annotated[
        str | None, _option("Default: public, or allowlist with --setup-allow.", "none|allowlist|public")
    ] = None,
    setup_allow: Annotated[
        list[str] | None, _option("A host that only the set-up may reach.", "HOST")
    ] = None,
    artifact: Annotated[list[str] | None, _option("A file, folder or glob to bring out.", "PATH")] = None,
    artifact_dir: Annotated[Path, _option("Where they go. Default: fumehood-artifacts.", "DIR")] = Path(
        "fumehood-artifacts"
    ),
    allow_path: Annotated[
        list[str] | None, _option("A protected path or CI definition that the patch may change.", "GLOB")
    ] = None,
) -> None:
    """Run one job in a sandbox. Exits as the job does; with 124 on a time-out, and 125 if Fumehood fails."""
    values = _checked(timeout=timeout, setup_egress=setup_egress, setup_allow=setup_allow or [])
    named = {"--patch": patch, "--report": report, "--summary": summary_file}
    outputs = {flag: Output(flag, path, settings.workspace) for flag, path in named.items() if path}
    for output in outputs.values():
        output.check()
    job = Job(
        command=command,
        seconds=values.timeout,
        setup=setup,
        setup_egress=values.setup_egress or ("allowlist" if values.setup_allow else "public"),
        setup_allow=values.setup_allow,
        patch=outputs.get("--patch"),
        allowed_paths=allow_path or [],
        artifacts=artifact or [],
        artifact_folder=Output("--artifact-dir", artifact_dir, settings.workspace),
        reported=bool(report or summary_file),
    )
    history = settings.history or settings.isolated or bool(patch)
    work = Run(job)
    sys.stderr = work.stderr
    logs.configure(settings.log_level if "log_level" in settings.model_fields_set else "error")
    try:
        uvloop.run(
            work.perform(
                settings.model_copy(update={"spares": 0, "max_age": LONGEST_SECONDS, "history": history})
            )
        )
    except Refusal as refusal:
        work.report |= {"status": "error", "exit_code": OWN_FAILURE, "error": refusal.message}
    for line in filter(None, (*work.report["notices"], work.report["error"])):
        review.say(f"fumehood: {line}")
    if report:
        outputs["--report"].write(json.dumps(work.report, indent=2).encode() + b"\n")
    if summary_file:
        outputs["--summary"].write(summary.markdown(work.report).encode())
    raise typer.Exit(work.report["exit_code"])


def _checked(**values: object) -> _Values:
    try:
        return _Values.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        flag = str(problem["loc"][0]).replace("_", "-")
        raise Refusal(
            "INVALID_ARGUMENT", f"--{flag}: {problem['msg'].removeprefix('Value error, ')}."
        ) from None
