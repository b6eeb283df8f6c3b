"""Whole matrices of derivatives, many rows or columns at a time."""

import functools
from contextlib import suppress
from typing import Any

import numpy as np

from tinygrad_lc._memory import keep_memory
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.engine.hooks import interpreter
from tinygrad_lc.engine.tensor import Tensor
from tinygrad_lc.ops.batching import stacked
from tinygrad_lc.scopes import recording
from tinygrad_lc.transforms.argnums import ArgNums, check_call
from tinygrad_lc.transforms.batcher import at_once
from tinygrad_lc.transforms.cutoffs import run_on
from tinygrad_lc.transforms.run import Function, Run
from tinygrad_lc.trees import leaves, with_leaves

CHUNK_BYTES = 2**24  # of gradients, in the rows that one walk serves
FEW_ROWS = 8  # below this, a walk for each is quicker


def jacobian(f: Function, argnums: ArgNums = 0, has_aux: bool = False, **unknown: Any) -> Function:
    """A function that returns, for each output and input, an array of shape `out + in`."""
    check_call("jacobian", f, argnums, unknown)

    @functools.wraps(f, updated=())
    def evaluate(*args: Any, **kwargs: Any) -> Any:
        run = run_on(f, argnums, has_aux, args, kwargs)
        blocks = run.release(_by_columns(run) or _by_rows(run))
        result = with_leaves(run.out, [with_leaves(run.primals[0], row) for row in blocks])
        return (result, run.aux) if has_aux else result

    return evaluate


def _by_rows(run: Run) -> list[list[Array]]:
    """The Jacobian's block for each output and input, from walks that each serve many rows."""
    outputs, inputs = leaves(run.out), [node.value for node in run.inputs]
    row_bytes = sum(x.nbytes for node in run.reached for x in leaves(node.value))
    at_a_time, blocks = max(CHUNK_BYTES // (row_bytes or 1), 1), []
    for which, out in enumerate(outputs):
        keep_memory(row_bytes * min(at_a_time, out.size))
        chunks = [
            _rows(run, which, start, min(at_a_time, out.size - start))
            for start in range(0, out.size, at_a_time)
        ]
        blocks.append([
            (np.concatenate([chunk[n] for chunk in chunks]) if chunks else np.zeros(0, x.dtype))
            .reshape(out.shape + x.shape)
            for n, x in enumerate(inputs)
        ])  # fmt: skip
    return blocks


def _rows(run: Run, which: int, start: int, count: int) -> list[Array]:
    """For each input, the gradients of some entries of one output."""
    outputs = leaves(run.out)
    out = outputs[which]
    units = np.eye(count, out.size, start, out.dtype).reshape(count, *out.shape)

    def row(unit: Array) -> list[Array]:
        return run.pull([unit if n == which else None for n in range(len(outputs))])

    rows = at_once(row, [units]) if count >= FEW_ROWS else NotImplemented
    if rows is NotImplemented:
        each = [row(units[n, ...]) for n in range(count)]
        return [np.stack(parts) for parts in zip(*each, strict=True)]
    return [stacked(part, count) for part in rows]


def _by_columns(run: Run) -> list[list[Array]] | None:
    """The same from one walk for each input entry, where that is quicker and sure to agree."""
    inputs, outputs = [node.value for node in run.inputs], leaves(run.out)
    is_tall = sum(out.size for out in outputs) > 2 * sum(x.size for x in inputs) + 8
    # A user's rule may work on arrays alone, and inf would spread along other paths.
    is_ours = all(node.op is None or node.op.is_built_in for node in run.reached)
    if not (is_tall and is_ours) or run.is_nested or interpreter.get():
        return None
    with suppress(FloatingPointError), recording(False):
        if _all_finite(outputs) and _all_finite(leaves((transposed := run.transposed()).out)):
            columns = _by_rows(transposed)
            return [
                [
                    np.moveaxis(block, range(x.ndim), range(-x.ndim, 0)).astype(x.dtype, order="C")
                    for x, block in zip(inputs, (column[which] for column in columns), strict=True)
                ]
                for which in range(len(outputs))
            ]
    return None


def _all_finite(tensors: list[Tensor]) -> bool:
    return all(np.isfinite(tensor).all() for tensor in tensors)


def hessian(f: Function, argnums: ArgNums = 0, has_aux: bool = False, **unknown: Any) -> Function:
    """A function that returns the second derivatives of f."""
    check_call("hessian", f, argnums, unknown)
    return jacobian(jacobian(f, argnums, has_aux), argnums, has_aux)
