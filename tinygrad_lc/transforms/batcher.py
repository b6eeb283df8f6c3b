"""The interpreter behind `vmap`, which runs each op once for all the samples.

Inside the function the graph is that of one sample, so `grad` works there as it does anywhere. On
the way out, what is still tracked is recorded again on whole stacks. That leaves an ordinary
graph, which the careful pass, the stepper and the compiler need not know came from `vmap`.
"""

from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NoReturn

import numpy as np

from tinygrad_lc.arrays.conversion import as_it_is_now, is_tracked, read_only
from tinygrad_lc.arrays.objects import has_state
from tinygrad_lc.arrays.results import pick
from tinygrad_lc.arrays.sparse import dense
from tinygrad_lc.arrays.standins import StandIn, as_array
from tinygrad_lc.engine.graph import Array, Node, ancestors, next_number
from tinygrad_lc.engine.hooks import interpreter
from tinygrad_lc.engine.op import Op, Rule
from tinygrad_lc.engine.tensor import Tensor, node_of, unwrap, value_of, wrap
from tinygrad_lc.engine.walk import call_rule as on_arrays
from tinygrad_lc.engine.walk import walk
from tinygrad_lc.ops.batching import Stack, rule_for, stacked
from tinygrad_lc.ops.indexing import getitem
from tinygrad_lc.safety.kinks import kink
from tinygrad_lc.transforms.batched import Batched, NeedsLoop
from tinygrad_lc.transforms.mapped_scan import mapped_scan
from tinygrad_lc.trees import leaves, map_leaves, map_nested, parts_of, with_leaves

Function = Callable[..., Any]


@Op
def sample(stack: Array) -> Array:
    """Where a tracked stack enters the graph of one sample. No walk goes through it."""
    raise NeedsLoop


