"""From one call of a function to the program that serves all calls like it."""

import contextvars
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tinygrad_lc import randomness
from tinygrad_lc.arrays.conversion import is_tracked
from tinygrad_lc.arrays.standins import latest_definition
from tinygrad_lc.compiler.backends import prepared
from tinygrad_lc.compiler.matrices import MatrixTwin
from tinygrad_lc.compiler.mirror import Mirror
from tinygrad_lc.compiler.names import parameter_names, term_of
from tinygrad_lc.compiler.program import RETURN, CompileError, Deviation, Program, form_of
from tinygrad_lc.compiler.purity import Impure, is_immutable
from tinygrad_lc.compiler.reads import Reads
from tinygrad_lc.compiler.runner import Runner, as_tensor
from tinygrad_lc.compiler.simplify import simplify
from tinygrad_lc.compiler.state import Change
from tinygrad_lc.compiler.trace import Trace
from tinygrad_lc.compiler.tracers import Role, Tracer
from tinygrad_lc.engine.graph import is_recording
from tinygrad_lc.engine.hooks import interpreter
from tinygrad_lc.engine.tensor import Tensor, value_of
from tinygrad_lc.transforms.run import open_runs
from tinygrad_lc.trees import leaves, map_nested

Function = Callable[..., Any]


class Entry(NamedTuple):
    run: Function  # of (args, kwargs). It gives the result, or a Miss
    program: Program  # empty, if such calls are to run eagerly
    arguments: Any  # (args, kwargs), with terms in place of what is traced


def entry_for(
    function: Function,
    args: Any,
    kwargs: dict[str, Any],
    backend: str,
    floats: dict[str, Any],
    max_terms: int,
) -> Entry:
    reads = Reads(args, kwargs)
    reads.same(reads.read(f"{reads.literal(latest_definition)}[0]"))
    context = contextvars.Context()
    context.run(is_recording.set, reads.truth(f"{reads.literal(is_recording)}.get()"))
    try:
        return context.run(_compile, function, reads, backend, floats, max_terms)
    except CompileError:
        if not reads.truth(f"{reads.literal(_may_need_gradient)}(args, kwargs)"):
            raise
    return Entry(Runner(reads).declined(), [], None)


def _may_need_gradient(args: Any, kwargs: dict[str, Any]) -> bool:
    given = leaves((args, kwargs))
    return bool(open_runs.get()) or any(isinstance(x, Tensor) and x.requires_grad for x in given)


@np.errstate(all="call", call=lambda *_: None)  # quiet, yet not "ignore": see Term.silenced
def _compile(
    function: Function, reads: Reads, backend: str, floats: dict[str, Any], max_terms: int
) -> Entry:
    trace = Trace(max_terms)
    mirror = trace.mirror = Mirror(reads, trace, dict(floats))
    try:
        arguments, changes = _trace(function, mirror, trace)
    except Impure:
        raise
    except Exception as error:
        failure = error
    else:
        floats.update(mirror.seen)
        program, checks = simplify(trace.terms), mirror.state.last_checks()
        if mirror.functions.sees_aliases:
            checks.append(f"{reads.literal(_require_apart)}({', '.join(mirror.comparable)})")
        run = Runner(reads).function(prepared(program, backend), checks, changes)
        return Entry(run, program, arguments)

    _rehearse(function, reads)  # perhaps it is the call that is wrong, and then this says how
    if isinstance(failure, CompileError):
        raise failure
    raise CompileError(
        f"The function runs, but cannot be traced: {failure}\nAn op that is declared with "
        "@tg.op(needs_values=True) stays one call, and is not traced."
    ) from failure


def _twins(function: Function, mirror: Mirror) -> tuple[Function, Any, dict[str, Any]]:
    twin = mirror.twin_of(function)
    names = parameter_names(function, mirror.reads.values["args"])
    args = [mirror.admit(place, names[n], Role.ARGUMENT) for n, place in mirror.reads.items("args")]
    return twin, tuple(args), mirror.admit("kwargs", "kwargs", Role.ARGUMENT)


def _rehearse(function: Function, reads: Reads) -> None:
    """Make the call eagerly, on copies."""
    mirror, random_state = Mirror(reads.anew()), randomness.training.bit_generator.state
    twin, args, kwargs = _twins(function, mirror)
    try:
        twin(*args, **kwargs)
    finally:
        randomness.training.bit_generator.state = random_state
        mirror.finish()


def _trace(function: Function, mirror: Mirror, trace: Trace) -> tuple[Any, list[Change]]:
    def leave(item: Any) -> Any:
        if isinstance(item, Tensor):
            if is_tracked(item):
                raise CompileError(
                    "The function returns a tracked tensor. Return its .detach(), or compute it "
                    "under tg.no_grad()."
                )
            return trace.add(as_tensor, (leave(value_of(item)),), {}, form_of(item))
        item = trace.operand(item)
        return item.term if isinstance(item, Tracer) else item

    twin, args, kwargs = _twins(function, mirror)
    arguments = map_nested(_as_argument, (args, kwargs))
    token = interpreter.set(trace)
    try:
        result = map_nested(leave, twin(*args, **kwargs))
        changes = mirror.state.changes()
        values = [(change.name, leave(change.value)) for change in changes if change.target]
    finally:
        interpreter.reset(token)
        mirror.finish()
    trace.names.finish()
    trace.add(RETURN, (result, *values), {}, form_of(None))
    return arguments, changes


def _as_argument(twin: Any) -> Any:
    term = term_of(twin.tracer if type(twin) is MatrixTwin else twin)
    return term or (twin if is_immutable(twin) else id)


def _require_apart(*inputs: Any) -> None:
    """For a function that can tell when two arguments are one array."""
    if any(a is b or np.may_share_memory(a, b) for a, b in itertools.combinations(inputs, 2)):
        raise Deviation
