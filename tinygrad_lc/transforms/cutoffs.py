"""A result that the graph does not tie to the argument: a constant, or a gradient cut off?"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tinygrad_lc.arrays.conversion import LostGradientError
from tinygrad_lc.arrays.standins import holds
from tinygrad_lc.engine.graph import Node, ancestors
from tinygrad_lc.engine.tensor import Tensor, node_of, value_of
from tinygrad_lc.places import location
from tinygrad_lc.scopes import Reading, readings
from tinygrad_lc.transforms.argnums import ArgNums, positions
from tinygrad_lc.transforms.modules import OnArrays, is_module
from tinygrad_lc.transforms.run import Function, Run, open_runs
from tinygrad_lc.trees import leaves, with_leaves


def run_on(f: Function, argnums: ArgNums, has_aux: bool, args: Any, kwargs: Any) -> Run:
    """Run f, with the chosen arguments as its one primal: a tuple unless `argnums` is an int."""
    several = isinstance(argnums, Sequence)
    chosen = positions(argnums, len(args))

    def of_chosen(primal: Any) -> Any:
        merged = list(args)
        for n, argument in zip(chosen, primal if several else [primal], strict=True):
            merged[n] = argument
        return f(*merged, **kwargs)

    primal = tuple(args[n] for n in chosen) if several else args[chosen[0]]
    others = [arg for n, arg in enumerate(args) if n not in chosen], kwargs
    return checked_run(of_chosen, [primal], has_aux, others)


def checked_run(f: Function, primals: Sequence[Any], has_aux: bool, others: Any = ()) -> Run:
    """A run whose zeros are real. `others` are the arguments that are not differentiated."""
    if any(map(is_module, leaves(primals))):
        on_arrays = OnArrays(f, primals, others)
        run = checked_run(on_arrays, on_arrays.primals, has_aux, others)
        if run.is_nested and not open_runs.get():
            on_arrays.tie(run.inputs)
        return run
    run = Run(f, primals, has_aux)
    if any(reading.how for reading in run.readings):
        _refuse_lost_results(run, f, has_aux)
        returned = set(map(id, leaves(run.returned)))
        taken = [r.node for r in run.readings if r.node and id(r.value) in returned]
        if taken and not run.used and readings.get() is None:  # `return model(X).item()`
            graph = ancestors(taken, run.start)
            _refuse_closure(run, others, taken, run.outside_of(graph))
    if run.outside and readings.get() is None:  # an outer transform's values are there to be used
        _refuse_closure(run, others, [*filter(None, map(node_of, leaves(run.out)))], run.outside)
    return run


def _refuse_lost_results(run: Run, f: Function, has_aux: bool) -> None:
    """Refuse a result that was computed from the argument by way of plain numbers."""
    results = zip(leaves(run.returned), leaves(run.out), strict=True)
    loose = {n: x for n, (x, out) in enumerate(results) if node_of(out) not in run.reached}
    if not loose:
        return
    exits = [reading for reading in run.readings if reading.how]
    reached = run.descendants(ancestors([r.node for r in exits if r.node], run.start))
    exits = [reading for reading in exits if reading.node is None or reading.node in reached]
    literals = {id(x) for reading in exits if reading.site for x in reading.site[0].co_consts}
    loose = {n: x for n, x in loose.items() if id(x) not in literals}
    if not (exits and loose):
        return
    returned = set(map(id, loose.values()))
    culprit = next((reading for reading in exits if id(reading.value) in returned), None)
    if culprit or all(_moves(run, f, has_aux, [*loose], side) for side in (1, -1)):
        _refuse_reading(culprit or exits[-1])


def _moves(run: Run, f: Function, has_aux: bool, loose: list[int], side: int) -> bool:
    """Whether these results differ at a point nearby. Nothing else tells `t.item() / 2` from 1."""
    before = leaves(run.out)
    loose = [
        n for n in loose if before[n].dtype.kind == "f" and holds(np.isfinite(before[n]).any())
    ]
    if not loose:
        return False
    uniform, nearby = np.random.default_rng(0).uniform, []
    for x in (node.value for node in run.inputs):
        step = side * np.finfo(x.dtype).eps ** (1 / 3) * uniform(1, 2, x.shape)
        nearby.append((x + step * (np.abs(x) + (x == 0))).astype(x.dtype))
    try:
        with np.errstate(all="ignore"):
            again = Run(f, with_leaves(run.primals, nearby), has_aux)
    except Exception:  # the user never asked for that point, so its error is not theirs
        return False
    after = leaves(again.out)
    return len(after) == len(before) and any(
        node_of(after[n]) not in again.reached
        and not holds(np.array_equal(value_of(before[n]), value_of(after[n]), equal_nan=True))
        for n in loose
    )


def _refuse_reading(reading: Reading) -> None:
    fix = "Keep it a tensor up to the `return`" if reading.node else "Compute it outside that block"
    raise LostGradientError(
        f"The function's result changes with its argument, but by way of {reading.how} at "
        f"{location(reading.site)}, so its gradient would be 0. {fix}, or use .detach() if no "
        "gradient should flow."
    )


def _refuse_closure(run: Run, others: Any, results: list[Node], outside: list[Node]) -> None:
    """Refuse a function that ignores its argument, and reads tracked tensors from outside."""
    if run.used.issuperset(run.inputs):
        return
    read = ancestors([reading.node for reading in run.readings if reading.node], run.start)
    touched = run.used.union(read)
    ignored = [
        (primal, node)
        for primal, node in zip(leaves(run.primals), run.inputs, strict=True)
        if node not in touched
    ]
    given = {node_of(x) for x in leaves(others) if isinstance(x, Tensor)}
    entries = {parent for node in run.inputs for parent in node.parents}
    graph = set(ancestors(results, run.start))
    direct = {p for node in graph.difference(run.inputs) for p in node.parents or ()}
    direct.update(results)
    closed_over = [node for node in outside if node in direct and node not in given]
    if (closed_over and ignored and len(ignored) == len(run.inputs)) or any(
        (other in entries and other is node_of(primal)) or _is_copy(node, other)
        for primal, node in ignored
        for other in closed_over
    ):
        raise LostGradientError(
            "The function ignores an argument that it is differentiated by, and reads a tracked "
            "tensor from outside instead, such as a model's parameter. So that gradient would be "
            "0. Compute the result from the argument: pass the model itself, as in "
            "tg.grad(loss)(model, x), or write nn.functional_call(model, parameters, x)."
        )


def _is_copy(node: Node, other: Node) -> bool:
    """Whether two arrays are equal by more than the chance that both start as zeros."""
    x = node.value
    is_alike = x.size > 1 and x.shape == getattr(other.value, "shape", None)
    return is_alike and holds(np.array_equal(x, other.value)) and holds(x.min() < x.max())
