"""How many rows of a list fit in one result."""

import json
from collections.abc import Iterable

from orchestrator.agent import budget
from orchestrator.tools.declare import Model


def fitting[M: Model](rows: Iterable[M], room: int = budget.RESULT_BYTES) -> list[M]:
    """The first rows, and at least one, so that paging always moves on."""
    return budget.fitting(rows, room, lambda row: json.dumps(row.model_dump()))
