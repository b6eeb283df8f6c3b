"""Why a gradient, or a share of one, is 0."""

import heapq
import math

import numpy as np

from tinygrad_lc.engine.graph import Node
from tinygrad_lc.stepper.excerpts import subscript
from tinygrad_lc.stepper.names import grouped
from tinygrad_lc.stepper.nudges import Nudges, Use
from tinygrad_lc.stepper.slopes import Slopes
from tinygrad_lc.stepper.steps import size_of
from tinygrad_lc.stepper.verdict import Obstacle

PRODUCTS = ("multiply", "matmul", "contract", "conv2d")


def obstacle(nudges: Nudges, uses: list[Use], nudge: np.ndarray) -> Obstacle | None:
    """The op at which the last of a nudge dies, after it sets out through `uses`."""
    arriving: dict[int, list[tuple[Use, np.ndarray]]] = {}
    ahead: list[int] = []  # a heap of steps; a trace lists them in backward order

    def send(uses: list[Use], nudge: np.ndarray) -> None:
        for use in uses:
            if use[0] not in arriving:
                heapq.heappush(ahead, -use[0])
            arriving.setdefault(use[0], []).append((use, nudge))

    send(uses, nudge)
    last = None
    while ahead:
        step = nudges.trace[-heapq.heappop(ahead)]
        arrived = arriving.pop(step.index)
        pushed = [nudges.push(use, nudge) for use, nudge in arrived]
        if any(moved is None for moved in pushed):
            return None
        total = np.sum(np.array(pushed), axis=0)
        if not total.any():
            last = step, arrived
        elif step.result.uses:
            send(step.result.uses, total)
        else:
            return None  # it reaches the result, whose own upstream gradient makes the zero
    if last is None:
        return None
    step, arrived = last
    # Uneven amounts cannot cancel, so they get through unless the slopes themselves are 0.
    rng = np.random.default_rng(0)
    uneven = (
        nudges.slopes[use].push((n != 0) * rng.uniform(1, 2, n.size))
        for use, n in arrived
        if not nudges.misses(use, n)
    )
    if any(moved.any() for moved in uneven):
        return Obstacle(step, is_cancellation=True)
    use, nudge = arrived[0]
    return blocked_at(nudges, use, nudge, np.ones(size_of(step.value)))


def blocked_at(nudges: Nudges, use: Use, nudge: np.ndarray, among: np.ndarray) -> Obstacle:
    """In a product the slope is the other factor, so the cause is that factor's zeros.

    `among` marks the entries of the result that are asked about.
    """
    step, received = nudges.at(use)
    if step.op not in PRODUCTS or not step._op.is_built_in:
        return Obstacle(step, is_cancellation=False)
    node, other = step._copy, 1 - received.position
    args = [np.asarray(arg, float) for arg in node.args]
    args[received.position] = (nudge != 0).reshape(received.value.shape).astype(float)
    slopes = Slopes(Node(node.value, node.op, args, node.settings), other)
    partners = slopes.pull(among, np.arange(args[other].size)).reshape(args[other].shape) != 0
    if not partners.any() or args[other][partners].any():
        return Obstacle(step, is_cancellation=False)

    factor = step.arguments[other]
    along = [np.unique(indices) for indices in np.nonzero(partners)] if partners.ndim else []
    index = [_span(indices, size) for indices, size in zip(along, partners.shape, strict=True)]
    zero = grouped(factor.name) + subscript(index)
    if partners.sum() < math.prod(i[-1] + 1 - i[0] for i in along):
        zero = f"the part of {zero} that it meets"
    source = next((s for s in nudges.trace[step.index :] if s.result is factor), None)
    return Obstacle(step, is_cancellation=False, zero_input=zero, source=source)


def _span(indices: np.ndarray, size: int) -> str:
    first, end = indices[0], indices[-1] + 1
    return str(first) if len(indices) == 1 else ":" if end - first == size else f"{first}:{end}"
