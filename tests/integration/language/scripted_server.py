"""A language server for `.toy` files that pushes its diagnostics, and misbehaves when a file tells it to."""

import json
import os
import sys
import time

texts = {}
cancelled = []


def send(**message):
    body = json.dumps({"jsonrpc": "2.0", **message}).encode()
    write(b"content-length:%d\r\nContent-Type: application/vscode-jsonrpc\r\n\r\n%s" % (len(body), body))


def write(data):
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def span(line=0, start=0, end=3):
    return {"start": {"line": line, "character": start}, "end": {"line": line, "character": end}}


def publish(uri, version, messages):
    diagnostics = [{"range": span(), "message": message} for message in messages]
    params = {"uri": uri, "version": version, "diagnostics": diagnostics}
    send(method="textDocument/publishDiagnostics", params=params)


def opened(uri, version, text, **_):
    texts[uri] = text
    publish(uri, version - 1, ["of an older version"])
    if "silent" not in text:
        needs = [word[6:] for word in text.split() if word.startswith("needs:")]
        publish(uri, version, [f"no {name}" for name in needs if not os.path.exists(name)])


def hover(uri):
    order = texts[uri].split()[0]
    if order == "garbage":
        write(b"Content-Length: 4\r\n\r\n{{{{")
    elif order == "huge":
        write(b"Content-Length: 99999999999\r\n\r\n")
    elif order == "crash":
        sys.exit("out of cheese")
    elif order == "meddle":
        send(
            id=1,
            method="workspace/applyEdit",
            params={"edit": {"changes": {uri: [{"range": span(), "newText": "x"}]}}},
        )
        send(id=2, method="made/up", params={})
    answers = {"malformed": 7, "long": "x" * 1_000_000, "cancelled": str(len(cancelled))}
    return {"contents": answers.get(order, "fine")}


def rename(uri, name):
    time.sleep(4 * (name == "late"))
    targets = [uri, *(word for word in texts[uri].split() if word.startswith("file:"))]
    return {"changes": {target: [{"range": span(), "newText": name}] for target in targets}}


def command(uri):
    edit = {
        "textDocument": {"uri": f"{uri}.new", "version": None},
        "edits": [{"range": span(end=0), "newText": "made"}],
    }
    changes = [
        {"kind": "create", "uri": f"{uri}.new"},
        edit,
        {"kind": "rename", "oldUri": uri, "newUri": f"{uri}.old"},
    ]
    send(id=3, method="workspace/applyEdit", params={"edit": {"documentChanges": changes}})


while header := sys.stdin.buffer.readline():
    while sys.stdin.buffer.readline().strip():
        pass
    message = json.loads(sys.stdin.buffer.read(int(header.split(b":")[1])))
    params = message.get("params") or {}
    uri = params.get("textDocument", {}).get("uri")
    match message.get("method"):
        case "initialize":
            offered = ("hoverProvider", "typeDefinitionProvider", "renameProvider", "codeActionProvider")
            send(id=message["id"], result={"capabilities": dict.fromkeys(offered, True)})
        case "textDocument/didOpen":
            opened(**params["textDocument"])
        case "textDocument/didClose":
            publish(uri, None, [])
        case "$/cancelRequest":
            cancelled.append(params["id"])
            send(id=params["id"], result={"contents": "too late"})
        case "textDocument/hover" if texts[uri] == "refuse":
            send(id=message["id"], error={"code": -32603, "message": "no such luck"})
        case "textDocument/hover":
            send(id=message["id"], result=hover(uri))
        case "textDocument/typeDefinition":
            send(id=message["id"], result=json.loads(texts[uri].replace("URI", uri)))
        case "textDocument/rename":
            send(id=message["id"], result=rename(uri, params["newName"]))
        case "textDocument/codeAction":
            send(id=message["id"], result=[{"title": "Split", "command": "split", "arguments": [uri]}])
        case "workspace/executeCommand":
            send(id=message["id"], result=command(*params["arguments"]))
        case str() if "id" in message:
            send(id=message["id"], error={"code": -32601, "message": "unknown"})
