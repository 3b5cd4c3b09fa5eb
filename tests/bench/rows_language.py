"""A warm `go_to_definition`, and what the toolset costs a session that does not use it."""

import ast
import contextlib
import dataclasses
import itertools
import json
import random
import re
import shutil
import subprocess
from pathlib import Path

import docker

from orchestrator.engines import images
from orchestrator.policy.languages import BUILT_IN
from tests.bench.frame import Bench, Row, django, race, small

FILE = "django/db/models/query.py"
NAMES = r"\b(?:router|transaction|connections|DeferredAttribute|resolve_callables|partition)\b(?=[.(])"
TURNS = 50  # these ratios are near their targets, and the machine's speed drifts within a second
STARTS = 5  # of both language servers: one process can be a tenth slower than the next
ALONE = "the same server, called directly"


class Direct:
    """The thinnest LSP client, on the same server in the same image."""

    def __init__(self, bench, image, workspace):
        entry = BUILT_IN["basedpyright"]
        command = ["docker", "run", "-i", "--rm", "--network", "none", "--log-driver", "none"]
        command += ["-v", f"{workspace}:/workspace:ro", image, *entry["command"].split()]
        self.process = bench.start(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        bench.callback(self.process.stdin.close)
        self.numbers = itertools.count()
        # With diagnostics on request, as under Fumehood, so that neither side checks files in the background.
        offered = {"textDocument": {"diagnostic": {"dynamicRegistration": True}}}
        folders = [{"uri": "file:///workspace", "name": "workspace"}]
        self.request(
            "initialize", capabilities=offered, rootUri="file:///workspace", workspaceFolders=folders
        )
        self.send(method="initialized", params={})
        self.send(method="workspace/didChangeConfiguration", params={"settings": entry["settings"]})

    def send(self, **message):
        body = json.dumps({"jsonrpc": "2.0", **message}).encode()
        self.process.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        self.process.stdin.flush()

    def request(self, method, **params):
        self.send(id=(number := next(self.numbers)), method=method, params=params)
        while True:
            length = int(self.process.stdout.readline().split(b":")[1])
            self.process.stdout.readline()
            message = json.loads(self.process.stdout.read(length))
            if "method" not in message and message["id"] == number:
                return message["result"]
            if "method" in message and "id" in message:
                self.send(id=message["id"], result=None)


def _each_place_once(client, direct, workspace):
    """Calls of a method or a function, in files that both servers have open."""
    asked = []
    for path in sorted((workspace / "django/db/models").glob("*.py")):
        name, text = str(path.relative_to(workspace)), path.read_text()
        defined = {node.name for node in ast.walk(ast.parse(text)) if isinstance(node, ast.FunctionDef)}
        document = {"uri": f"file:///workspace/{name}"}
        if name != FILE:
            opened = document | {"languageId": "python", "version": 1, "text": text}
            direct.send(method="textDocument/didOpen", params={"textDocument": opened})
        direct.request("textDocument/documentSymbol", textDocument=document)
        client.call("get_document_symbols", path=name)
        for node in ast.walk(ast.parse(text)):
            match node:
                case ast.Call(
                    func=ast.Attribute(value=ast.Name(id="self"), attr=word) | ast.Name(id=word)
                ) if word in defined:
                    asked.append((name, document, node.func.end_lineno - 1, node.func.end_col_offset - 1))
    random.Random(0).shuffle(asked)
    found = [{}, {}]

    def ours(n):
        path, _, line, column = asked[n]
        reply = client.call("go_to_definition", path=path, line=line + 1, column=column + 1)
        found[0][n] = {each["line"] - 1 for each in reply["locations"]}

    def theirs(n):
        _, document, line, column = asked[n]
        at = {"textDocument": document, "position": {"line": line, "character": column}}
        found[1][n] = {
            each["range"]["start"]["line"] for each in direct.request("textDocument/definition", **at) or ()
        }

    mine, alone = race(ours, theirs, count=min(1000, len(asked) - 1), gap=0.01, turns=TURNS)
    assert found[0] == found[1]
    assert sum(map(bool, found[0].values())) > 0.9 * len(mine)
    work = "A warm `go_to_definition` in Django, each place once, 10 ms apart"
    return Row(work, mine, ALONE, alone, 1 / 1.5, charted=True)


def _definitions(bench, image):
    workspace = shutil.copytree(django(), bench.folder() / "django")
    text = (workspace / FILE).read_text()
    places = [
        (line, found.start())
        for line, content in enumerate(text.split("\n"))
        for found in re.finditer(NAMES, content.partition("#")[0])
        if content[found.start() - 1] != "."
    ]
    client, direct = bench.fumehood(workspace, "--toolsets", "language"), Direct(bench, image, workspace)
    document = {"uri": f"file:///workspace/{FILE}"}
    opened = document | {"languageId": "python", "version": 1, "text": text}
    direct.send(method="textDocument/didOpen", params={"textDocument": opened})

    def ours(n):
        line, column = places[n % len(places)]
        assert client.call("go_to_definition", path=FILE, line=line + 1, column=column + 1)["locations"]

    def theirs(n):
        position = dict(zip(("line", "character"), places[n % len(places)], strict=True))
        assert direct.request("textDocument/definition", textDocument=document, position=position)

    race(ours, theirs, count=2 * len(places))  # to warm both
    yield _each_place_once(client, direct, workspace)
    mine, alone = race(ours, theirs, count=300, gap=0.01, turns=TURNS)
    yield Row("The same, repeating a few places in one file", mine, ALONE, alone, 1 / 1.5, charted=True)

    def ours_after_an_edit(n):
        (workspace / FILE).write_text(f"{text}edit_{n} = {n}\n")
        ours(n)

    def theirs_after_an_edit(n):
        changes = {"textDocument": document | {"version": next(direct.numbers)}}
        changes["contentChanges"] = [{"text": f"{text}edit_{n} = {n}\n"}]
        direct.send(method="textDocument/didChange", params=changes)
        theirs(n)

    mine, alone = race(ours_after_an_edit, theirs_after_an_edit, count=20, gap=0.01)
    yield Row("The same, each time after an edit of that file", mine, ALONE, alone, 1 / 1.5)


def _megabytes(client):
    return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{client.process.pid}/status").read_text())[1]) / 1024


def _unused(bench):
    offered = bench.fumehood(small(), "--toolsets", "language,tasks", "--plugins", "sqlite")
    plain, without = bench.fumehood(small()), "Fumehood's defaults"
    with_them, default = race(offered.echo, plain.echo, count=1000, gap=0.01, turns=TURNS)
    what = "with language, tasks and a plugin on offer but unused"
    yield Row(f"`echo hi`, {what}", with_them, without, default, 0.95)
    yield Row(f"The server's memory, {what}", [_megabytes(offered)], without, [_megabytes(plain)], 0.95, "MB")


def rows(bench):
    engine = bench.enter_context(contextlib.closing(docker.from_env())).api
    image = images.ensure(engine, "language", print)
    yield from _unused(bench)
    runs = []
    for _ in range(STARTS):
        with Bench() as own:
            runs.append(list(_definitions(own, image)))
    for same in zip(*runs, strict=True):
        ours, theirs = [*row.ours for row in same], [*row.theirs for row in same]
        yield dataclasses.replace(same[0], ours=ours, theirs=theirs)
