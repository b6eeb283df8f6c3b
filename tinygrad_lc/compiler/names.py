"""The user's names for the terms, read from the variables of the running frames."""

import os
import re
from collections.abc import Callable
from types import FrameType
from typing import Any

from tinygrad_lc._variables import parameters_of, variables_in
from tinygrad_lc.compiler.program import ASTYPE, Term
from tinygrad_lc.compiler.tracers import Tracer
from tinygrad_lc.engine.tensor import Tensor, peek
from tinygrad_lc.places import PACKAGE_FOLDER

_OPS = (PACKAGE_FOLDER + "ops" + os.sep, PACKAGE_FOLDER + os.path.join("engine", "ops.py"))
_MACHINERY = tuple(
    PACKAGE_FOLDER + folder
    for folder in ("compiler", "engine", "arrays", "safety", "transforms", "trees.py")
)


class Names:
    def __init__(self, outermost: FrameType) -> None:
        self.outermost: FrameType | None = outermost
        self.places: dict[FrameType, int] = {}  # where each frame was when it was last read
        self.by_user: set[Term] = set()
        self.gradients: list[tuple[Any, Any]] = []  # each with the term that it is the gradient of

    def give(self, term: Term, path: str) -> None:
        """Name an input after the way to it, such as `model.0.weight`."""
        name = "_".join(re.findall(r"\w+", path.removeprefix("self.")))
        term.name = f"layer{name}" if name[:1].isdigit() else name
        self.by_user.add(term)

    def observe(self, term: Term, frame: Any) -> None:
        """Note the frames that made a term. One that has moved on may have named another."""
        while frame and frame is not self.outermost:
            code = frame.f_code
            if code.co_filename.startswith(_OPS):
                is_op = frame.f_back.f_code.co_name == "apply"  # its name beats a helper's
                if code.co_name[0].isalpha() and (is_op or not term.hint):
                    term.hint = code.co_name
            elif not code.co_filename.startswith(_MACHINERY) and (
                self.places.get(frame) != frame.f_lasti
            ):
                self.places[frame] = frame.f_lasti
                self._read(frame)
            frame = frame.f_back

    def _read(self, frame: FrameType) -> None:
        is_users = not frame.f_code.co_filename.startswith(PACKAGE_FOLDER)
        for name, value in variables_in([frame.f_locals], Tensor | Tracer, depth=0):
            term = term_of(value)
            if term is None or term in self.by_user:
                continue
            if is_users:
                self.by_user.add(term)
            if is_users or term.name is None:
                term.name = name

    def finish(self) -> None:
        for frame in self.places:  # a frame that has returned keeps its last variables
            self._read(frame)
        for gradient, value in self.gradients:
            if gradient and value:
                if value.function is ASTYPE:  # a transform works on a copy of its argument
                    value.name = value.name or value.operands[0].name
                if value.name:  # this outranks a name such as `g` in a user's rule
                    is_named = gradient.name and gradient.name.startswith("d")
                    gradient.name = gradient.name if is_named else f"d{value.name}"
                elif value.hint:
                    gradient.hint = f"d{value.hint}"
        self.places, self.outermost = {}, None


def term_of(value: Any) -> Term | None:
    if isinstance(value, Tensor) and hasattr(value, "shape"):  # one being built has none yet
        value, _ = peek(value)
    return value.term if isinstance(value, Tracer) else None


def parameter_names(function: Callable[..., Any], args: Any) -> list[str]:
    """The function's own names for its positional arguments, or else those used further in."""
    parameters = parameters_of(function)
    names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD][: len(args)]
    return names + [(type(arg) is Term and arg.name) or "x" for arg in args[len(names) :]]
