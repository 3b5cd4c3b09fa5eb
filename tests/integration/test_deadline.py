"""No call blocks until its client gives up. The servers here wait for seconds, not the usual 44."""

import json
import secrets

from tests.harness import eventually, hasty, over_stdio

LONG = {"cmd": "echo ran >> runs; sleep 300", "yield_time_ms": 600_000}


def test_a_call_during_a_build_answers_with_progress_and_never_runs(workspace, tmp_path):
    messages = []

    async def progress(done, total, message):
        messages.append(message)

    def is_ready():
        reply = client.attempt("list_dir", progress=progress)
        # The build may end just before the call's time does.
        assert not reply.failed or reply["error"]["code"] in ("NOT_READY", "TIMEOUT")
        return not reply.failed

    build = {"FUMEHOOD_SETUP_COMMANDS": json.dumps([f"sleep 12; echo {secrets.token_hex()} > /built"])}
    with over_stdio(workspace, tmp_path / "state", "--spares", 0, command=hasty(3, 1), env=build) as client:
        assert client.refused("exec_command", **LONG, progress=progress)["code"] == "NOT_READY"
        eventually(is_ready, 120)
    assert any("Preparing" in message for message in messages)
    assert not (workspace / "runs").exists()


def test_a_long_command_answers_before_the_deadline_and_runs_on(workspace, tmp_path):
    with over_stdio(workspace, tmp_path / "state", "--spares", 0, command=hasty(48, 46)) as client:
        assert client.call("exec_command", **LONG)["status"] == "running"
        eventually(lambda: (workspace / "runs").exists() and (workspace / "runs").read_text() == "ran\n")
