"""The source text of rules, trimmed for reading."""

import ast
import inspect
import textwrap
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

from tinygrad_lc.engine.op import Op
from tinygrad_lc.safety.gradients import as_declared

MAX_HELPER_LINES = 12
NO_SOURCE = "# Python kept no source for this rule. Define it in a file or a notebook to see it."


class Source(NamedTuple):
    text: str
    body: str  # without the `def` line and the helpers


def rule_source(op: Op, argument: str) -> Source:
    position = op.arguments.index(argument)
    served = dict.fromkeys(as_declared(op.arguments[n]) for n in op.served[position])
    return _with_helpers(op.rules[position], op.name, '", "'.join(served))


@lru_cache(maxsize=512)
def _with_helpers(rule: Callable[..., Any], op_name: str, served: str) -> Source:
    rule = inspect.unwrap(rule)
    source = _read(rule)
    if not source.text.startswith("def "):
        return source
    sections = [f'@{op_name}.backward("{served}")\n{source.text}']
    for name in getattr(getattr(rule, "__code__", None), "co_names", ()):
        helper = rule.__globals__.get(name)
        if inspect.isfunction(helper) and _package(helper) == _package(rule):
            text = _read(helper).text
            if text.startswith("def ") and text.count("\n") < MAX_HELPER_LINES:
                sections.append(text)
    return Source("\n\n".join(sections), source.body)


def _package(function: Callable[..., Any]) -> str:
    return (function.__module__ or "").partition(".")[0]


def _read(function: Callable[..., Any]) -> Source:
    """A function's source without its decorators and type annotations."""
    try:
        text = textwrap.dedent(inspect.getsource(function)).rstrip()
    except (OSError, TypeError):
        return Source(NO_SOURCE, NO_SOURCE)
    try:
        definition = ast.parse(text).body[0]
    except SyntaxError:  # a lambda in the middle of a longer statement
        return Source(text, text)
    if not isinstance(definition, ast.FunctionDef):
        return Source(text, text)

    for parameter in ast.walk(definition.args):
        if isinstance(parameter, ast.arg):
            parameter.annotation = None
    lines, first = text.split("\n"), definition.body[0].lineno - 1
    if first < definition.lineno:  # all on one line
        body = "\n".join(map(ast.unparse, definition.body))
    else:
        while lines[first - 1].lstrip().startswith("#"):
            first -= 1
        body = textwrap.dedent("\n".join(lines[first:]))
    header = f"def {definition.name}({ast.unparse(definition.args)}):"
    return Source(f"{header}\n{textwrap.indent(body, '    ')}", body)
