"""What a case is, and the checks that every case goes through. See test_every_op.py."""

import contextlib
import warnings

import numpy as np
from hypothesis import strategies as st

import tinygrad_lc as tg
from tinygrad_lc.arrays.dispatch import name_of
from tinygrad_lc.trees import leaves, map_leaves


class Case:
    """One way to call a NumPy function or an op, with strategies for its arguments.

    Each of `arguments` is a constant or a strategy. A strategy that draws a tuple gives several
    arguments, and a dict among those gives keywords. Further `keywords` are constants or
    strategies too. Every float array among the positional arguments, also inside a list, becomes
    a tracked tensor.

    call         runs in place of `function`: to make a copy for it to write to, say
    reference    gives the right value on plain arrays. An op needs one; NumPy is its own
    covers       other ops or functions that this case stands for, such as the op that it reaches
    derivatives  how many orders to compare with finite differences
    """

    def __init__(
        self, function, *arguments, call=None, reference=None, covers=(), derivatives=2, **keywords
    ):
        is_ours = (getattr(function, "__module__", None) or "").startswith("tinygrad_lc")
        if is_ours and reference is None:
            raise TypeError(f"The case of {function} needs a reference= written in plain NumPy.")
        self.name = function.__name__ if is_ours else name_of(function)
        self.covers = [function, *covers]
        self.call = call or function
        self.reference = reference or self.call
        self.derivatives = derivatives
        self.arguments, self.keywords = arguments, keywords

    def draw(self, draw):
        args, kwargs = [], {}
        for argument in self.arguments:
            if not isinstance(argument, st.SearchStrategy):
                args.append(argument)
                continue
            drawn = draw(argument)
            for item in drawn if type(drawn) is tuple else [drawn]:
                if type(item) is dict:
                    kwargs.update(item)
                else:
                    args.append(item)
        for name, value in self.keywords.items():
            kwargs[name] = draw(value) if isinstance(value, st.SearchStrategy) else value
        return args, kwargs


def check(case, args, kwargs):
    for dtype in (np.float64, np.float32):
        check_value(case, args, kwargs, dtype)
    expected = leaves(case.reference(*map_floats(np.copy, args), **kwargs))
    # Where NumPy's own result is NaN, as the mean of nothing is, there is no slope to measure.
    compared = [np.isfinite(leaf) if is_float(leaf) else np.False_ for leaf in expected]
    if case.derivatives and any(mask.any() for mask in compared):
        check_derivatives(case, args, kwargs, compared)


def check_value(case, args, kwargs, dtype):
    """The value, shape, dtype and sharing of memory are NumPy's, and no input changes."""
    plain = map_floats(lambda x: np.array(x, dtype), args)
    before = map_floats(np.copy, plain)
    tensors = map_floats(lambda x: tg.tensor(x, requires_grad=True), plain)
    expected, got = case.reference(*plain, **kwargs), case.call(*tensors, **kwargs)
    assert_same(got, expected, dtype)

    if case.derivatives:
        for result in leaves(got):
            if isinstance(result, tg.Tensor) and result.requires_grad:
                result.backward(np.ones(result.shape), retain_graph=True)
        assert_same(got, expected, dtype)
    np.testing.assert_equal(map_floats(tg.Tensor.numpy, tensors), before, "An input changed.")

    with tg.no_grad():  # a view shows a write to its base, and a copy does not
        for base in filter(is_float, leaves([plain, tensors])):
            base[...] = 7
    assert_same(got, expected, dtype, "after a write to the inputs")


def check_derivatives(case, args, kwargs, compared):
    def float_results(*floats):
        given = iter(floats)
        results = case.call(*map_floats(lambda _: next(given), args), **kwargs)
        return [
            leaf[mask] for leaf, mask in zip(leaves(results), compared, strict=True) if mask.any()
        ]

    floats = list(filter(is_float, leaves(args)))
    if any(array.size for array in floats):
        tg.gradcheck(float_results, *floats, order=case.derivatives)


def assert_same(got, expected, dtype=np.float64, when=""):
    assert isinstance(got, tuple | list) == isinstance(expected, tuple | list)
    assert getattr(got, "_fields", None) == getattr(expected, "_fields", None)
    for ours, theirs in zip(leaves(got), leaves(expected), strict=True):
        if not isinstance(theirs, np.ndarray | np.generic) and not isinstance(ours, tg.Tensor):
            assert ours == theirs
            continue
        ours = ours.numpy() if isinstance(ours, tg.Tensor) else np.asarray(ours)
        theirs = np.asarray(theirs)
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), when
        # A composed function may round in another order than NumPy's.
        tolerance = 200 * np.finfo(dtype).eps
        if theirs.dtype == np.float32:
            tolerance = 200 * np.finfo(np.float32).eps
        scale = np.max(np.abs(theirs), where=np.isfinite(theirs), initial=1)
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * scale, err_msg=when)


def is_float(leaf):
    return isinstance(leaf, np.ndarray | np.generic | tg.Tensor) and leaf.dtype.kind == "f"


def map_floats(function, tree):
    return map_leaves(lambda leaf: function(leaf) if is_float(leaf) else leaf, tree)


@contextlib.contextmanager
def quietly():
    """For inputs that NumPy warns about, such as the mean of nothing."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore", RuntimeWarning)
        yield
