"""A compiled scan inside `vmap`: one loop, whose step is mapped, on the stacks of all samples.

That loop leaves a graph of stacks, but a `grad` inside the mapped function walks the graph of one
sample. So the whole of it is enclosed in one node there.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tinygrad_lc.arrays.conversion import is_tracked
from tinygrad_lc.arrays.results import results_of
from tinygrad_lc.engine.graph import Array, Node, ancestors, is_recording, next_number
from tinygrad_lc.engine.hooks import interpreter
from tinygrad_lc.engine.op import Op
from tinygrad_lc.engine.tensor import Tensor, node_of, value_of, wrap
from tinygrad_lc.engine.walk import call_rule, walk
from tinygrad_lc.ops.batching import Stack, batches, stacked
from tinygrad_lc.safety.careful import supervise
from tinygrad_lc.transforms.batched import Batched, NeedsLoop
from tinygrad_lc.transforms.run import lifting, open_runs
from tinygrad_lc.transforms.scan import Arrays, Step
from tinygrad_lc.trees import leaves


def mapped_scan(
    batcher: Any, step: Step, carries: Arrays, xs: Arrays, *options: Any
) -> tuple[Arrays, Arrays]:
    graph = Enclosure(batcher, next_number(), {})
    # From this age on, each sample may be asked for its own gradient of what all of them share.
    inner = (run.start for run in open_runs.get() if run.start > batcher.start)
    own_since = min(inner, default=float("inf"))
    is_mapped = [is_tracked(x) or batcher.owns(value_of(x)) for x in xs]

    def step_of_stacks(carries: Arrays, slices: Arrays) -> tuple[Arrays, Arrays]:
        start, before = next_number(), dict(batcher.stacks)

        def of_one_sample(*entered: Array) -> Any:
            mapped = iter(entered[len(carries) :])
            own = [next(mapped) if is_mapped[n] else x for n, x in enumerate(slices)]
            results = step([*entered[: len(carries)]], own)
            for node in _read_from_outside(leaves(results), start, batcher.stacks):
                if batcher.owns(node.value) or node.number > own_since:
                    batcher.stacks[node] = Stack(graph.entry(wrap(node.value, node)))
            return results

        given = [*carries, *[x for n, x in enumerate(slices) if is_mapped[n]]]
        try:
            new, ys = batcher.on_stacks(of_one_sample, given, start)
        finally:
            batcher.stacks = before
        return [stacked(x, batcher.samples) for x in new], [stacked(y, batcher.samples) for y in ys]

    with batcher.stepping_out():
        xs = [np.swapaxes(graph.entry(x), 0, 1) if is_mapped[n] else x for n, x in enumerate(xs)]
        last, ys = batcher.outer.scan(step_of_stacks, [*map(graph.entry, carries)], xs, *options)
        results = graph.closed([*last, *[np.swapaxes(y, 0, 1) for y in ys]])
    return results[: len(last)], results[len(last) :]


def _read_from_outside(results: Arrays, start: int, entered: Any) -> list[Node]:
    """The nodes older than `start` that these came from, other than by way of those entered."""
    ends = [node_of(x) for x in results if is_tracked(x)]
    new = [node for node in ancestors(ends, start) if node.number > start and node not in entered]
    read = dict.fromkeys([*ends, *[parent for node in new for parent in node.parents or ()]])
    return [node for node in read if node and node.number < start]


@dataclass(eq=False)
class Enclosure:
    """A graph of stacks. Each of its own leaves stands for a node of the sample's graph."""

    batcher: Any
    start: int
    entries: dict[Node, Node]  # for a sample's node, its leaf
    outputs: Any = ()

    def entry(self, item: Array) -> Array:
        """The stack of a sample's array or tensor."""
        value = value_of(item)
        data = value.data if self.batcher.owns(value) else stacked(value, self.batcher.samples)
        if not is_tracked(item):
            return wrap(data) if isinstance(item, Tensor) else data
        leaf = self.entries.setdefault(node_of(item), Node(data))
        return wrap(leaf.value, leaf)

    def closed(self, outputs: Arrays) -> Arrays:
        """The outputs as a sample sees them."""
        self.outputs = [x for x in outputs if is_tracked(x)]
        values = tuple(Batched(self.batcher, value_of(x)) for x in self.outputs)
        shared = _read_from_outside(self.outputs, self.start, ())
        parents = [*self.entries, *shared]
        args = [*[node.value for node in parents], *values]  # which vmap then knows to be mapped
        node = Node(values, enclosed, args, {"graph": self}, [*parents, *[None] * len(values)])
        tracked = iter(results_of(values, node))
        return [
            next(tracked) if is_tracked(x) else Batched(self.batcher, value_of(x)) for x in outputs
        ]

    def inside(self) -> list[Node]:
        """The leaves, and the nodes between them and the outputs, oldest first."""
        found = dict.fromkeys(self.entries.values())
        for node in reversed(ancestors(map(node_of, self.outputs), self.start)):
            if any(parent in found for parent in node.parents or ()):
                found[node] = None
        return list(found)


@Op
def enclosed(*arrays: Array, graph: Enclosure) -> Array:
    raise NeedsLoop


@enclosed.backward("arrays")
def _(g: Any, out: Any, *arrays: Array, graph: Enclosure) -> list[Array]:
    batcher, inside = graph.batcher, set(graph.inside())
    if not batcher.is_open or interpreter.get() is not batcher:
        raise NeedsLoop
    back = Enclosure(batcher, graph.start, dict(graph.entries))
    seeds: dict[Node, Array] = {}
    on_tensors = is_recording.get() and any(isinstance(part, Tensor) for part in out)
    with batcher.stepping_out():
        for node, part in zip(map(node_of, graph.outputs), g, strict=True):
            if node in inside:
                seeds[node] = seeds[node] + back.entry(part) if node in seeds else back.entry(part)
        order = [node for node in ancestors(seeds, graph.start) if node in inside]
        wanted = [*graph.entries.values()]
        found = supervise(walk, order, seeds, set(wanted), lifting() if on_tensors else call_rule)
        zeros = (np.zeros(leaf.value.shape, leaf.value.dtype) for leaf in wanted)
        gradients = back.closed([*map(found.get, wanted, zeros)])
    return [*gradients, *[None] * (len(arrays) - len(wanted))]  # no inner walk asks for the rest


@batches(enclosed)
def _(op: Op, *arrays: Any, graph: Enclosure) -> Any:
    """On the way out of `vmap`: the same graph, with the stacks in place of its leaves."""
    pairs = zip(graph.entries.values(), arrays, strict=False)
    new = {leaf: node_of(stacked(x, graph.batcher.samples)) for leaf, x in pairs}
    for old in graph.inside()[len(new) :]:
        settings = {k: new.get(v, v) if isinstance(v, Node) else v for k, v in old.settings.items()}
        parents = [new.get(parent, parent) for parent in old.parents]
        new[old] = Node(old.value, old.op, old.args, settings, parents)
    return tuple(wrap(value_of(x), new.get(node_of(x), node_of(x))) for x in graph.outputs)
