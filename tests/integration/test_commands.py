"""What a command does, through a real client and a real sandbox."""

import json
import re

import pytest

from tests.harness import CHECKOUT, eventually

STUBBORN = "sh -c 'trap \"\" TERM; while :; do echo x >> {0}; sleep 0.02; done'"


def still_writing(client, name):
    client.sh(f"rm -f {name}; sleep 0.3")
    return (client.workspace / name).exists()


def test_the_default_image_has_the_projects_python_and_node(client):
    python = (CHECKOUT / ".python-version").read_text().strip()
    versions = client.sh(
        "python3 -m venv /tmp/new && /tmp/new/bin/python -V && node -v && npm -v"
    ).splitlines()
    assert (versions[0].rpartition(".")[0], versions[1].partition(".")[0]) == (f"Python {python}", "v26")


def test_a_failing_command_is_a_normal_result_in_both_halves(client):
    reply = client.run("echo out; echo err >&2; exit 3")
    assert (reply["status"], reply["exit_code"], reply["stdout"], reply["stderr"]) == (
        "exited",
        3,
        "out\n",
        "err\n",
    )
    assert not reply["timed_out"]
    assert not reply["truncated"]
    assert reply.text == "exited 3\nout\nstderr:\nerr"


@pytest.mark.parametrize(
    "text", ["a'b\"c", "$HOME `id` \\n", "line 1\n\n  line 2", "é☃🙂", "x" * 300_000], ids=len
)
def test_a_command_arrives_as_typed(client, text):
    client.sh(f"cat > typed <<'END'\n{text}\nEND")
    assert (client.workspace / "typed").read_text() == f"{text}\n"


def test_workdir_env_and_stdin_apply_to_one_command_only(client):
    (client.workspace / "a 'b\nc").mkdir()
    out = client.sh(
        'basename "$PWD"; echo "$X"; cat; export Y=1', workdir="a 'b\nc", env={"X": "$1"}, stdin="in"
    )
    assert out == "a 'b\nc\n$1\nin"
    assert client.sh('ls -d a*c >/dev/null && echo "[$X$Y]$#"; cat') == "[]0\n"


def test_a_workdir_outside_the_workspace_is_refused(client):
    assert "workspace" in client.refused("exec_command", cmd="pwd", workdir="../etc")["message"]


def test_a_command_inherits_only_its_three_descriptors(client):
    assert client.sh("for n in 3 4 5 6 7 8 9; do [ -e /proc/$$/fd/$n ] && echo $n; done; true") == ""


def test_a_background_process_does_not_hold_up_the_result(client):
    reply = client.run("sleep 3001 & echo hi")
    assert (reply["status"], reply["stdout"], reply["remaining_processes"]) == ("exited", "hi\n", 1)
    assert "remain" in reply.text
    assert client.call("kill_command", command_id=reply["command_id"])["remaining_processes"] == 0


@pytest.mark.parametrize("form", ["{0}", "setsid {0} & wait", "(setsid {0} >/dev/null 2>&1 &); sleep 100"])
def test_a_time_out_ends_the_whole_tree_and_no_other_command(client, form):
    other = client.run(STUBBORN.format("other"), yield_time_ms=0)
    reply = client.run("echo partial; " + form.format(STUBBORN.format("mine")), timeout_ms=2500)
    assert (reply["status"], reply["timed_out"], reply["stdout"]) == ("timeout", True, "partial\n")
    assert (client.workspace / "mine").exists()
    assert not still_writing(client, "mine")
    eventually(lambda: still_writing(client, "other"))
    assert (
        client.call("kill_command", command_id=other["command_id"], wait_ms=50, kill_wait_ms=20_000)["status"]
        == "terminated"
    )
    assert not still_writing(client, "other")


def test_cancelling_the_call_ends_the_whole_tree_and_keeps_its_output(client):
    call = client.begin(
        "exec_command", cmd=f": cancelled; echo partial; (setsid {STUBBORN.format('mine')} &); sleep 100"
    )
    eventually((client.workspace / "mine").exists)
    call.cancel()

    def gone():
        (mine,) = (each for each in client.call("list_commands")["commands"] if ": cancelled" in each["cmd"])
        return mine["status"] == "terminated" and not mine["remaining_processes"] and mine

    ended = eventually(gone)
    assert not still_writing(client, "mine")
    assert client.call("write_stdin", command_id=ended["command_id"])["stdout"] == "partial\n"


def test_long_output_keeps_head_and_tail_and_pages_the_rest(client):
    whole = "".join(f"{n}\n" for n in range(1, 300_001))
    reply = client.run("seq 300000; echo FAILED >&2; exit 1")
    assert (reply["exit_code"], reply["stderr"], reply["truncated"]) == (1, "FAILED\n", True)
    assert max(len(reply.text), len(json.dumps(reply))) < 32_000
    head, omitted, tail = re.fullmatch(
        r"(.*)\n\[\.\.\. (\d+) bytes.*?\]\n(.*)", reply["stdout"], re.S
    ).groups()
    assert int(omitted) == reply["stdout_omitted_bytes"] == len(whole) - len(head) - len(tail)
    assert whole.startswith(head)
    assert whole.endswith(tail)
    assert f'read_output(output_ref="{reply["output_ref"]}", offset={len(head)})' in reply.text
    paged, offset = head, len(head)
    while offset is not None:
        page = client.call("read_output", output_ref=reply["output_ref"], offset=offset, limit=500_000)
        paged, offset = paged + page["content"], page["next_offset"]
    assert paged == whole


