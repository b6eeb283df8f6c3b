"""For each built-in rule, a one-line formula and a sentence of intuition: see formulas.toml."""

import tomllib
from functools import cache
from importlib import resources
from typing import Any

from tinygrad_lc.engine.op import Op


def is_built_in(op: Op) -> bool:
    """A user's op may share a built-in's name, and must not borrow its explanation."""
    return (op.forward.__module__ or "").startswith("tinygrad_lc.")


@cache
def lessons() -> dict[str, Any]:
    return tomllib.loads(resources.files(__package__).joinpath("formulas.toml").read_text("utf-8"))


def lesson_for(op: Op, argument: str) -> tuple[str | None, str | None]:
    lesson = lessons().get(op.name, {}).get(argument) if is_built_in(op) else None
    return tuple(lesson) if lesson else (None, None)
