"""The interpreter behind `vmap`, which runs each op once for all the samples.

Inside the function the graph is that of one sample, so `grad` works there as it does anywhere. On
the way out, what is still tracked is recorded again on whole stacks. That leaves an ordinary
graph, which the careful pass, the stepper and the compiler need not know came from `vmap`.
"""

from collections.abc import Callable, Container
from typing import Any

import numpy as np

from tinygrad_lc.arrays.conversion import is_tracked, read_only
from tinygrad_lc.arrays.objects import has_state
from tinygrad_lc.arrays.results import pick
from tinygrad_lc.arrays.standins import StandIn, as_array
from tinygrad_lc.engine.graph import Array, Node, ancestors, next_number
from tinygrad_lc.engine.hooks import interpreter
from tinygrad_lc.engine.op import Op, Rule
from tinygrad_lc.engine.tensor import Tensor, node_of, unwrap, value_of, wrap
from tinygrad_lc.engine.walk import walk
from tinygrad_lc.ops.batching import Stack, rule_for, stacked
from tinygrad_lc.ops.indexing import getitem
from tinygrad_lc.safety.careful import has_nan
from tinygrad_lc.safety.kinks import kink, marked
from tinygrad_lc.transforms.batched import Batched, NeedsLoop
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
        self._start = next_number()  # older nodes are from outside
        self._stacks: dict[Node, Any] = {}  # for a sample's node, the tensor of all samples

    def __getattr__(self, name: str) -> Any:
        return getattr(self.outer, name)  # the compiler's stand-ins look here for their trace

    def run(self, f: Function, stacks: list[Array]) -> Any:
        """`f(*one sample of each)`, with a `Stack` for each result that differs between samples."""
        token = interpreter.set(self)
        try:
            out = map_leaves(_up_to_date, f(*map(self._enter, stacks)))
            if self.must_loop:
                raise NeedsLoop
            interpreter.set(self.outer)
            tracked = [node_of(leaf) for leaf in leaves(out) if is_tracked(leaf)]
            for node in reversed(ancestors(tracked, self._start)):
                if node.number > self._start and node.op and node not in self._stacks:
                    self._record_again(node)
            return map_leaves(self._leave, out)
        finally:
            interpreter.reset(token)
            self.is_open = False
            self._stacks.clear()

    def _enter(self, stack: Array) -> Array:
        data, parent = unwrap(stack)
        value = Batched(self, data)
        if not isinstance(stack, Tensor):
            value.flags.writeable = True  # the function has a copy, in effect
            return value
        if not is_tracked(stack):
            return wrap(value)
        node = Node(value, sample, [data], {}, [parent])
        self._stacks[node] = Stack(wrap(data, parent))
        return wrap(value, node)

    def _leave(self, leaf: Any) -> Any:
        return self._outside(value_of(leaf), node_of(leaf) if is_tracked(leaf) else None)

    def _outside(self, value: Any, node: Node | None = None) -> Any:
        if node in self._stacks:
            return self._stacks[node]
        if self._owns(value):
            return Stack(value.data)
        return wrap(value, node) if node else value

    def _owns(self, item: Any) -> bool:
        return type(item) is Batched and item.batcher is self

    def _record_again(self, node: Node) -> None:
        args = list(map(self._outside, node.args, node.parents))
        settings = map_nested(self._outside, node.settings)
        if not _has_stack((args, settings)):
            return
        if node.op is pick:
            self._stacks[node] = args[0][settings["index"]]
            return
        newer = next_number()
        if node.op is kink:
            value, beside, x, where = (stacked(arg, self.samples) for arg in args)
            upstream = self._outside(None, settings["upstream"])
            out = marked(value, beside, x, where, getattr(upstream, "data", upstream))
        else:
            out = self._for_all(node.op, rule_for(node.op), args, settings)
        self._stacks[node] = map_leaves(Stack, out)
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
                return function(*args, **settings)
            out = self._for_all(function, rule, stacks, keywords)
            return map_leaves(lambda data: Batched(self, data), out)
        except Exception:
            self.must_loop = True  # perhaps one sample alone is at fault, and the function goes on
            raise
        finally:
            interpreter.reset(token)

    def _for_all(self, function: Function, rule: Rule | None, args: Any, settings: Any) -> Any:
        out = rule(function, *args, **settings) if rule else NotImplemented
        return self.loop(function, args, settings) if out is NotImplemented else out

    def loop(self, function: Function, args: Any, settings: dict[str, Any]) -> Any:
        def call_on(n: int) -> Any:
            def one(item: Any) -> Any:
                item = item.data[n] if type(item) is Stack else item
                return read_only(item) if type(item) is np.ndarray else item

            return function(*map_nested(one, args), **map_nested(one, settings))

        results = [call_on(n) for n in range(self.samples)]
        if results[0] is None:  # it was called for its effect
            raise NeedsLoop
        return with_leaves(results[0], map(_stack, zip(*map(leaves, results), strict=True)))

    def repeated(self, array: np.ndarray) -> Batched:
        return Batched(self, stacked(array, self.samples).copy())

    # ---- called by the engine

    def forward(self, op: Op, values: list[Any], settings: dict[str, Any]) -> Any:
        if not op.is_built_in:
            self._refuse_objects((values, settings))
        if not any(map(self._owns, parts_of((values, settings)))):
            token = interpreter.set(self.outer)
            try:
                if self.outer:
                    return self.outer.forward(op, values, settings)
                return op.forward(*values, **settings)
            finally:
                interpreter.reset(token)
        out = self.call(op, rule_for(op), values, settings)
        if type(out) is Batched and out.ndim and _gives_view(op, values, out):
            out.view_of(values[0])
        return out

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
            self.must_loop = True
            raise NeedsLoop

    def draw(self, function: Function, shape: tuple[int, ...]) -> Batched:
        shape = (self.samples, *shape)
        return Batched(self, self.outer.draw(function, shape) if self.outer else function(shape))

    def backpropagate(
        self, order: list[Node], seeds: dict[Node, Array], keep: Container[Node], call_rule: Rule
    ) -> dict[Node, Array]:
        if isinstance(keep, dict):  # backward() adds to each .grad, sample after sample
            self.must_loop = True
            raise NeedsLoop
        gradients = walk(order, seeds, keep, call_rule)
        for gradient in gradients.values():
            self.require_no_nan(value_of(gradient))
        return gradients

    def require_no_nan(self, gradient: Array) -> None:
        """The careful pass reads values, so it is left to the loop."""
        data = gradient.data if self._owns(gradient) else gradient
        if self.outer:
            self.outer.require_no_nan(data)
        elif has_nan(data):
            self.must_loop = True
            raise NeedsLoop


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


def _up_to_date(leaf: Any) -> Any:
    """A view may have ops to run again, which it must do while the samples are there."""
    return wrap(*unwrap(leaf)) if isinstance(leaf, Tensor) else leaf


def _stack(results: tuple[Any, ...]) -> Array:
    if len({getattr(result, "dtype", type(result)) for result in results}) > 1:
        raise NeedsLoop
    stack = np.stack([x if isinstance(x, Tensor) else as_array(x) for x in results])
    if stack.dtype.kind not in "fiubc":
        raise NeedsLoop
    return stack


def _gives_view(op: Op, values: list[Any], out: Batched) -> bool:
    """Whether a sample's result would share the memory of its first argument."""
    if op is getitem:  # whole numbers that differ between samples make a copy of the stack
        return not any(getattr(part, "ndim", 0) for part in values[1:])
    if out.data.base is None or type(values[0]) is not Batched:
        return False
    return bool(np.may_share_memory(out.data, values[0].data))
