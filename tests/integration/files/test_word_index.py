"""On a tree large enough for the keeper to rule files out, a search still finds all that is there."""

import os

import pytest

from tests.harness import eventually, git, repository

FILLER = {f"src/m{n % 20}/f{n}.py": f"def filler_{n}(): pass\n" for n in range(400)}


def looked_at(project, query):
    """With this limit, the notice counts each file that the walk came to."""
    return " ".join(project.ok("search_text", query=query, max_file_bytes=1)["warnings"])


def found(project, query, **more):
    return [match["path"] for match in project.ok("search_text", query=query, **more)["matches"]]


@pytest.fixture
def indexed(project):
    repository(project.root, FILLER | {".gitignore": "built/\n", "odd [name].txt": "plain\n"})
    project.put({".env": "KEY=hunter2\n", "built/out.js": "needle\n", "wide.txt": "needle".encode("utf-16")})
    eventually(lambda: "more" not in looked_at(project, "needle"))
    assert "src/m3/f203.py" in looked_at(project, "filler_203")
    return project


def test_every_kind_of_change_shows_in_the_very_next_search(indexed):
    root, expected = indexed.root, {"wide.txt"}

    def shows(*added, gone=()):
        expected.update(added)
        expected.difference_update(gone)
        for _ in range(2):  # before and after the keeper has read the change
            assert set(found(indexed, "NEEDLE")) == expected

    shows()
    assert found(indexed, "needle", include_ignored=True) == ["built/out.js", "wide.txt"]
    before = (root / "src/m1/f1.py").stat()
    (root / "src/m1/f1.py").write_text("needle".ljust(before.st_size))
    os.utime(root / "src/m1/f1.py", ns=(before.st_atime_ns, before.st_mtime_ns))
    shows("src/m1/f1.py")
    indexed.run("echo a_needle_ >> src/m2/f2.py; mkdir -p new/deep; echo needle > new/deep/a")
    shows("src/m2/f2.py", "new/deep/a")
    indexed.ok("move_path", path="new", destination="src/m4/moved")
    shows("src/m4/moved/deep/a", gone=["new/deep/a"])
    indexed.run("ln src/m5/f5.py twin")
    shows()
    indexed.run("echo needle >> twin")
    shows("src/m5/f5.py", "twin")
    indexed.put({".gitignore": "twin\n", "odd [name].txt": "needle"})
    shows("built/out.js", "odd [name].txt", gone=["twin"])
    git(root, "checkout", "-q", "src/m1")
    shows(gone=["src/m1/f1.py"])
    assert found(indexed, "needle", path="src/m2") == ["src/m2/f2.py"]
    assert found(indexed, r"filler_7\b|filler_399", regex=True) == ["src/m19/f399.py", "src/m7/f7.py"]


def test_a_word_in_many_files_gets_its_first_page_and_then_all_the_rest(project):
    files = {f"d{n % 7}/e{n % 5}/f{n}.txt": "a Needle\n" if n % 4 else "hay\n" for n in range(1200)}
    repository(project.root, files)
    expected = sorted((path for path in files if "Needle" in files[path]), key=lambda path: path.split("/"))
    # With 900 matches the total is exact, until the keeper has read enough to tell that the word is common.
    eventually(lambda: not project.ok("search_text", query="needle", max_results=30)["total_matches_exact"])
    project.put({"d0/e0/a.txt": "needles\n", "d0/z.txt": "needle\n".encode("utf-16")})
    expected = sorted([*expected, "d0/e0/a.txt", "d0/z.txt"], key=lambda path: path.split("/"))
    for rows in (1, 30, 200):
        first = project.ok("search_text", query="needle", max_results=rows)
        rest = found(project, "needle", max_results=1000, cursor=first["next_cursor"])
        assert [match["path"] for match in first["matches"]] + rest == expected
    assert project.ok("search_text", query="needle", max_results=30, glob="*.txt")["total_matches"] == 902


def test_a_search_for_a_secret_looks_just_like_one_for_any_absent_word(indexed):
    assert looked_at(indexed, "hunter2") == looked_at(indexed, "hunter3")
    assert found(indexed, "hunter2") == []


def test_search_and_status_see_into_a_folder_that_is_kept_apart(connect, workspace):
    (repository(workspace, FILLER) / "target").mkdir()
    client = connect(env={"FUMEHOOD_KEEP_APART": "target"})
    for _ in range(3):
        assert client.call("search_text", query="needle")["matches"] == []
        assert client.call("git_status")["clean"]
    client.sh("echo needle > target/out")
    assert not (workspace / "target/out").exists()
    assert [match["path"] for match in client.call("search_text", query="needle")["matches"]] == [
        "target/out"
    ]
    assert not client.call("git_status")["clean"]
