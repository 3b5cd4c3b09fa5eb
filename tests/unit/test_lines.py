"""The lines of stdio, however they are cut into reads."""

import json

from hypothesis import given
from hypothesis import strategies as st

from orchestrator.front.lines import Fault, Lines

LIMIT = 600
SAMPLES = {
    b'{"id": 1}': {"id": 1},
    '\ufeff{"é": 2}\r'.encode(): {"é": 2},
    b"  \r": None,
    b"[1]": (None, -32600),
    b'{"id": 3, "x": nope}': (3, -32700),
    json.dumps({"x": "y" * (LIMIT - 9)}).encode(): {"x": "y" * (LIMIT - 9)},
    json.dumps({"x": "y" * (LIMIT - 8)}).encode(): (None, -32600),
    json.dumps({"id": 4, "x": "y" * 3 * LIMIT}).encode(): (4, -32600),
    json.dumps({"x": "y" * 3 * LIMIT, "id": "last"}).encode(): ("last", -32600),
}


@given(st.lists(st.sampled_from(list(SAMPLES)), max_size=6), st.sampled_from([1, 7, LIMIT, 100_000]))
def test_each_line_is_read_alike_in_reads_of_any_size(sent, size):
    data, lines = b"".join(line + b"\n" for line in sent), Lines(LIMIT)
    read = [line for at in range(0, len(data), size) for line in lines.feed(data[at : at + size])]
    assert [line[:2] if isinstance(line, Fault) else line[0] for line in read] == [
        SAMPLES[line] for line in sent if SAMPLES[line]
    ]
