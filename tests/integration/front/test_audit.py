"""The audit trail, metrics, and the REST routes."""

import csv
import io
import json
import subprocess

import jsonschema
from prometheus_client.parser import text_string_to_metric_families

from orchestrator.state.database import opened
from tests.harness import FUMEHOOD, KEY, environment, eventually, over_http
from tests.integration.front.vm import bearer


def test_each_call_has_one_record_with_no_content_that_survives_a_kill(own_vm):
    vm = own_vm("--log-level", "debug")
    vm.rest(KEY, "write_file", path="notes.txt", content="private-content")
    vm.rest(KEY, "exec_command", cmd="cat notes.txt; exit 3 # private-command", env={"A": "private-value"})
    vm.rest(KEY, "edit_file", path="notes.txt", old_text="private-absent", new_text="")
    vm.rest(KEY, "private-name")
    vm.process.kill()
    records = vm.audit("--kind", "call")
    assert [(each["action"], each["outcome"] == "ok") for each in records] == [
        ("write_file", True),
        ("exec_command", True),
        ("edit_file", False),
        ("unknown", False),
    ]
    assert (records[0]["detail"]["path"], records[1]["detail"]["exit_code"]) == ("notes.txt", 3)
    assert (records[1]["caller"], records[1]["workspace"], records[1]["session"][:2]) == (
        "default",
        "main",
        "s-",
    )
    assert "private-" not in json.dumps(records) + vm.log
    assert {file.stat().st_mode & 0o777 for file in vm.state.glob("state.db*")} == {0o600}


def test_an_egress_decision_is_recorded_and_counted(own_vm):
    vm = own_vm(allow="allowed.test")
    vm.rest(KEY, "exec_command", cmd="curl -s http://denied.test/private-path")
    record = vm.audit("--kind", "egress")[-1]
    assert (record["outcome"], record["detail"]["host"], record["workspace"]) == (
        "denied",
        "denied.test",
        "main",
    )
    assert "private-path" not in json.dumps(record)
    assert 'fumehood_egress_total{outcome="denied"}' in vm.http.get("/metrics", headers=bearer(KEY)).text


def test_the_trail_is_bounded_and_a_locked_database_holds_up_no_call(own_vm):
    vm = own_vm(audit_max_records=20, toolsets="admin")
    with opened(vm.state) as database:
        database.execute("BEGIN IMMEDIATE")
        for number in range(60):
            assert vm.rest(KEY, "get_metrics", path=str(number)).status_code == 400
        database.execute("COMMIT")

        def paths():
            vm.rest(KEY, "get_metrics")
            rows = database.execute("SELECT detail ->> 'path' FROM audit").fetchall()
            return len(rows) <= 25 and [row[0] for row in rows if row[0]]

        kept = eventually(paths)
    assert kept == [str(number) for number in range(60 - len(kept), 60)]


def test_a_server_that_is_killed_while_the_database_is_locked_loses_no_record(own_vm):
    vm = own_vm(toolsets="admin")
    with opened(vm.state) as database:
        database.execute("BEGIN IMMEDIATE")
        for number in range(5):
            vm.rest(KEY, "get_metrics", path=str(number))
        vm.process.kill()
        vm.process.wait()
    assert [each["detail"]["path"] for each in vm.audit("--kind", "call")] == list("01234")


def test_exports_keep_hostile_text_as_text_and_say_when_they_are_cut(own_vm):
    vm = own_vm()
    with opened(vm.state) as database:
        database.execute("INSERT INTO audit VALUES (NULL, 1, 'call', 'x', '=1+1', NULL, NULL, NULL, '{}')")
    vm.rest(KEY, "get_metrics", path='a\n\x1b[2J,"forged')
    first, second = csv.DictReader(io.StringIO(vm.cli("audit", "--format", "csv").stdout))
    assert (first["outcome"], json.loads(second["detail"])["path"]) == ("'=1+1", 'a\n\x1b[2J,"forged')
    text = vm.cli("audit", "--since", "1h").stdout
    assert (text.count("\n"), "\x1b" in text) == (1, False)

    cut = vm.cli("audit", "--json", "--max-bytes", 250)
    assert [json.loads(line)["id"] for line in cut.stdout.splitlines()] == [1]
    assert "cut at --max-bytes 250, after 1 records" in cut.stderr


