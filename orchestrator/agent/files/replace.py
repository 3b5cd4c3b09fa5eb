"""The operation that replaces text across files.

ripgrep also does the regex replacing: a search and a replacement then agree on what matches, and no
pattern can backtrack for hours while holding the interpreter's lock.
"""

import os
import re
from collections.abc import Sequence
from itertools import islice

from orchestrator.agent import linux
from orchestrator.agent.box import Box
from orchestrator.agent.errors import Refusal
from orchestrator.agent.files import matching, names, paths, ripgrep
from orchestrator.agent.files.changeset import Changeset, transact
from orchestrator.agent.files.document import Document, Splice
from orchestrator.agent.files.scope import Scope
from orchestrator.agent.files.search import count_matches
from orchestrator.agent.peer import Json

MAX_SAMPLES = 10  # changed lines that a result shows
MAX_SAMPLE_CHARS = 100


def replace_in_files(
    box: Box,
    *,
    query: str,
    replacement: str,
    path: str,
    regex: bool,
    case_sensitive: bool,
    include: list[str],
    exclude: list[str],
    dry_run: bool,
    limits: Json,
) -> Json:
    query, replacement = matching.plain(query) or query, replacement.replace("\r\n", "\n")
    pattern = ripgrep.pattern_options(query, regex=regex, case_sensitive=case_sensitive)
    template = _template(query, replacement) if regex else replacement.replace("$", "$$")

    def build(changes: Changeset) -> None:
        scope = Scope(box, paths.readable(box, path), limits, include, exclude)
        files = sorted(count_matches(scope, pattern, include_ignored=False)[0])
        _check_complete(scope)
        changes.warnings += scope.warnings
        changes.details |= {"replacements": 0, "samples": []}

        def plan(document: Document) -> Sequence[Splice]:
            if regex or not case_sensitive:
                splices = _by_ripgrep(scope, document, pattern, template)
            else:
                found = islice(
                    matching.occurrences(document.text, query, len(query)), matching.MAX_REPLACEMENTS + 1
                )
                splices = [Splice(at, at + len(query), replacement) for at in found]
            matching.check_count(document.path, len(splices))
            changes.details["replacements"] += len(splices)
            if splices and len(changes.details["samples"]) < MAX_SAMPLES:
                changes.details["samples"].append(_sample(document, splices[0]))
            return splices

        for file in files:
            changes.edit(file, plan)

    return transact(box, build, dry_run=dry_run)


def _check_complete(scope: Scope) -> None:
    if scope.incomplete:
        raise Refusal("TOO_LARGE", f"Nothing was changed. {' '.join(scope.warnings)}")


def _template(query: str, replacement: str) -> str:
    """`$1`, `${name}` and `\\1` as ripgrep spells them. It takes an unknown group for empty text."""
    bare = re.sub(r"\\.|\[(?:\\.|[^\]\\])*\]", "_", query)
    groups = re.findall(r"\((?!\?)|\(\?P?<(\w+)>", bare)
    known = {*filter(None, groups), *map(str, range(len(groups) + 1))}

    def spell(token: re.Match[str]) -> str:
        group = token[1] or token[2] or token[3] or token[4]
        if group in known:
            return f"${{{group}}}"
        if token[1] or token[2]:
            raise Refusal(
                "INVALID_ARGUMENT", f"The query has no group {token[0]}. Write $$ for a dollar sign."
            )
        return "$$" if token[0] == "$$" else token[0].replace("$", "$$")

    return re.sub(r"\$\$|\$(\d+)|\$\{(\w+)\}|\$(\w+)|\\([1-9])|\$", spell, replacement)


def _by_ripgrep(scope: Scope, document: Document, pattern: list[str], template: str) -> list[Splice]:
    """Have each match printed in place as MARK match MARK replacement MARK."""
    mark = f"<{os.urandom(8).hex()}>"
    options = [option for option in pattern if option != "--crlf"]  # the text has LF ends by now
    options += "--passthru", "--text", "--encoding=none", f"--replace={mark}${{0}}{mark}{template}{mark}"
    with open(linux.memfd_create("text"), "wb") as text:
        text.write(document.text.encode(errors="surrogateescape"))
        text.flush()
        run = ripgrep.Run(scope.box, options, scope.deadline, files=[text.fileno()])
        pieces = run.output().decode(errors="surrogateescape").split(mark)
    scope.note_cut(run)
    _check_complete(scope)
    splices, at = [], 0
    for between, old, new in zip(pieces[::3], pieces[1::3], pieces[2::3], strict=False):
        # ripgrep ends each line that it prints, even where the match took the line's own end.
        if not document.text.startswith(between + old, at):
            raise Refusal(
                "INVALID_ARGUMENT",
                f"That pattern cannot be replaced safely in {document.path}. Use edit_file.",
            )
        at += len(between)
        splices.append(Splice(at, at + len(old), new))
        at += len(old)
    return splices


def _sample(document: Document, splice: Splice) -> Json:
    text, (start, end, new) = document.text, splice
    head = text[max(0, start - MAX_SAMPLE_CHARS // 2) : start].rpartition("\n")[2]
    tail = text[end : end + MAX_SAMPLE_CHARS].partition("\n")[0]
    before, after = (
        names.shown((head + middle + tail)[:MAX_SAMPLE_CHARS]) for middle in (text[start:end], new)
    )
    return {"path": document.path, "line": text.count("\n", 0, start) + 1, "before": before, "after": after}
