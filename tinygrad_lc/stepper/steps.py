"""A backward pass as data. Nothing here points into the graph, so it outlives `backward()`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, overload

import numpy as np

from tinygrad_lc.arrays.conversion import read_only
from tinygrad_lc.arrays.sparse import Sparse, dense
from tinygrad_lc.engine.graph import Array, Node
from tinygrad_lc.engine.op import Op
from tinygrad_lc.engine.tensor import Tensor, peek
from tinygrad_lc.places import location
from tinygrad_lc.stepper.formulas import Lesson, lesson_for
from tinygrad_lc.stepper.names import grouped
from tinygrad_lc.stepper.scattered import compact
from tinygrad_lc.stepper.sections import stages_around
from tinygrad_lc.stepper.sizes import root_mean_square
from tinygrad_lc.stepper.source import rule_source


def parts(value: Array) -> tuple[Array, ...]:
    """The arrays in a value: several, if it is the result of an op such as `eigh`."""
    return value if isinstance(value, tuple) else (value,)


def size_of(value: Array) -> int:
    return sum(getattr(part, "size", 0) for part in parts(value))


def protected(value: Array) -> Array:
    """The graph shares its arrays with the trace, so readers get views that cannot be written."""
    if isinstance(value, tuple):
        return tuple(map(protected, value))
    return read_only(value) if isinstance(value, np.ndarray) else value


@dataclass(eq=False, repr=False, slots=True)
class Variable:
    """An argument or a result of the forward pass. A constant has no `grad`."""

    name: str
    value: Array
    grad: Array = None
    is_leaf: bool = False
    # Where its gradient came from, in order of arrival: `trace[step].inputs[input]`.
    uses: list[tuple[int, int]] = field(default_factory=list)

    def __repr__(self) -> str:
        return f"<variable {self.name!r}>"


@dataclass(eq=False, repr=False, slots=True)
class Input:
    """What one backward rule sent to one argument."""

    variable: Variable
    value: Array
    position: int
    arrival: int  # how many contributions the variable had received before this one
    _op: Op
    _roles: Mapping[str, Variable]  # the step's variables, by what the rule calls them
    _returned: Array
    _fitted: Array
    _total: Array

    @property
    def name(self) -> str:
        return self.variable.name

    @property
    def argument(self) -> str:
        """What the op and its rule call this input."""
        return self._op.argument(self.position)

    @property
    def rule(self) -> str:
        """The source of the backward rule, followed by that of any short helper that it calls."""
        return rule_source(self._op, self.argument).text

    @property
    def formula(self) -> str | None:
        """The rule in one line of maths, with the user's names. None for a custom op."""
        return self._filled_in(self._lesson.formula) + self._summing if self._lesson else None

    @property
    def intuition(self) -> str | None:
        return self._filled_in(self._lesson.intuition) if self._lesson else None

    @property
    def _summing(self) -> str:
        """What the engine adds to the rule's formula."""
        if not (axes := self.summed_axes):
            return ""
        return f", summed over {'axis' if len(axes) == 1 else 'axes'} {', '.join(map(str, axes))}"

    @property
    def _lesson(self) -> Lesson | None:
        values = {role: found.value for role, found in self._roles.items()}
        return lesson_for(self._op, self.argument, values)

    def _filled_in(self, template: str) -> str:
        roles = {**self._roles, self.argument: self.variable}
        return template.format_map({role: grouped(found.name) for role, found in roles.items()})

    # Sparse gradients are written out only on request: kept dense, `x[i]` in a loop is quadratic.

    @property
    def returned(self) -> Array:
        """The rule's result, before the engine summed over `summed_axes`."""
        return self._written_out(self._returned)

    @property
    def contribution(self) -> Array:
        """This step's share of the input's gradient."""
        return self._written_out(self._fitted)

    @property
    def total(self) -> Array:
        """The sum of all that the input has received so far, this contribution included."""
        return self._written_out(self._total)

    @property
    def summed_axes(self) -> tuple[int, ...]:
        """The axes of `returned` along which the forward pass had broadcast this input."""
        if type(self._returned) is Sparse:
            return ()
        shape = np.shape(self._returned)
        padded = (None,) * (len(shape) - self.value.ndim) + self.value.shape
        return tuple(axis for axis, size in enumerate(shape) if size != padded[axis])

    @property
    def _compact_contribution(self) -> Array:
        return compact(self._fitted, self.value)

    @property
    def _compact_total(self) -> Array:
        return compact(self._total, self.value)

    def _written_out(self, gradient: Array) -> Array:
        with np.errstate(all="ignore"):
            return protected(dense(gradient, self.value))

    def __repr__(self) -> str:
        return f"<input {self.name!r}, argument {self.argument!r} of {self._op.name}>"


