"""Types for settings, in the spellings people use in a flag, a variable or YAML."""

import difflib
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field
from pydantic_settings import NoDecode


def items_of(value: object) -> object:
    items = [value] if isinstance(value, str | int) else value
    if not isinstance(items, list | tuple):
        return value
    parts = (part for item in items for part in (item.split(",") if isinstance(item, str) else [item]))
    return [part.strip() if isinstance(part, str) else part for part in parts if str(part).strip()]


def _quantity(units: dict[str, int], suffix: str, example: str) -> BeforeValidator:
    def parse(value: object) -> object:
        if not isinstance(value, str):
            return value
        if not (
            match := re.fullmatch(
                rf"(\d+(?:\.\d+)?) *(?:([{''.join(units)}]){suffix})?", value.strip().lower()
            )
        ):
            raise ValueError(f"write a number and a unit, such as {example}")
        amount = float(match[1]) * units.get(match[2], 1)
        return int(amount) if amount.is_integer() or suffix else amount

    return BeforeValidator(parse)


_T = TypeVar("_T")  # pydantic-settings looks for NoDecode on the field, so this is no `type` statement
Listed = Annotated[list[_T], NoDecode, BeforeValidator(items_of)]  # a list, or items separated by commas
Size = Annotated[
    int, _quantity({"b": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40}, "(?:i?b?)", "512m or 2g")
]
_DURATION = _quantity({"s": 1, "m": 60, "h": 3600, "d": 86400}, "", "90s, 30m or 12h")
Seconds = Annotated[float, _DURATION, Field(gt=0)]
SecondsOrZero = Annotated[float, _DURATION, Field(ge=0)]
Location = Annotated[Path, AfterValidator(lambda path: path.expanduser().resolve())]
# A list that may be left out, which is not the same as an empty one.
Selection = Annotated[list[str] | None, NoDecode, BeforeValidator(items_of)]


def nearest(name: str, known: Iterable[str]) -> str:
    return "".join(difflib.get_close_matches(name[:100], list(known), n=1, cutoff=0))
