"""Times as people type them in a flag."""

import time
from datetime import datetime

from pydantic import TypeAdapter, ValidationError

from orchestrator.agent.errors import Refusal
from orchestrator.policy.values import Seconds

LONGEST_SECONDS = 100 * 365 * 86400


def moment(flag: str, text: str, direction: int) -> float:
    """A date, local unless it has a zone, or a span from now: ahead if `direction` is 1, back if it is -1."""
    try:
        found = datetime.fromisoformat(text.strip()).timestamp() if "-" in text else None
        found = found or time.time() + direction * TypeAdapter(Seconds).validate_python(text)
    except ValidationError, ValueError, OverflowError:
        found = 0
    if not found or abs(found - time.time()) > LONGEST_SECONDS:
        raise Refusal(
            "INVALID_ARGUMENT", f"{flag}: write a span such as 12h or 30d, or a date such as 2030-01-31."
        )
    return float(found)
