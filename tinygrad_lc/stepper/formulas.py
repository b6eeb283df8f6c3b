"""For each built-in rule, a one-line formula and a sentence of intuition: see formulas.toml."""

import tomllib
from functools import cache
from importlib import resources
from typing import Any, NamedTuple

from tinygrad_lc.engine.op import Op


class Lesson(NamedTuple):
    """Templates, in which {x} stands for the user's name for the argument x."""

    formula: str
    intuition: str


def is_built_in(op: Op) -> bool:
    """A user's op may share a built-in's name, and must not borrow its explanation."""
    return (op.forward.__module__ or "").startswith("tinygrad_lc.")


@cache
def lessons() -> dict[str, Any]:
    return tomllib.loads(resources.files(__package__).joinpath("formulas.toml").read_text("utf-8"))


def lesson_for(op: Op, argument: str) -> Lesson | None:
    lesson = lessons().get(op.name, {}).get(argument) if is_built_in(op) else None
    return Lesson(*lesson) if lesson else None
