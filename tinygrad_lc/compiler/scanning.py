"""A traced scan is one op that holds its body. Its rule is a scan the other way."""

import itertools
import operator
from typing import Any, NamedTuple

import numpy as np

from tinygrad_lc.arrays.conversion import read_only
from tinygrad_lc.arrays.standins import StandIn
from tinygrad_lc.arrays.sums import SHORT
from tinygrad_lc.compiler.bodies import PLAIN, TRACKED, Body, kind_of, traced
from tinygrad_lc.compiler.loop_effects import Effects
from tinygrad_lc.compiler.program import Form, Repeat, form_of, require_no_nan
from tinygrad_lc.compiler.tracers import ArrayTracer, Tracer
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.engine.hooks import interpreter
from tinygrad_lc.engine.op import Op
from tinygrad_lc.engine.tensor import node_of, value_of, wrap
from tinygrad_lc.transforms.run import Run
from tinygrad_lc.transforms.scan import Arrays, Step


def traced_scan(
    trace: Any, step: Step, carries: Arrays, xs: Arrays, length: int, reverse: bool, f: Any
) -> tuple[Arrays, Arrays]:
    """The step is traced again until each carry comes out as it went in, tracked or not.

    `f` is the user's function, if `step` calls one.
    """
    effects = Effects(trace.mirror.state, f, step, len(carries))
    kinds, count = [*map(kind_of, (*carries, *xs))], len(carries)
    while True:
        body = Body(trace, effects.step, carries, xs, kinds, first=-1 if reverse else 0)
        if more := effects.more_carries():
            kinds[count:count] = [PLAIN] * len(more)
            carries, count = [*carries, *more], count + len(more)
            continue
        dtypes = [x.dtype for x in body.outputs[:count]]
        wider = [*map(max, kinds[:count], body.kinds), *kinds[count:]]
        if wider == kinds and dtypes == [x.dtype for x in carries]:
            break
        kinds, carries = wider, [x.astype(to) for x, to in zip(carries, dtypes, strict=True)]

    kinds = [*kinds[:count], *body.kinds[count:]]
    invariants = [Tracer(term, 0) for term in body.invariants]
    plan = Plan(body, length, reverse, keeps_steps=TRACKED in kinds)
    results = scan(*carries, *xs, *body.closed_over, *invariants, plan=plan)
    results = [_as_kind(x, kind) for x, kind in zip(results, kinds, strict=False)]
    effects.assign(results[effects.count : count])
    return results[: effects.count], results[count:]


def _as_kind(result: Array, kind: int) -> Array:
    if kind == TRACKED:
        return result
    return value_of(result) if kind == PLAIN else wrap(value_of(result))


class Plan(NamedTuple):
    body: Body
    length: int
    reverse: bool
    keeps_steps: bool  # each step's carries and masks, which the rule needs


def _split(items: Any, *sizes: int) -> list[Arrays]:
    """Runs of these sizes, and then the rest."""
    ends = [0, *itertools.accumulate(sizes), None]
    return [list(items[start:stop]) for start, stop in itertools.pairwise(ends)]


@Op
def scan(*arrays: Array, plan: Plan) -> tuple[Array, ...]:
    """From the carries, xs, and what the body reads, to the last carries, ys and what is kept."""
    trace, body = interpreter.get(), plan.body
    looped, _, invariants = _split(arrays, len(body.inputs), len(body.outer_nodes))
    args = [*[traced(trace, x).term for x in looped], *[x.term for x in invariants]]
    last, ys = _split(body.outputs, body.carries)
    kept = [*body.inputs[: body.carries], *body.random] if plan.keeps_steps else []
    program = body.program([*[y.term for y in ys], *kept])
    repeat = Repeat(program, body.carries, body.slices, plan.length, plan.reverse)
    loop = trace.add(repeat, tuple(args), {}, Form(tuple))

    # The loop is not run. One step's values serve as the examples of all.
    examples = [x.example.copy() for x in last]
    examples += [np.full((plan.length, *y.shape), y.example) for y in ys]
    examples += [np.broadcast_to(np.zeros((), t.dtype), (plan.length, *t.shape)) for t in kept]
    results = []
    for n, example in enumerate(examples):
        form = form_of(example)._replace(order="C")
        example = read_only(example) if example.ndim else example
        results.append(ArrayTracer(trace.add(operator.getitem, (loop, n), {}, form), example))
    return tuple(results)


@scan.backward("arrays")
def _(g: Any, out: Any, *arrays: Array, plan: Plan) -> list[Array]:
    trace, body = interpreter.get(), plan.body
    count, outputs = body.carries, len(body.outputs)
    _, xs, closed_over, invariants = _split(arrays, count, body.slices, len(body.outer_nodes))
    _, carries, random = _split(out, outputs, count)
    terms = [x.term for x in invariants]

    # The step is a function of its inputs and what it closes over, to its outputs and its carries.
    moving = [n for n, node in enumerate([*body.input_nodes, *body.outer_nodes]) if node]
    carried = [n for n in moving if n < count]
    sliced = [n for n in moving if count <= n < len(body.inputs)]
    collected = [n for n in range(count, outputs + count) if not _is_zero(g[n])]

    def step_back(totals: Arrays, slices: Arrays) -> tuple[Arrays, Arrays]:
        g_carries, sums = _split(totals, len(carried))
        inputs, masks, g_ys = _split(slices, len(body.inputs), len(random))
        arguments = [*inputs, *closed_over]

        def step(*primals: Array) -> Arrays:
            chosen = dict(zip(moving, primals, strict=True))
            merged = [chosen.get(n, x) for n, x in enumerate(arguments)]
            given, outer = _split(merged, len(inputs))
            results = [*body.again(given, masks, outer, terms), *given[:count]]
            return [results[n] for n in (*carried, *collected)]

        start = len(trace.terms)
        run = Run(step, [arguments[n] for n in moving])
        gradients = run.release(run.pull([*g_carries, *g_ys]))
        # A NaN that matters reaches the loop's results, and is looked for once, after it.
        trace.terms[start:] = [t for t in trace.terms[start:] if t.function is not require_no_nan]
        g_carries, g_slices, shares = _split(gradients, len(carried), len(sliced))
        return [*g_carries, *map(operator.add, sums, shares)], g_slices

    zeros = [np.zeros(x.shape, _wide_enough(x.dtype, plan.length)) for x in closed_over]
    totals, g_xs = trace.scan(  # which under vmap is that of all the samples
        step_back,
        [*[g[n] for n in carried], *zeros],
        [*carries, *xs, *random, *[g[n] for n in collected]],
        plan.length,
        not plan.reverse,
        None,
    )
    g_init, g_closed_over = _split(totals, len(carried))
    found = dict(zip(moving, [*g_init, *g_xs, *g_closed_over], strict=True))
    return [found.get(n) for n in range(len(arrays))]


def _is_zero(gradient: Array) -> bool:
    """Whether it is 0 on every call, as that of an unused result is."""
    value = value_of(gradient)
    if isinstance(value, Tracer) and value.term.is_constant:
        value = value.example
    return not (node_of(gradient) or isinstance(value, StandIn) or np.any(value))


def _wide_enough(dtype: np.dtype, length: int) -> Any:
    """A dtype in which a sum over the steps keeps its digits."""
    return dtype if dtype.itemsize > 2 and length <= SHORT else np.promote_types(dtype, float)
