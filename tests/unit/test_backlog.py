"""Audit records between the answer and the database."""

import contextlib

import pytest

from orchestrator.state import audit, backlog, database


@pytest.fixture
def state(tmp_path):
    with database.opened(tmp_path) as opened:
        yield opened


def recovered(folder, state):
    audit.recover(folder, state)
    return [record["action"] for record in audit.read(state)]


def test_what_an_ended_server_left_is_added_once_and_a_running_ones_is_left_alone(tmp_path, state):
    stored, *waiting = (audit.row("call", name, path="a\n\0é") for name in ("stored", "second", "third"))
    with contextlib.closing(backlog.Backlog(tmp_path)) as running:
        running.add(audit.row("call", "drained", path="x" * 250))
        running.drain(lambda row: None)
        for row in (stored, *waiting):
            running.add(row)
        audit.write(state, stored)  # as if killed just after this
        assert recovered(tmp_path, state) == ["stored"]
    assert recovered(tmp_path, state) == ["stored", "second", "third"]
    assert not list(tmp_path.glob(f"{backlog.PREFIX}*"))


def test_a_backlog_outlasts_a_busy_database_and_a_torn_line(tmp_path, state):
    line = b'[1.5,"call","whole","ok",null,null,null,"{}"]\n'
    (tmp_path / f"{backlog.PREFIX}00").write_bytes(line + b"7\n[]\n" + line[:20])
    state.execute("PRAGMA busy_timeout = 0")
    with database.opened(tmp_path) as other:
        other.execute("BEGIN IMMEDIATE")
        assert recovered(tmp_path, state) == []
    assert recovered(tmp_path, state) == ["whole"]