def test_refusals_that_are_left_out_of_the_trail_are_still_counted(own_vm):
    vm = own_vm()
    vm.rest(
        KEY, "exec_command", cmd="for _ in {1..300}; do : </dev/tcp/loop.test/80; done", yield_time_ms=40_000
    )
    vm.control("stop", names=None)
    records = vm.audit("--kind", "egress", "-n", "1000")
    assert len(records) < 150
    assert sum(1 + each["detail"].get("skipped", 0) for each in records) == 300
    assert 'fumehood_egress_total{outcome="denied"} 300' in vm.http.get("/metrics", headers=bearer(KEY)).text


def test_follow_shows_the_last_records_and_then_new_ones(vm):
    key = vm.new_key("followed")
    vm.rest(key, "get_metrics")
    command = [*FUMEHOOD, "audit", "--state-dir", vm.state, "--caller", "followed", "-n", "1", "--follow"]
    with subprocess.Popen(command, env=environment(), stdout=subprocess.PIPE, text=True) as follower:
        try:
            assert " get_metrics ok " in follower.stdout.readline()
            vm.rest(key, "get_audit_log")
            assert " get_audit_log ok " in follower.stdout.readline()
        finally:
            follower.kill()


def test_metrics_are_for_prometheus_and_name_no_caller(vm):
    key = vm.new_key("measured")
    vm.rest(key, "get_metrics")
    text = vm.http.get("/metrics", headers=bearer(key)).text
    samples = {
        (each.name, *each.labels.values()): each.value
        for family in text_string_to_metric_families(text)
        for each in family.samples
    }
    assert samples["fumehood_calls_total", "ok", "get_metrics"] >= 1
    assert samples["fumehood_call_seconds_bucket", "+Inf"] == samples["fumehood_call_seconds_count",]
    assert "measured" not in text
    assert vm.rest(key, "get_metrics").json()["metrics"]["calls_total.get_metrics.ok"] >= 1
    assert vm.http.get("/metrics", headers=bearer(vm.new_key(tools="files"))).status_code == 403


def test_the_audit_tool_pages(vm):
    key = vm.new_key()
    for _ in range(3):
        vm.rest(key, "get_metrics")
    first = vm.rest(key, "get_audit_log", action="get_metrics", limit=2).json()
    rest = vm.rest(key, "get_audit_log", action="get_metrics", before=first["next_before"]).json()
    assert (len(first["records"]), len(rest["records"]), rest["next_before"]) == (2, 1, None)


def test_the_audit_tool_shows_a_ticket_only_its_own_workspaces(own_vm):
    vm = own_vm(toolsets="admin", workspaces={"open": {}, "closed": {}})
    for name in ("open", "closed"):
        vm.rest(KEY, "read_file", workspace=name, path=f"{name}.txt", start_line="never")
        vm.rest(KEY, "read_file", workspace=name, path=f"{name}.txt")
    url = vm.http.post("/tickets", headers=bearer(KEY), json={"workspaces": ["open"]}).json()["url"]
    with over_http(url, None) as client:
        seen = client.call("get_audit_log").text
    assert ("open.txt" in seen, "closed" in seen) == (True, False)


def test_openapi_is_the_callers_catalog_and_describes_real_answers(vm):
    for key in (KEY, vm.new_key(tools="list_dir,exec_command", workspaces="site")):
        document = vm.http.get("/openapi.json", headers=bearer(key)).json()
        assert [path.removeprefix("/tools/") for path in document["paths"]] == list(vm.listed(key))
    for tool, arguments in {"list_dir": {}, "exec_command": {"cmd": "true"}}.items():
        schema = document["paths"][f"/tools/{tool}"]["post"]["responses"]["200"]["content"][
            "application/json"
        ]["schema"]
        jsonschema.validate(
            vm.rest(key, tool, **arguments).json(), schema | {"components": document["components"]}
        )
    refused = [
        vm.rest(key, "write_file", path="x", content=""),
        vm.rest(key, "nope"),
        vm.rest(key, "exec_command"),
    ]
    assert [each.status_code for each in refused] == [403, 404, 400]
    assert vm.http.post("/tools/list_dir", content="{}", headers=bearer(key)).status_code == 415
