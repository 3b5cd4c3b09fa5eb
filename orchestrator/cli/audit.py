"""`fumehood audit`."""

import csv
import io
import json
import signal
import sys
import time
from collections.abc import Iterator
from enum import StrEnum
from typing import Annotated

import typer
from pydantic import TypeAdapter, ValidationError

from orchestrator.agent.errors import Refusal
from orchestrator.agent.peer import Json
from orchestrator.cli.moments import moment
from orchestrator.cli.options import STATE, with_settings
from orchestrator.policy.settings import Settings
from orchestrator.policy.values import Size
from orchestrator.state import audit as trail
from orchestrator.state.database import FILE, opened

app = typer.Typer()

FOLLOW_SECONDS = 0.25
BATCH = 2000  # records read at once, so that a slow reader never holds the database open
FORMULA_STARTS = ("=", "+", "-", "@")

Text = Annotated[str | None, typer.Option(description="Only records with this value.")]


class Format(StrEnum):
    TEXT = "text"
    JSONL = "jsonl"
    CSV = "csv"


@app.command()
@with_settings(*STATE)
def audit(
    settings: Settings,
    kind: Annotated[str | None, typer.Option(metavar="call|egress|key|operator")] = None,
    action: Annotated[
        str | None, typer.Option("--action", "--tool", description="Such as a tool's name.")
    ] = None,
    outcome: Annotated[
        str | None, typer.Option(description="ok, an error's code, allowed or denied.")
    ] = None,
    caller: Annotated[str | None, typer.Option("--caller", "--key", description="A key's name.")] = None,
    in_workspace: Annotated[
        str | None, typer.Option("--workspace", description="A workspace's name.")
    ] = None,
    session: Text = None,
    since: Annotated[str | None, typer.Option(description="A span such as 2h, or a date.")] = None,
    until: Annotated[str | None, typer.Option(description="The same.")] = None,
    last: Annotated[
        int | None, typer.Option("--last", "-n", ge=1, le=10**9, description="Only the newest.")
    ] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", description="Go on showing new records.")] = False,
    style: Annotated[Format, typer.Option("--format", case_sensitive=False)] = Format.TEXT,
    as_json: Annotated[bool, typer.Option("--json", description="Short for --format jsonl.")] = False,
    max_bytes: Annotated[str, typer.Option(description="Stop before the output passes this size.")] = "256m",
) -> None:
    """Show, follow or export the audit trail, oldest first."""
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # as when piped into `head`
    try:
        room = TypeAdapter(Size).validate_python(max_bytes)
    except ValidationError:
        raise Refusal("INVALID_ARGUMENT", "--max-bytes: write a size such as 10m.") from None
    filters: Json = {"kind": kind, "action": action, "outcome": outcome, "caller": caller, "session": session}
    filters["workspace"] = in_workspace
    filters |= {
        name: moment(f"--{name}", at, -1) for name, at in {"since": since, "until": until}.items() if at
    }
    if not (settings.state_dir / FILE).exists():
        typer.echo(f"fumehood: no server has used {settings.state_dir} yet. Check --state-dir.", err=True)
    style = Format.JSONL if as_json else style
    header = _csv(trail.COLUMNS) if style is Format.CSV else ""
    sys.stdout.write(header)
    room -= len(header)
    for count, record in enumerate(_records(settings, filters, last, follow)):
        line = _line(record, style)
        if (room := room - len(line.encode())) < 0:
            typer.echo(
                f"fumehood: the export was cut at --max-bytes {max_bytes}, after {count} records. Raise that, or "
                f"go on with --since {record['time']}.",
                err=True,
            )
            return
        sys.stdout.write(line)


def _records(settings: Settings, filters: Json, last: int | None, follow: bool) -> Iterator[Json]:
    trail.recover(settings.state_dir)
    with opened(settings.state_dir) as database:
        after = 0
        for record in trail.read(database, limit=last, newest_first=True, **filters) if last else ():
            after = record["id"] - 1
        while True:
            newest = trail.newest_id(database)
            batch = list(trail.read(database, after=after, before=newest + 1, limit=BATCH, **filters))
            yield from batch
            after = batch[-1]["id"] if len(batch) == BATCH else newest
            if len(batch) < BATCH:
                if not follow:
                    return
                sys.stdout.flush()
                time.sleep(FOLLOW_SECONDS)


def _line(record: Json, style: Format) -> str:
    if style is Format.JSONL:
        return json.dumps(record) + "\n"
    if style is Format.CSV:
        return _csv(
            tuple(json.dumps(value) if isinstance(value, dict) else value for value in record.values())
        )
    fields = [_plain(record[name] or "-") for name in trail.COLUMNS[1:-1]]
    return (
        " ".join([*fields, *(f"{name}={_plain(value)}" for name, value in record["detail"].items())]) + "\n"
    )


def _plain(value: object) -> str:
    """Callers choose paths and hosts, and must not be able to forge a line or steer the terminal."""
    text = str(value)
    return text if text.isprintable() and " " not in text else repr(text)


def _csv(cells: tuple[object, ...]) -> str:
    line = io.StringIO()
    # A spreadsheet would run a cell that starts like a formula.
    csv.writer(line).writerow(
        f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(FORMULA_STARTS) else cell
        for cell in cells
    )
    return line.getvalue()
