"""What is checked: a function from one flat vector to another, and a gradient claimed for it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from tinygrad_lc.check.progress import count_call
from tinygrad_lc.engine.tensor import Tensor, value_of, wrap
from tinygrad_lc.scopes import recording
from tinygrad_lc.transforms.derivatives import vjp
from tinygrad_lc.transforms.run import Run
from tinygrad_lc.transforms.vectors import joined, places, split
from tinygrad_lc.trees import leaves

EPSILON = float(np.finfo(np.float64).eps)
Vector = np.ndarray
Pullback = Callable[[Vector], Vector]


class Variable(NamedTuple):
    """One array whose gradient is checked."""

    name: str
    value: Any


class NoGradient(Exception):
    """The code that should give the gradient raised an error, or gave something else."""


class Subject:
    """All the variables are laid end to end in float64, and so are all the outputs."""

    takes_upstream = True  # if not, the gradient is that of the sum of the outputs
    is_by_hand = False  # then a constant function may be a stub, and proves nothing
    context: Sequence[Any] = ()  # all that the function is given: a batch size or an index, say
    upstream: Vector | None = None  # one to try besides the random ones
    widens = True  # if not, the function gets its variables in the precision that they came in
    rtol = 0.0  # a relative error that the caller has chosen to allow

    def __init__(self, variables: Sequence[Variable]) -> None:
        self.lay_out(variables)
        self.value_rounding = self.gradient_rounding = EPSILON  # until a coarser dtype is seen
        self.is_rough = False  # its value is seen to be rounded more coarsely than float64
        # How far an entry is moved: as its variable's typical entry is, unless that proves wrong.
        self.step_size: Literal["typical", "own", "at least 1"] = "typical"
        self.refusal: Exception | None = None  # the last error at a point that we chose

    def lay_out(self, variables: Sequence[Variable]) -> None:
        self.variables = variables
        self.start = joined([variable.value for variable in variables])
        self.parts = places([variable.value for variable in variables])

    def outputs(self, arrays: list[Any]) -> list[Any]:
        raise NotImplementedError

    def pullback(self, point: Vector) -> Pullback:
        """A function from an upstream gradient to the claimed gradient at this point."""
        raise NotImplementedError

    def alone(self, n: int) -> Subject:
        """The same function, of variable `n` only."""
        raise NotImplementedError

    def arrays_with(self, n: int, array: Any) -> list[Any]:
        arrays = self.arrays(self.start)
        arrays[n] = array
        return arrays

    def arrays(self, point: Vector) -> list[Any]:
        """Fresh arrays, so that a function that writes to its inputs does no harm."""
        arrays = []
        for part, (_, value) in zip(self.parts, self.variables, strict=True):
            array = point[part].reshape(value.shape).astype(float if self.widens else value.dtype)
            arrays.append(array[()] if isinstance(value, np.generic) else array)
        return arrays

    def value(self, point: Vector) -> Vector:
        count_call()
        try:
            outputs = self.outputs(self.arrays(point))
        except Exception as error:
            if rounding_of([variable.value for variable in self.variables]) > EPSILON:
                error.add_note("To check a gradient, the function is given its floats in float64.")
            raise
        self.value_rounding = max(self.value_rounding, rounding_of(outputs))
        self.is_rough |= self.value_rounding > EPSILON
        return joined(outputs)

    def value_if_defined(self, point: Vector) -> Vector | None:
        try:
            value = self.value(point)
        except Exception as error:  # a step out of the domain, which the caller never asked for
            self.refusal = error
            return None
        return value if np.isfinite(value).all() else None

    def owner(self, entry: int) -> int:
        """The number of the variable that an entry of the flat vector belongs to."""
        return next(n for n, part in enumerate(self.parts) if entry < part.stop)

    def index(self, entry: int) -> tuple[int, ...]:
        n = self.owner(entry)
        shape = self.variables[n].value.shape
        return tuple(map(int, np.unravel_index(entry - self.parts[n].start, shape)))

    def label(self, entry: int) -> str:
        name, index = self.variables[self.owner(entry)].name, self.index(entry)
        return f"{name}{list(index)}" if index else name


class Traced(Subject):
    """A function of tensors, whose gradient is the engine's."""

    def __init__(self, function: Callable[..., Any], variables: Sequence[Variable]) -> None:
        super().__init__(variables)
        self.function = lambda *tensors: float_outputs(function(*tensors))

    def outputs(self, arrays: list[Any]) -> list[Any]:
        with recording(True):
            return list(map(value_of, self.function(*map(wrap, arrays))))

    def alone(self, n: int) -> Subject:
        def of_one(tensor: Any) -> Any:
            arrays = self.arrays_with(n, tensor)
            return self.function(*(x if x is tensor else wrap(x) for x in arrays))

        return Traced(of_one, [self.variables[n]])

    def run(self, point: Vector) -> Run:
        with recording(False):  # tensors that the function closes over are constants to us
            return Run(self.function, self.arrays(point))

    def pullback(self, point: Vector) -> Pullback:
        run = self.run(point)
        saved = [arg for node in run.reached for arg in (node.value, *(node.args or ()))]
        self.gradient_rounding = max(self.gradient_rounding, rounding_of(saved))
        return lambda upstream: pull(run, upstream)

    def derivative(self, rng: np.random.Generator, of: slice = slice(None)) -> Traced:
        """The gradient `of` some variables, as a function of them all and of its upstream."""
        count = len(self.variables)
        upstreams = [
            Variable("upstream", random_signs(rng, out.size).reshape(out.shape))
            for out in self.outputs(self.arrays(self.start))
        ]

        def gradient(*tensors: Any) -> Any:
            _, pullback = vjp(self.function, *tensors[:count])
            try:
                return pullback(list(tensors[count:]))[of]
            except Exception as error:
                if not tensors[0].requires_grad:
                    raise
                raise NoGradient(f"On tensors, a rule raised {describe(error)}") from error

        return Traced(gradient, [*self.variables, *upstreams])


