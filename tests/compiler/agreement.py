"""Comparing a compiled function, and its source when pasted, with the eager one."""

import numpy as np

import tinygrad_lc as tg
from tinygrad_lc.trees import leaves, map_leaves


def assert_agree(got, expected):
    """The same structure, types, shapes and dtypes, and the same values but for rounding."""
    assert map_leaves(type, got) == map_leaves(type, expected)
    for ours, theirs in zip(leaves(got), leaves(expected), strict=True):
        ours, theirs = np.asarray(ours), np.asarray(theirs)
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        if theirs.dtype.kind != "f":
            np.testing.assert_array_equal(ours, theirs)
        else:
            scale = np.max(np.abs(theirs), where=np.isfinite(theirs), initial=1)
            tolerance = 200 * np.finfo(theirs.dtype).eps * scale
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance)


def pasted(step, **ops):
    """The function that `.source` defines, run where nothing but these ops is known."""
    scope = dict(ops)
    exec(step.source, scope)
    return list(scope.values())[-1]


def check(function, *calls):
    """One program serves all these calls, agrees with `function`, and changes no argument."""
    step = tg.compile(function)
    for args in calls:
        before = map_leaves(lambda x: x.copy() if hasattr(x, "copy") else x, args)
        expected = function(*args)
        assert_agree(step(*args), expected)
        assert_agree(pasted(step)(*args), expected)
        np.testing.assert_equal(args, before)
    assert (step.traces, step.eager_calls) == (1, 0)
    return step