def test_binary_output_stays_within_the_bound(client):
    reply = client.run("head -c 200000 /dev/urandom; head -c 200000 /dev/zero >&2")
    assert max(len(json.dumps(reply.text)), len(json.dumps(reply))) < 32_000


def test_a_flood_is_kept_within_a_bound_while_other_calls_answer(client):
    flood = client.run("yes", yield_time_ms=0)

    def page():
        return client.call("read_output", output_ref=flood["command_id"], offset=5 << 20, limit=10)

    eventually(lambda: page()["total_bytes"] > 200 << 20, 120)
    assert client.sh("echo hi") == "hi\n"
    skipped = page()
    assert skipped["total_bytes"] - skipped["offset"] <= 4 << 20
    assert skipped["dropped_bytes"] == skipped["offset"] - (5 << 20)
    assert int(client.sh("cut -d' ' -f2 /proc/$PPID/statm")) * 4096 < 150 << 20


def test_colour_codes_and_progress_redraws_are_dropped(client):
    reply = client.run(r"printf '\033[1;31mred\033[0m\n1%%\r50%%\r100%%\ncrlf\r\n'")
    assert reply["stdout"] == "red\n100%\ncrlf\r\n"
    assert "\x1b[1;31m" in client.call("read_output", output_ref=reply["output_ref"])["content"]


def test_a_terminal_is_real_and_takes_typing(client):
    cmd = '[ -t 0 ] && : </dev/tty && read -r name && echo "hello $name"; sleep 100'
    name = client.run(cmd, tty=True, yield_time_ms=0)["command_id"]
    seen = [client.call("write_stdin", command_id=name, chars="you\n", yield_time_ms=0)["stdout"]]
    eventually(
        lambda: (
            seen.append(client.call("write_stdin", command_id=name, yield_time_ms=50)["stdout"])
            or "".join(seen).replace("\r", "") == "you\nhello you\n"
        )
    )
    ended = client.call("write_stdin", command_id=name, chars="\x03", yield_time_ms=20_000)
    assert (ended["status"], ended["exit_code"]) == ("exited", 130)


def test_typing_into_a_command_with_no_terminal_names_the_remedy(client):
    name = client.run("sleep 100", yield_time_ms=0)["command_id"]
    assert "tty=true" in client.refused("write_stdin", command_id=name, chars="x")["message"]


def test_no_pager_or_editor_waits(client):
    setup = "cd $(mktemp -d) && git init -q && git config user.name a && git config user.email a@example.com"
    reply = client.run(f'{setup} && git commit -q --allow-empty -m "$(seq 500)" && git log', tty=True)
    assert (reply["exit_code"], reply["stdout"].split()[-1]) == (0, "500")
    assert client.run(f"{setup} && git commit --allow-empty", tty=True)["exit_code"] == 1


def test_a_script_in_the_temporary_folder_runs(client):
    assert client.sh("f=$(mktemp); printf '#!/bin/sh\\necho ran' >$f; chmod +x $f; $f") == "ran\n"


def test_commands_run_side_by_side(client):
    first = client.begin(
        "exec_command", cmd="touch a; until [ -e b ]; do sleep 0.02; done", yield_time_ms=30_000
    )
    client.sh("touch b; until [ -e a ]; do sleep 0.02; done")
    assert first.result()["exit_code"] == 0


def test_a_long_call_sends_progress_and_then_returns_running(client):
    ticks = []

    async def progress(done, total, message):
        ticks.append(done)

    reply = client.call(
        "exec_command", cmd="sleep 90; echo done", timeout_ms=0, yield_time_ms=2500, progress=progress
    )
    assert (reply["status"], reply["exit_code"]) == ("running", None)
    assert reply["command_id"] in reply.text
    assert ticks
    assert ticks == sorted(set(ticks))


def test_numbers_booleans_and_objects_may_be_sent_as_strings(client):
    reply = client.call(
        "exec_command", cmd="[ -t 1 ] && echo $A", tty="true", timeout_ms="9000", env='{"A": 1}'
    )
    assert reply["stdout"] == "1\n"


def test_a_bad_argument_names_itself_and_the_right_ones(client):
    error = client.refused("exec_command", command="ls")
    assert error["code"] == "INVALID_ARGUMENT"
    assert "command: " in error["message"]
    assert "takes: cmd" in error["message"]


def test_threads_multiprocessing_and_localhost_work_with_no_network(client):
    (client.workspace / "work.py").write_text(
        "import asyncio, multiprocessing, socket\n"
        "if __name__ == '__main__':\n"
        "    print(asyncio.run(asyncio.to_thread(abs, -1)), multiprocessing.Pool(2).map(abs, [-2, -3]))\n"
        "    server = socket.create_server(('localhost', 0))\n"
        "    socket.create_connection(('localhost', server.getsockname()[1])).sendall(b'hi')\n"
        "    print(server.accept()[0].recv(2), socket.gethostbyname(socket.gethostname())[:4])\n"
    )
    assert client.sh("python3 work.py") == "1 [2, 3]\nb'hi' 127.\n"
