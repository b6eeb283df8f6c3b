"""`tg.scan`: a loop that carries a state, and that the compiler can keep as a loop.

Eagerly its steps are recorded as ordinary ops. compiler/scanning.py makes it one op.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from tinygrad_lc.arrays.conversion import as_it_is_now, real_array
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.engine.hooks import interpreter
from tinygrad_lc.engine.tensor import Tensor
from tinygrad_lc.trees import leaves, map_leaves, walk, with_leaves

Arrays = list[Array]
Step = Callable[[Arrays, Arrays], tuple[Arrays, Arrays]]  # (carries, slices) to (carries, ys)


def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """Run `carry, y = f(carry, x)` for each `x` along the first axis of `xs`, from `init`.

    It gives the last carry, and the `y`s stacked in the order of `xs`, even with `reverse`. Each of
    the three may be nested tuples, lists and dicts, or None. With no `xs`, give a `length`.
    """
    if not callable(f):
        raise TypeError(f"tg.scan needs a function f(carry, x), not {type(f).__name__}.")
    step = _CheckedStep(f, init, xs)
    carries = [_own(x.copy() if isinstance(x, Tensor) else x) for x in leaves(init)]
    sequences = [x if isinstance(x, Tensor) else real_array(x) for x in leaves(xs)]
    count = _count_steps(sequences, _names("xs", xs), length)
    if as_one_op := getattr(interpreter.get(), "scan", None):
        carries, ys = as_one_op(step, carries, sequences, count, bool(reverse), f)
    else:
        carries, ys = step_by_step(step, carries, sequences, count, bool(reverse))
    return with_leaves(init, carries), with_leaves(step.first_y, ys)


def step_by_step(
    step: Step, carries: Arrays, xs: Arrays, length: int, reverse: bool
) -> tuple[Arrays, Arrays]:
    rows = []
    for t in reversed(range(length)) if reverse else range(length):
        carries, ys = step(carries, [_own(x[t]) for x in xs])
        rows.append(ys)
    stacked = [np.stack(column[::-1] if reverse else column) for column in zip(*rows, strict=True)]
    # The first steps may have seen a Python number that has taken another dtype since.
    pairs = zip(stacked, rows[-1], strict=True)
    return carries, [ys if ys.dtype == y.dtype else ys.astype(y.dtype) for ys, y in pairs]


class _CheckedStep:
    """`f` on flat lists of arrays. Each step must give what the one before did."""

    def __init__(self, f: Callable[..., Any], init: Any, xs: Any) -> None:
        self.f, self.init, self.xs = f, init, xs
        self.undecided = {n for n, x in enumerate(leaves(init)) if _is_python_number(x)}
        self.first_y: Any = None
        self.y_shapes: list[tuple[int, ...]] | None = None

    def __call__(self, carries: Arrays, slices: Arrays) -> tuple[Arrays, Arrays]:
        result = self.f(with_leaves(self.init, carries), with_leaves(self.xs, slices))
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise TypeError(
                "The function of tg.scan must return a pair, (carry, y). If there is nothing to "
                "collect, write `return carry, None`."
            )
        new = _leaves_like(self.init, result[0], "a carry with the structure of init")
        new = [self._carry(n, *pair) for n, pair in enumerate(zip(carries, new, strict=True))]
        if self.y_shapes is None:
            self.first_y = map_leaves(lambda _: 0, result[1])
        ys = [*map(_own, _leaves_like(self.first_y, result[1], "a y of one structure"))]
        shapes = [y.shape for y in ys]
        if self.y_shapes not in (None, shapes):
            raise ValueError(
                f"tg.scan stacks each step's y, but the shapes went from {self.y_shapes} to "
                f"{shapes}. Keep them fixed: write np.where(mask, x, 0) for x[mask]."
            )
        self.y_shapes = shapes
        return new, ys

    def _carry(self, position: int, old: Array, given: Any) -> Array:
        new = _own(given)
        if _is_python_number(given) and np.can_cast(new.dtype, old.dtype, "same_kind"):
            new = new.astype(old.dtype)
        if new.shape == old.shape and new.dtype == old.dtype:
            return new
        if new.shape == old.shape and position in self.undecided:
            self.undecided.remove(position)
            return new
        raise TypeError(
            f"In tg.scan, {_names('carry', self.init)[position]} went in as {old.dtype} "
            f"{old.shape} and came out as {new.dtype} {new.shape}. A carry keeps its shape and "
            "dtype: give init those of the result, or convert the result."
        )


def _is_python_number(item: Any) -> bool:
    return isinstance(item, int | float) and not isinstance(item, np.generic)


def _own(item: Any) -> Array:
    """The same value, out of reach of a later write to the original."""
    if isinstance(item, Tensor):
        return as_it_is_now(item)
    array = real_array(item)
    return array.copy() if array.ndim else array[()]


def _leaves_like(like: Any, tree: Any, wanted: str) -> list[Any]:
    """The leaves of a tree, in the order of another's, since a dict's may differ."""
    found: list[Any] = []
    try:
        map_leaves(lambda _, leaf: found.append(leaf), like, tree)
        is_array = [not isinstance(x, tuple | list | dict | None) for x in found]
        if not all(is_array) or len(found) != len(leaves(tree)):
            raise ValueError(f"Expected {_outline(like)}, got {_outline(tree)}.")
    except ValueError as error:
        raise TypeError(f"The function of tg.scan must return {wanted}. {error}") from None
    return found


def _outline(tree: Any) -> str:
    return str(map_leaves(lambda _: ..., tree)).replace("Ellipsis", "array")


def _names(root: str, tree: Any) -> list[str]:
    """How the user would write each leaf."""
    return [
        root + "".join(f"[{key!r}]" for key in path)
        for path, item in walk(tree, every_path=True)
        if not isinstance(item, tuple | list | dict | None)
    ]


def _count_steps(xs: Arrays, names: list[str], length: Any) -> int:
    counts = {}
    if length is not None:
        if isinstance(length, bool) or not isinstance(length, int | np.integer):
            raise TypeError(
                f"The length of tg.scan must be an int, not {length.__class__.__name__}."
            )
        counts["length"] = int(length)
    for name, x in zip(names, xs, strict=True):
        if not x.ndim:
            raise ValueError(
                f"tg.scan runs along the first axis of {name}, which has none. A list counts as "
                "separate sequences: pass np.array of it. For a number of steps, pass length=."
            )
        counts[name] = x.shape[0]
    if not counts:
        raise ValueError("tg.scan needs xs to run along, or a length.")
    count, *others = set(counts.values())
    if others:
        found = ", ".join(f"{size} for {name}" for name, size in counts.items())
        raise ValueError(f"tg.scan needs one number of steps, but got {found}.")
    if count < 1:
        raise ValueError(f"tg.scan needs at least one step, to find the shape of y, not {count}.")
    return count
