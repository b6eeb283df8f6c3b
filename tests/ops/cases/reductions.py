"""Reductions, running totals, differences, and statistics."""

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from tests.ops.harness import Case
from tests.ops.strategies import scattered, with_axis
from tinygrad_lc import ops
from tinygrad_lc.testing import arrays, shapes

flag = st.booleans()
any_axes, untied = with_axis(arrays()), with_axis(scattered())
one_axis = with_axis(arrays(shapes(min_dims=1)), tuples=False)
one_untied_axis = with_axis(scattered(shapes(min_dims=1)), tuples=False)
matrix, untied_matrix = with_axis(arrays((3, 4))), with_axis(scattered((3, 4)))
increasing = scattered(4).map(lambda x: np.cumsum(np.abs(x) + 0.25))
positive_weights = scattered(4, low=0.5)
wider = st.sampled_from([None, np.float64])
q = st.sampled_from([0, 0.3, 1, [0.1, 0.5], np.array([[0.25], [0.9]]), np.float32(100 / 128)])
method = st.sampled_from(["lower", "nearest", "midpoint", "hazen", "averaged_inverted_cdf"])

# Each row and each column keeps at least two entries.
KEPT = np.array([[1, 0, 1, 1], [1, 1, 0, 1], [0, 1, 1, 1]], bool)
masks = hnp.arrays(bool, st.sampled_from([(4,), (3, 4)]))


def with_gaps(function, *arguments, **keywords):
    def call(x, *args, **kwargs):
        return function(np.where(KEPT, x, np.nan), *args, **kwargs)

    return Case(function, *arguments, call=call, **keywords)


def by_keyword(function, name, *arguments, **keywords):
    """A case whose last array goes in by name, and is differentiated all the same."""

    def call(*args, **kwargs):
        return function(*args[:-1], **{name: args[-1]}, **kwargs)

    return Case(function, *arguments, call=call, **keywords)


CASES = [
    Case(np.sum, any_axes, keepdims=flag, dtype=wider, covers=[ops.sum]),
    Case(np.mean, any_axes, keepdims=flag, dtype=wider, covers=[ops.mean]),
    Case(np.prod, with_axis(arrays(shapes(max_side=3))), keepdims=flag, covers=[ops.prod]),
    Case(np.prod, with_axis(hnp.arrays(float, (2, 3), elements=st.sampled_from([0, 0, 2, -1.5])))),
    *[Case(f, untied, keepdims=flag, covers=[ops.max]) for f in (np.max, np.amax)],
    *[Case(f, untied, keepdims=flag, covers=[ops.min]) for f in (np.min, np.amin)],
    Case(np.ptp, untied, keepdims=flag),
    *[
        Case(function, untied_matrix, keepdims=flag, where=masks, initial=0.5)
        for function in (np.sum, np.prod, np.max, np.min)
    ],
    by_keyword(np.sum, "initial", arrays(3), arrays(())),
    Case(np.mean, matrix, keepdims=flag, where=KEPT),
    Case(np.var, any_axes, keepdims=flag, dtype=wider),
    Case(np.std, untied, keepdims=flag),
    Case(np.var, arrays((3, 4)), st.sampled_from([None, 0, -1]), None, None, 1, flag, where=KEPT),
    Case(np.std, scattered((3, 4)), axis=1, correction=st.sampled_from([1, 0.5])),
    by_keyword(np.var, "mean", arrays((3, 4)), arrays((3, 1)), axis=1),
    *[
        with_gaps(function, untied_matrix, keepdims=flag)
        for function in (np.nansum, np.nanprod, np.nanmean, np.nanmax, np.nanmin, np.nanmedian)
    ],
    *[with_gaps(f, untied_matrix, where=masks, initial=0.5) for f in (np.nansum, np.nanmax)],
    *[with_gaps(f, scattered((3, 4)), st.integers(0, 1), ddof=1) for f in (np.nanvar, np.nanstd)],
    *[with_gaps(f, arrays((3, 4)), st.integers(0, 1)) for f in (np.nancumsum, np.nancumprod)],
    Case(np.cumsum, one_axis, dtype=wider, covers=[ops.cumsum]),
    Case(np.cumprod, with_axis(arrays((2, 5), low=-2, high=2), tuples=False), covers=[ops.cumprod]),
    Case(np.cumprod, hnp.arrays(float, 6, elements=st.sampled_from([0, 2, -1.5]))),
    *[
        Case(getattr(np, name), arrays((2, 3)), axis=st.integers(-1, 1), include_initial=flag)
        for name in ("cumulative_sum", "cumulative_prod")
        if hasattr(np, name)
    ],
    Case(np.diff, arrays((3, 4)), st.integers(0, 4), st.integers(-2, 1)),
    by_keyword(np.diff, "append", arrays((3, 4)), arrays((3, 2)), prepend=1.5),
    Case(np.ediff1d, arrays(), arrays(2), st.none() | arrays(())),
    Case(np.trapezoid, arrays((4, 4)), arrays(4) | arrays((4, 4)), axis=st.integers(-2, 1)),
    by_keyword(np.trapezoid, "dx", arrays((2, 3)), arrays(()), axis=st.integers(-2, 1)),
    Case(np.gradient, arrays((3, 4)), axis=st.sampled_from([None, 0, (1, 0)])),
    Case(
        np.gradient, arrays((3, 4)), arrays((), low=0.5), increasing, edge_order=st.integers(1, 2)
    ),
    Case(np.unwrap, scattered((3, 4)), axis=st.integers(-1, 0), period=2.5),
    Case(np.sort, one_untied_axis, kind=st.sampled_from([None, "stable"])),
    Case(
        np.partition,
        scattered((4, 5)),
        st.sampled_from([0, -2, [1, 3]]),
        st.sampled_from([None, 0, -1]),
    ),
    Case(np.unique, scattered((3, 2)), flag, flag, flag, st.sampled_from([None, 0])),
    Case(np.median, untied, keepdims=flag),
    *[
        Case(function, untied, q=q, keepdims=flag, method=methods)
        for function in (np.quantile, np.percentile)
        for methods in ("linear", method)
    ],
    Case(np.quantile, scattered((2, 5)), scattered(3, low=0, high=1), axis=-1),
    *[
        with_gaps(function, untied_matrix, q=q, keepdims=flag, method=methods)
        for function in (np.nanquantile, np.nanpercentile)
        for methods in ("linear", method)
    ],
    Case(np.average, any_axes, returned=flag, keepdims=flag),
    Case(np.average, arrays((3, 4)), st.sampled_from([1, -1]), positive_weights, flag),
    Case(np.average, arrays((2, 3, 4)), (2, 0), scattered((4, 2), low=0.5), keepdims=flag),
    Case(np.cov, arrays((4, 4)) | arrays(4), st.none() | arrays(4), flag, flag),
    by_keyword(
        np.cov,
        "aweights",
        arrays((2, 4)),
        positive_weights,
        fweights=[1, 2, 1, 3],
        ddof=st.integers(0, 2),
    ),
    Case(np.corrcoef, scattered((4, 4)) | scattered(4), rowvar=flag),
    Case(np.corrcoef, scattered((2, 5)).map(tuple)),
    Case(
        np.bincount,
        hnp.arrays(np.intp, 5, elements=st.integers(0, 3)),
        arrays(5),
        minlength=st.integers(0, 6),
        covers=[ops.bincount],
    ),
]
