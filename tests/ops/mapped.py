"""The check of a case under `tg.vmap`, against a loop and a stack. See test_every_op.py."""

import traceback
from unittest import mock

import numpy as np
import pytest

import tinygrad_lc as tg
from tests.ops.harness import is_float
from tinygrad_lc.ops.dtypes import as_array
from tinygrad_lc.transforms.batcher import Batcher
from tinygrad_lc.trees import leaves, map_leaves, with_leaves

WHOLE = "the whole function"
BY_THE_DATA = {"require_no_nan", "assumed"}  # the careful pass, and a check on which samples differ


def samples_of(array):
    """Three of a kind. Floats stay near, so as to stay in the domain, and indices move about."""
    if is_float(array):
        return np.stack([array, array * 0.99, array * 0.97])
    return np.stack([array, np.flip(array), array])


def check_mapped(case, args, kwargs, choice):
    """Map over the arrays that the bits of `choice` pick. Returns the names of all that looped."""
    flat, function = leaves(args), case.call
    arrays = [n for n, x in enumerate(flat) if isinstance(x, np.ndarray | np.floating)]
    mapped = [n for bit, n in enumerate(arrays) if not choice >> bit & 1] or arrays
    if not arrays:
        return set()
    given = [samples_of(flat[n]) if n in mapped else flat[n] for n in arrays]
    axes = [0 if n in mapped else None for n in arrays]
    floats = tuple(n for n, x in enumerate(given) if is_float(x))

    def call(*parts):
        new = dict(zip(arrays, parts, strict=True))
        merged = [new[n].copy() if n in new else x for n, x in enumerate(flat)]
        return leaves(function(*with_leaves(args, merged), **kwargs))

    def on_tensors(*parts):
        return call(
            *[x if isinstance(x, tg.Tensor) or not is_float(x) else tg.tensor(x) for x in parts]
        )

    def loop(f):
        def looped(*stacks):
            each = [
                [x if a is None else x[n] for x, a in zip(stacks, axes, strict=True)]
                for n in range(3)
            ]
            return map_leaves(
                lambda *parts: np.stack([as_array(x) for x in parts]),
                *[f(*parts) for parts in each],
            )

        return looped

    def scalar(f):
        return lambda *parts: sum(np.sum(np.sin(y)) for y in f(*parts) if is_float(y)) + 0.0

    ways = [lambda over: over(on_tensors)]
    if case.derivatives and floats:
        ways.append(lambda over: over(tg.grad(scalar(call), floats)))
        ways.append(lambda over: tg.grad(scalar(over(call)), floats))

    looped, loop_one, run = set(), Batcher.loop, Batcher.run

    def note_one(self, function, *rest):
        if isinstance(function, tg.Op):
            looped.add(function.name)
        return loop_one(self, function, *rest)

    def note_all(*arguments):
        try:
            return run(*arguments)
        except Exception as error:
            if BY_THE_DATA.isdisjoint(
                step.name for step in traceback.extract_tb(error.__traceback__)
            ):
                looped.add(WHOLE)
            raise

    for way in ways:
        try:
            expected = way(loop)(*given)
            map_leaves(lambda x: tg.tensor(np.asarray(x)), expected)
        except (ValueError, TypeError, FloatingPointError):  # ragged results, text, or no slope
            with pytest.raises((ValueError, TypeError, FloatingPointError)):
                way(lambda f: tg.vmap(f, axes))(*given)
            break
        with mock.patch.multiple(Batcher, loop=note_one, run=note_all):
            got = way(lambda f: tg.vmap(f, axes))(*given)
        for ours, theirs in zip(leaves(got), map(np.asarray, leaves(expected)), strict=True):
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
            scale = np.max(np.abs(theirs * 1.0), where=np.isfinite(theirs), initial=1)
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-11 * scale)
    return looped
