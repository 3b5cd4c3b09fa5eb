"""Audit records between the answer and the database."""

import contextlib
import errno

import pytest

from orchestrator.state import audit, backlog, database


@pytest.fixture
def state(tmp_path):
    with database.opened(tmp_path) as opened:
        yield opened


def recovered(folder, state):
    audit.recover(folder)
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
    (tmp_path / f"{backlog.PREFIX}00").write_bytes(
        line + b'7\n[1.5,"call",[],"ok",null,null,null,"{}"]\n' + line[:20]
    )
    with database.opened(tmp_path) as other:
        other.execute("BEGIN IMMEDIATE")
        assert recovered(tmp_path, state) == []
    assert recovered(tmp_path, state) == ["whole"]


def test_rows_that_the_disk_has_no_room_for_are_counted_until_they_are_stored(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    stored = []
    with contextlib.closing(backlog.Backlog(tmp_path)) as running:
        running.add(("saved",))
        monkeypatch.setattr(backlog.os, "pwrite", full)
        running.add(("held",))
        assert running.unsaved == 1
        running.drain(stored.append)
        assert (stored, running.unsaved) == ([("saved",), ("held",)], 0)
