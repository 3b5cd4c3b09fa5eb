"""The parser of unified diffs, as `git diff`, `git format-patch` and `diff -u` write them. No I/O."""

import os
import re

from orchestrator.agent.files.hunks import BAD_HUNK_LINE, FilePatch, Hunk, malformed

_NUMBERS = re.compile(r"@@ -(\d{1,12})(?:,(\d{1,12}))? \+\d+(?:,(\d{1,12}))? @@")
_EXTENDED = re.compile(
    r"(old mode|new mode|new file mode|deleted file mode|rename from|rename to|copy from|copy to|index|"
    r"similarity index|dissimilarity index) (.*)"
)
_BINARY = re.compile(r"GIT binary patch|Binary files .* differ")
_QUOTED = re.compile(r'"(?:\\.|[^"\\])*"')
# As git quotes: C's escapes, and other bytes in octal.
_ESCAPED = re.compile(r'(?:\\[abfnrtv"\\]|\\[0-3][0-7][0-7]|[^\\])*')
_ABSENT = re.compile(
    r"^... /dev/null\b|\t(1970-01-01|1969-12-31) "
)  # `diff -N` gives a missing file that date


def parse(lines: list[str]) -> list[FilePatch]:
    """Text before, between and after the files, such as a commit message, is passed over."""
    patches = []
    at = 0
    while at < len(lines):
        if lines[at].startswith("diff --git ") or _names_at(lines, at):
            patch, at = _file(lines, at)
            patches.append(patch)
        elif _BINARY.match(lines[at]):
            raise malformed(at + 1, "a binary change cannot be applied here. Use git apply in exec_command.")
        elif lines[at].startswith("@@ "):
            raise malformed(at + 1, "this hunk has no `--- a/PATH` and `+++ b/PATH` lines before it.")
        else:
            at += 1
    # git takes a copy from the file as it was before the patch.
    return sorted(patches, key=lambda patch: patch.action != "copy")


def _names_at(lines: list[str], at: int) -> bool:
    return at + 2 < len(lines) and all(
        map(str.startswith, lines[at : at + 3], ("--- ", "+++ ", "@@"), strict=False)
    )