@dataclass(eq=False, repr=False, slots=True)
class Step:
    """One op of the forward pass, and what its rules did in the backward pass."""

    index: int
    call: str  # such as "X @ W"
    result: Variable
    arguments: list[Variable]  # all of them, constants included
    inputs: list[Input]  # those that receive a gradient
    section: tuple[str, ...]  # its stages and its turn of a loop: ("RNN", "time step 20")
    _copy: Node  # of its node, without parents, on which the rules can be run again

    @property
    def op(self) -> str:
        return self._op.name

    @property
    def name(self) -> str:
        return self.result.name

    @property
    def value(self) -> Array:
        return self.result.value

    @property
    def upstream(self) -> Array:
        """The gradient of `value`, which the rules call `g`."""
        return self.result.grad

    @property
    def gradient_size(self) -> float:
        """The root mean square of `upstream`."""
        return root_mean_square(self.upstream)

    @property
    def stage(self) -> str | None:
        """The name of the innermost `tg.stage` around the op."""
        return self._copy.stage.name if self._copy.stage else None

    @property
    def stage_path(self) -> tuple[str, ...]:
        """The names of all the stages around the op, outermost first."""
        return tuple(around.name for around in stages_around(self._copy))

    @property
    def location(self) -> str:
        """The file and line that called the op."""
        return location(self._copy.call_site)

    @property
    def statement(self) -> str:
        """Such as "scores = X @ W"."""
        return self.call if self.name == self.call else f"{self.name} = {self.call}"

    @property
    def _op(self) -> Any:
        return self._copy.op

    def __repr__(self) -> str:
        return f"<step {self.index}: {self.statement!r}>"


class BackwardPass(Sequence[Step]):
    """The steps of one backward pass, in backward order: the data that every view reads."""

    def __init__(
        self, steps: list[Step], variables: list[Variable], known_as: list[tuple[Any, Variable]]
    ) -> None:
        self._steps = steps
        self.variables = variables  # all that have a gradient, in forward order
        self._known_as = known_as  # the node or the argument that each variable stands for

    def __len__(self) -> int:
        return len(self._steps)

    def __iter__(self) -> Iterator[Step]:
        return iter(self._steps)

    @overload
    def __getitem__(self, index: int) -> Step: ...
    @overload
    def __getitem__(self, index: slice) -> list[Step]: ...
    def __getitem__(self, index: int | slice) -> Step | list[Step]:
        return self._steps[index]

    @property
    def stages(self) -> list[str]:
        """The names of the stages, in backward order. Two layers of one name are listed twice."""
        return [stage.name for stage in dict.fromkeys(s._copy.stage for s in self) if stage]

    @property
    def result(self) -> Variable:
        """Where the backward pass starts: usually the loss."""
        return self.variables[-1]

    @property
    def leaves(self) -> list[Variable]:
        """Where it ends: usually the parameters."""
        return [variable for variable in self.variables if variable.is_leaf]

    def variable(self, which: Any) -> Variable:
        """The variable for a tensor, for an array that was given to `explain`, or for a name."""
        if isinstance(which, str):
            found = [variable for variable in self.variables if variable.name == which]
        else:
            node = peek(which)[1] if isinstance(which, Tensor) else which
            found = [variable for key, variable in self._known_as if key is which or key is node]
        if len(found) > 1:
            names = " and ".join(repr(variable.name) for variable in found)
            raise ValueError(f"That was passed as both {names}. Give one of those names instead.")
        if not found:
            label = repr(which) if isinstance(which, str) else f"That {type(which).__name__}"
            examples = ", ".join(repr(variable.name) for variable in self.leaves[:8])
            raise ValueError(
                f"{label} gets no gradient in this trace: {self.result.name!r} was not computed "
                f"from it, or it is a constant. Pass a tracked tensor, or a name: {examples}."
            )
        return found[0]