class Batcher:
    """One call of a mapped function. Another interpreter may be at work outside it."""

    def __init__(self, samples: int) -> None:
        self.samples, self.outer = samples, interpreter.get()
        self.is_open, self.must_loop = True, False
        self.is_compiled: bool = bool(self.outer) and getattr(self.outer, "is_compiled", True)
        self.running: set[Function] = set()  # the NumPy functions that are under way
        self._shares_memory = False  # whether the latest loop made views, which its stack hides
        self.start = next_number()  # older nodes are from outside
        self.stacks: dict[Node, Any] = {}  # for a sample's node, the tensor of all samples

    def __getattr__(self, name: str) -> Any:
        return getattr(self.outer, name)  # the compiler's stand-ins look here for their trace

    def run(self, f: Function, stacks: list[Array]) -> Any:
        """`f(*one sample of each)`, with a `Stack` for each result that differs between samples."""
        try:
            return self.on_stacks(f, stacks, self.start)
        finally:
            self.is_open = False
            self.stacks.clear()

    def on_stacks(self, f: Function, stacks: list[Array], start: int) -> Any:
        """As `run`, for the whole function or for one step of its scan, which began at `start`."""
        token = interpreter.set(self)
        try:
            # A view may have ops to run again, which it must do while the samples are there.
            out = map_leaves(as_it_is_now, f(*map(self._enter, stacks)))
            if self.must_loop:
                raise NeedsLoop
            interpreter.set(self.outer)
            tracked = [node_of(leaf) for leaf in leaves(out) if is_tracked(leaf)]
            for node in reversed(ancestors(tracked, start)):
                if node.number > start and node.op and node not in self.stacks:
                    self._record_again(node)
            return map_leaves(self._leave, out)
        finally:
            interpreter.reset(token)

    @contextmanager
    def stepping_out(self) -> Iterator[None]:
        """For work on whole stacks."""
        token = interpreter.set(self.outer)
        try:
            yield
        finally:
            interpreter.reset(token)

    @property
    def scan(self) -> Function | None:
        """Only the compiler keeps a scan as a loop. Else its steps are ops like any other."""
        return partial(mapped_scan, self) if self.is_compiled else None

    def give_up(self) -> NoReturn:
        self.must_loop = True  # even if the function catches the error
        raise NeedsLoop

    def _enter(self, stack: Array) -> Array:
        data, parent = unwrap(stack)
        value = Batched(self, data)
        if not isinstance(stack, Tensor):
            value.flags.writeable = True  # the function has a copy, in effect
            return value
        if not is_tracked(stack):
            return wrap(value)
        node = Node(value, sample, [data], {}, [parent])
        self.stacks[node] = Stack(wrap(data, parent))
        return wrap(value, node)

    def _leave(self, leaf: Any) -> Any:
        return self._outside(value_of(leaf), node_of(leaf) if is_tracked(leaf) else None)

    def _outside(self, value: Any, node: Node | None = None) -> Any:
        if node in self.stacks:
            return self.stacks[node]
        if self.owns(value):
            return Stack(value.data)
        return wrap(value, node) if node else value

    def owns(self, item: Any) -> bool:
        return type(item) is Batched and item.batcher is self

    def _record_again(self, node: Node) -> None:
        args = list(map(self._outside, node.args, node.parents))
        settings = map_nested(self._outside, node.settings)
        if not _has_stack((args, settings)):
            return
        if node.op is pick:
            self.stacks[node] = args[0][settings["index"]]
            return
        if node.op is kink:  # a mark for the careful pass, which names one sample's nodes
            self.give_up()
        newer = next_number()
        out = self._for_all(node.op, rule_for(node.op), args, settings)
        self.stacks[node] = map_leaves(Stack, out)
        for new in ancestors(filter(None, map(node_of, leaves(out))), newer):
            if new.number > newer:
                new.call_site, new.stage, new.name = node.call_site, node.stage, node.name

    # ---- one call, for all the samples

    def call(self, function: Function, rule: Rule | None, args: Any, settings: Any) -> Any:
        """An op or a NumPy function, by its batching rule if it has one."""
        token = interpreter.set(self.outer)
        try:
            stacks, keywords = map_nested(self._outside, (tuple(args), settings))
            if not _has_stack((stacks, keywords)):
                return self._for_none(function, args, settings)
            self._shares_memory = False
            out = self._for_all(function, rule, stacks, keywords)
            out = map_leaves(lambda data: Batched(self, data), out)
            for part in leaves(out):
                if part.ndim and (self._shares_memory or _is_view(function, args, part)):
                    part.view_of(args[0])
            return out
        except Exception:
            self.must_loop = True  # perhaps one sample alone is at fault, and the function goes on
            raise
        finally:
            interpreter.reset(token)

    def _for_none(self, function: Function, args: Any, settings: dict[str, Any]) -> Any:
        """A call that is the same for every sample."""
        if not isinstance(function, Op):
            return function(*args, **settings)
        if self.outer:
            return self.outer.forward(function, args, settings)
        return function.forward(*args, **settings)

    def _for_all(self, function: Function, rule: Rule | None, args: Any, settings: Any) -> Any:
        out = rule(function, *args, **settings) if rule else NotImplemented
        return self.loop(function, args, settings) if out is NotImplemented else out

    def loop(self, function: Function, args: Any, settings: dict[str, Any]) -> Any:
        results = []
        for n in range(self.samples):
            own_args, own_settings = map_nested(partial(_one_sample, n), (args, settings))
            results.append(function(*own_args, **own_settings))
        if results[0] is None:  # it was called for its effect
            self.give_up()
        self._shares_memory = any(_overlap(part, own_args[0]) for part in leaves(results[-1]))
        return with_leaves(results[0], map(_stack, zip(*map(leaves, results), strict=True)))

    def repeated(self, array: np.ndarray) -> Batched:
        return Batched(self, stacked(array, self.samples).copy())

    # ---- called by the engine

    def forward(self, op: Op, values: list[Any], settings: dict[str, Any]) -> Any:
        if not op.is_built_in:
            self._refuse_objects((values, settings))
        return self.call(op, rule_for(op), values, settings)

    def admit(self, function: Function, guarded: Function) -> Function:
        """A rule of a user's op. It loops, unless it is being differentiated in its turn."""

        def admitted(*args: Any, **settings: Any) -> Any:
            if any(isinstance(part, Tensor) for part in parts_of(args)):
                inner = self.outer.admit(function, guarded) if self.outer else function
                return inner(*args, **settings)
            self._refuse_objects((args, settings))
            return self.call(guarded, None, args, settings)

        return admitted

    def _refuse_objects(self, arguments: Any) -> None:
        """A user's op may keep something in an object, for its rule. Each sample needs its own."""
        if any(not isinstance(x, StandIn) and has_state(x) for x in parts_of(arguments)):
            self.give_up()

    def draw(self, function: Function, shape: tuple[int, ...]) -> Batched:
        shape = (self.samples, *shape)
        return Batched(self, self.outer.draw(function, shape) if self.outer else function(shape))

    def backpropagate(
        self, order: list[Node], seeds: dict[Node, Array], keep: Container[Node], call_rule: Rule
    ) -> dict[Node, Array]:
        if isinstance(keep, dict):  # backward() adds to each .grad, sample after sample
            self.give_up()
        gradients = walk(
            order, seeds, keep, self._call_rule if call_rule is on_arrays else call_rule
        )
        for gradient in gradients.values():
            self.require_no_nan(value_of(gradient))
        return gradients

    def _call_rule(self, node: Node, position: int, rule: Rule, g: Array) -> Array:
        """A rule of ours that needs real values loops by itself."""
        must_loop = self.must_loop
        try:
            return on_arrays(node, position, rule, g)
        except NeedsLoop:
            if not node.op.is_built_in or len(node.args) != node.op.arity:
                raise
        self.must_loop = must_loop

        def written_out(g: Array, out: Array, *args: Any, **settings: Any) -> Array:
            return dense(rule(g, out, *args, **settings), args[position])

        return self.call(written_out, None, (g, node.value, *node.args), node.settings)

    def require_no_nan(self, gradient: Array) -> None:
        """The careful pass reads values, so it is left to the loop."""
        data = gradient.data if self.owns(gradient) else gradient
        if self.outer:
            self.outer.require_no_nan(data)
        elif np.isnan(data).any():
            self.give_up()