def _file(lines: list[str], at: int) -> tuple[FilePatch, int]:
    number = at + 1
    fields: dict[str, str] = {}
    old = new = None
    if lines[at].startswith("diff --git "):
        both = lines[at].removeprefix("diff --git ").rstrip("\r")
        # Names may hold spaces. Unless the lines below give them, they are equal, so the middle parts them.
        old, new = _name(both[: len(both) // 2], number), _name(both[len(both) // 2 + 1 :], number)
        while (at := at + 1) < len(lines) and (field := _EXTENDED.match(lines[at].rstrip("\r"))):
            fields[field[1]] = field[2]
    hunks = []
    absent = [False, False]
    if _names_at(lines, at):
        # The side that is absent often still has a name, which shows what the prefixes are.
        old, new = _name(lines[at][4:], at + 1) or old, _name(lines[at + 1][4:], at + 2) or new
        absent = [bool(_ABSENT.search(line)) for line in lines[at : at + 2]]
        at += 2
        while at < len(lines) and lines[at].startswith("@@"):
            hunk, at = _hunk(lines, at)
            hunks.append(hunk)
    old, new = (
        None if gone else name for name, gone in zip(_without_prefixes(old, new), absent, strict=True)
    )
    modes = [value.rpartition(" ")[2] for key, value in fields.items() if "mode" in key or key == "index"]
    if any(mode in ("120000", "160000") for mode in modes):
        raise malformed(number, "a link or submodule cannot be patched here. Use a command.")
    mode = fields.get("new mode") or fields.get("new file mode")
    executable = mode.endswith("755") if mode else None
    for how in ("rename", "copy"):
        if f"{how} from" in fields and f"{how} to" in fields:
            source, target = (_name(fields[f"{how} {end}"], number) or "" for end in ("from", "to"))
            return FilePatch("copy" if how == "copy" else "update", source, target, hunks, executable), at
    if new and (not old or "new file mode" in fields):
        return FilePatch("add", new, None, hunks, executable), at
    if old and (not new or "deleted file mode" in fields):
        return FilePatch("delete", old, None, hunks or [Hunk()]), at
    if not new or not (hunks or mode or (at < len(lines) and _BINARY.match(lines[at]))):
        raise malformed(number, "expected `--- a/PATH`, `+++ b/PATH` and an `@@` hunk.")
    return FilePatch("update", new, None, hunks, executable, old), at


def _name(text: str, number: int) -> str | None:
    if quoted := _QUOTED.match(text):
        if not _ESCAPED.fullmatch(quoted[0]):
            raise malformed(number, "this quoted name has a bad escape.")
        return os.fsdecode(quoted[0][1:-1].encode().decode("unicode_escape").encode("latin-1"))
    name = (
        text.partition("\t")[0] if "\t" in text else text.rstrip("\r ")
    )  # git puts a tab after a name with spaces
    return None if name == "/dev/null" else name


def _without_prefixes(old: str | None, new: str | None) -> tuple[str | None, str | None]:
    """Drop git's `a/` and `b/`, or the two top folders that `diff -r` compared."""
    (old_top, _, old_rest), (new_top, _, new_rest) = (
        (old or "a/").partition("/"),
        (new or "b/").partition("/"),
    )
    if (old_top, new_top) == ("a", "b") or (old_top != new_top and old_rest and old_rest == new_rest):
        return old and (old_rest or old), new and (new_rest or new)
    return old, new


def _hunk(lines: list[str], at: int) -> tuple[Hunk, int]:
    numbers = _NUMBERS.match(lines[at])
    hunk = Hunk(line=int(numbers[1]) - (numbers[2] != "0") if numbers else None)
    start = at + 1
    end = numbers and _counted_end(lines, start, int(numbers[2] or 1), int(numbers[3] or 1))
    end = end or _apparent_end(lines, start)
    _check_nothing_dropped(lines, end)
    unended = ""
    for line in lines[start:end]:
        if line.startswith("\\"):  # "\ No newline at end of file", about the line before
            unended += hunk.lines[-1][0] if hunk.lines else ""
        else:
            hunk.lines.append((" ", line) if line in ("", "\r") else (line[0], line[1:]))
    if unended:
        hunk.at_end, hunk.final_newline = True, unended == "-"
    if not hunk.lines:
        raise malformed(at + 1, f"this hunk is empty, or not marked: {BAD_HUNK_LINE}")
    return hunk, _past_blanks(lines, end, spaces=True)


def _counted_end(lines: list[str], at: int, old: int, new: int) -> int | None:
    """Where the header's counts say the hunk ends, if they agree with its lines.

    Only the counts tell a removed `-- x` line from the next file's header, but models often miscount.
    """
    while at < len(lines) and (old > 0 or new > 0 or lines[at].startswith("\\")):
        tag = lines[at].rstrip("\r")[:1] or " "
        if tag not in " +-\\":
            return None
        old, new, at = old - (tag in " -"), new - (tag in " +"), at + 1
    following = _past_blanks(lines, at, spaces=True)
    return at if old == new == 0 and (_signature_at(lines, at) or not _in_hunk(lines, following)) else None


def _apparent_end(lines: list[str], at: int) -> int:
    while _in_hunk(lines, following := _past_blanks(lines, at)):
        at = following + 1
    return at


def _check_nothing_dropped(lines: list[str], end: int) -> None:
    """Text that breaks into a hunk would make the rest of it look like a comment, and so go unapplied."""
    for at in range(end, len(lines)):
        if lines[at].startswith(("@@", "diff ", "```")) or _names_at(lines, at) or _signature_at(lines, at):
            return
        if lines[at].startswith(("+", "-")):
            raise malformed(_past_blanks(lines, end) + 1, BAD_HUNK_LINE)


def _signature_at(lines: list[str], at: int) -> bool:
    """`git format-patch` ends a mail with `-- ` and its version."""
    return at + 1 < len(lines) and lines[at] == "-- " and lines[at + 1][:1].isalnum()


def _in_hunk(lines: list[str], at: int) -> bool:
    return at < len(lines) and lines[at][0] in " +-\\" and not _names_at(lines, at)


def _past_blanks(lines: list[str], at: int, *, spaces: bool = False) -> int:
    """A line of only spaces is context inside a hunk, and nothing after one."""
    while at < len(lines) and (lines[at] in ("", "\r") or (spaces and lines[at].isspace())):
        at += 1
    return at