def pull(run: Run, upstream: Vector) -> Vector:
    try:
        with recording(False):
            return joined(run.pull(cotangents(run, upstream)))
    except FloatingPointError:  # the engine refuses to return NaN
        return joined([np.full(node.value.shape, np.nan) for node in run.inputs])
    except Exception as error:
        raise NoGradient(f"The backward pass raised {describe(error)}") from error


def cotangents(run: Run, upstream: Vector) -> list[Any]:
    pairs = zip(split(upstream, run.out), run.out, strict=True)
    return [part.astype(out.dtype) for part, out in pairs]


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def is_float(item: Any) -> bool:
    return isinstance(item, np.ndarray | np.generic | Tensor) and item.dtype.kind == "f"


def float_outputs(result: Any) -> list[Any]:
    """The parts of a result that can have a gradient. Counts and labels cannot."""
    outputs = [result] if type(result) is Tensor else leaves(result)
    outputs = [np.float64(out) if type(out) in (float, int) else out for out in outputs]
    if any(getattr(getattr(out, "dtype", None), "kind", "") == "c" for out in outputs):
        raise TypeError("Only real results can be checked. Return the two parts separately.")
    return list(filter(is_float, outputs))


def rounding_of(items: Sequence[Any]) -> float:
    """The relative rounding error of the coarsest floats among these."""
    coarse = {item.dtype for item in items if is_float(item) and item.dtype.itemsize < 8}
    return max([float(np.finfo(dtype).eps) for dtype in coarse], default=EPSILON)


def random_signs(rng: np.random.Generator, size: int) -> Vector:
    """Random numbers of either sign, from 0.5 to 1 in size: none so small as to hide a fault."""
    numbers = rng.uniform(-0.5, 0.5, size)
    return numbers + np.copysign(0.5, numbers)


def only(vector: Vector, entries: Any) -> Vector:
    """A vector with all its other entries set to 0."""
    result = np.zeros(vector.size)
    result[entries] = vector[entries]
    return result


def largest(vector: Vector) -> float:
    return float(np.abs(vector).max(initial=0))


def length(vector: Vector) -> float:
    """The Euclidean norm, even where the squares would overflow or underflow."""
    squared = float(vector @ vector)
    if 1e-280 < squared < math.inf:
        return math.sqrt(squared)
    top = largest(vector)
    return top * length(vector / top) if 0 < top < math.inf else top