def at_once(f: Function, stacks: list[Array]) -> Any:
    """`Batcher.run`, or NotImplemented if only the loop can give the answer, or the right error."""
    try:
        return Batcher(len(stacks[0])).run(f, stacks)
    except Exception:
        if not len(stacks[0]):  # there is no sample to ask
            raise
        return NotImplemented


def _has_stack(arguments: Any) -> bool:
    return Stack in map(type, parts_of(arguments))


def _stack(results: tuple[Any, ...]) -> Array:
    if len({getattr(result, "dtype", type(result)) for result in results}) > 1:
        raise NeedsLoop
    return np.stack([x if isinstance(x, Tensor) else as_array(x) for x in results])


def _one_sample(n: int, item: Any) -> Any:
    item = item.data[n] if type(item) is Stack else item
    return read_only(item) if type(item) is np.ndarray else item


def _is_view(function: Function, args: Any, out: Batched) -> bool:
    """Whether a sample's result would share the memory of its first argument."""
    if function is getitem:  # whole numbers that differ between samples make a copy of the stack
        return not any(getattr(part, "ndim", 0) for part in args[1:])
    return type(args[0]) is Batched and _overlap(out.data, args[0].data)


def _overlap(result: Any, source: Any) -> bool:
    if not (isinstance(result, np.ndarray) and isinstance(source, np.ndarray)):
        return False
    return result is source or (result.base is not None and np.may_share_memory(result, source))
