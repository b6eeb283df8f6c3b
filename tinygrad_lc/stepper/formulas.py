"""For each built-in rule, a one-line formula and a sentence of intuition: see formulas.toml."""

import tomllib
from collections.abc import Mapping
from functools import cache
from importlib import resources
from typing import Any, NamedTuple

from tinygrad_lc.engine.op import Op


class Lesson(NamedTuple):
    """Templates, in which {x} stands for the user's name for the argument x."""

    formula: str
    intuition: str


@cache
def lessons() -> dict[str, Any]:
    return tomllib.loads(resources.files(__package__).joinpath("formulas.toml").read_text("utf-8"))


def lesson_for(op: Op, argument: str, values: Mapping[str, Any]) -> Lesson | None:
    if not op.is_built_in:  # it may share a built-in's name, but must not borrow its explanation
        return None
    if op.name == "matmul" and values["b" if argument == "a" else "a"].ndim == 1:
        argument += ", of two vectors" if values[argument].ndim == 1 else ", with a vector"
    lesson = lessons().get(op.name, {}).get(argument)
    return Lesson(*lesson) if lesson else None
