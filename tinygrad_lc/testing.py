"""Property tests of gradients: Hypothesis strategies, and `check_op` to run them."""

import functools
import inspect
import os
import re
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tinygrad_lc._extras import needs_extra
from tinygrad_lc.check import GradientError, Report, gradcheck
from tinygrad_lc.engine.op import Op
from tinygrad_lc.transforms.argnums import ArgNums

with needs_extra("testing", "tg.testing"):
    import hypothesis
    from hypothesis import strategies as st
    from hypothesis.extra import numpy as hnp

__all__ = [
    "arrays", "arrays_with_axis", "axes", "broadcastable", "check_op", "matmul_pairs",
    "scores_and_labels", "shapes",
]  # fmt: skip

Shape = tuple[int, ...]
Strategy = st.SearchStrategy[Any]

# Entries are multiples of a power of two: ties and exact zeros are common, denormals absent.
GRID = 64


def shapes(min_dims: int = 0, max_dims: int = 3, min_side: int = 1, max_side: int = 4) -> Strategy:
    """Small shapes."""
    return hnp.array_shapes(
        min_dims=min_dims, max_dims=max_dims, min_side=min_side, max_side=max_side
    )


@st.composite
def arrays(
    draw: st.DrawFn,
    shape: int | Shape | Strategy | None = None,
    *,
    low: float = -3.0,
    high: float = 3.0,
    unique: bool = False,
    dtype: DTypeLike = np.float64,
) -> np.ndarray:
    """Well-scaled arrays with entries from `low` to `high`. They shrink towards 0.

    Zeros and ties are common, since rules go wrong there. `unique` rules ties out.
    """
    if not -np.inf < low < high < np.inf:
        raise ValueError(f"arrays needs finite bounds with low < high, but got {low} and {high}.")
    shape = shapes() if shape is None else shape
    sides = draw(shape) if isinstance(shape, st.SearchStrategy) else shape
    size = int(np.prod(sides))
    spacing = 2.0 ** np.floor(np.log2((high - low) / max(GRID, 4 * size * unique)))
    ticks = st.integers(int(np.ceil(low / spacing)), int(np.floor(high / spacing)))
    entries = draw(st.lists(ticks, min_size=size, max_size=size, unique=unique))
    return (np.array(entries) * spacing).astype(dtype).reshape(sides)


@st.composite
def broadcastable(draw: st.DrawFn, count: int = 2, **options: Any) -> tuple[np.ndarray, ...]:
    """Tuples of `count` arrays that broadcast together. The options are those of `arrays`."""
    found = draw(hnp.mutually_broadcastable_shapes(num_shapes=count, max_dims=3, max_side=4))
    return tuple(draw(arrays(shape, **options)) for shape in found.input_shapes)


@st.composite
def matmul_pairs(draw: st.DrawFn, **options: Any) -> tuple[np.ndarray, ...]:
    """Pairs for `a @ b`: vectors, matrices and broadcast stacks of them."""
    signature = np.matmul.signature
    found = draw(hnp.mutually_broadcastable_shapes(signature=signature, max_dims=2, max_side=3))
    return tuple(draw(arrays(shape, **options)) for shape in found.input_shapes)


def axes(ndim: int, *, tuples: bool = True, none: bool = True) -> Strategy:
    """Values for `axis=`: None, one axis (negative ones too), or a tuple of them."""
    choices: list[Strategy] = [st.none()] if none else []
    if ndim:
        choices.append(st.integers(-ndim, ndim - 1))
    if tuples:
        choices.append(hnp.valid_tuple_axes(ndim))
    return st.one_of(choices)


@st.composite
def arrays_with_axis(
    draw: st.DrawFn, *, tuples: bool = True, none: bool = True, **options: Any
) -> tuple[np.ndarray, Any]:
    """Pairs of an array and a value for `axis=` that suits it."""
    array = draw(arrays(options.pop("shape", shapes(min_dims=1)), **options))
    return array, draw(axes(array.ndim, tuples=tuples, none=none))


@st.composite
def scores_and_labels(draw: st.DrawFn, **options: Any) -> tuple[np.ndarray, np.ndarray]:
    """Scores of shape (samples, classes), and one class number for each sample."""
    samples, classes = draw(st.integers(1, 5)), draw(st.integers(2, 4))
    labels = draw(hnp.arrays(np.intp, samples, elements=st.integers(0, classes - 1)))
    return draw(arrays((samples, classes), **options)), labels


def check_op(
    op: Callable[..., Any],
    *strategies: Any,
    grad: Callable[..., Any] | bool | None = None,
    vjp: Callable[..., Any] | None = None,
    jacobian: Callable[..., Any] | bool | None = None,
    argnums: ArgNums | None = None,
    order: int = 1,
    max_examples: int | None = None,
    **settings: Any,
) -> None:
    """Run `tg.gradcheck` on drawn inputs, and shrink any failure to a small one.

    Each strategy gives one argument, or several if it draws a tuple; anything else is passed as
    it is. An elementwise op needs none. Other keywords go to the op, and may be strategies too.
    Inputs that cannot be judged, as outside the domain, are skipped, unless nearly all are so.
    """
    __tracebackhide__ = True
    if not strategies:
        if not (isinstance(op, Op) and op.elementwise):
            raise TypeError(
                "Only an op made with @tg.op(elementwise=True) needs no strategies. Give one for "
                "each argument, as in check_op(op, tg.testing.arrays())."
            )
        count = op.arity + 2 * (len(op.arguments) - op.arity)
        strategies = (st.one_of([broadcastable(count, low=a, high=b) for a, b in _RANGES]),)
    passed: list[Report] = []
    skipped: list[Report] = []

    derivatives: dict[str, Any] = {"grad": grad, "vjp": vjp, "jacobian": jacobian}

    def gradient_is_right(args: tuple[Any, ...], settings: dict[str, Any]) -> None:
        __tracebackhide__ = True

        def bound(f: Any) -> Any:
            return functools.partial(f, **settings) if settings and callable(f) else f

        given = {name: bound(derivative) for name, derivative in derivatives.items()}
        report = gradcheck(bound(op), *args, **given, argnums=argnums, order=order, raises=False)
        if report.status == "failed":
            raise GradientError(report)
        (passed if report else skipped).append(report)

    # Hypothesis files saved failures under a digest of the test's source, which all calls share.
    key = _key(
        [op, *strategies, *derivatives.values(), *settings.values(), [*settings], argnums, order]
    )
    vars(gradient_is_right)["_hypothesis_internal_add_digest"] = key
    test = hypothesis.given(
        st.tuples(*map(_strategy, strategies)).map(_spread),
        st.fixed_dictionaries({name: _strategy(value) for name, value in settings.items()}),
    )(gradient_is_right)
    hypothesis.settings(
        deadline=None,
        max_examples=hypothesis.settings().max_examples if max_examples is None else max_examples,
        report_multiple_bugs=False,
        phases=set(hypothesis.settings().phases) - {hypothesis.Phase.explain},
    )(test)()
    if len(skipped) > 9 * len(passed):
        skipped[-1].notes.append(
            f"Only {len(passed)} of {len(passed) + len(skipped)} drawn inputs could be judged. If "
            "the op has a narrow domain, give strategies such as tg.testing.arrays(low=5, high=9)."
        )
        raise GradientError(skipped[-1])


# With no strategies: most ops are defined throughout one of these ranges.
_RANGES = ((-3.0, 3.0), (0.0625, 0.9375), (1.125, 8.0), (-12.0, 12.0))


def _key(items: list[Any]) -> bytes:
    """What tells one call of `check_op` from another, and stays the same from run to run."""
    names = [os.environ.get("PYTEST_CURRENT_TEST")]
    for item in items:
        names += [repr(item), getattr(item, "__module__", ""), getattr(item, "__qualname__", "")]
        if code := getattr(inspect.unwrap(item), "__code__", None):  # lambdas share one name
            names.append(repr([code.co_code, code.co_names, code.co_consts]))
    return re.sub(r"0x[0-9a-fA-F]+", "", repr(names)).encode()


def _strategy(value: Any) -> Strategy:
    return value if isinstance(value, st.SearchStrategy) else st.just(value)


def _spread(drawn: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(arg for item in drawn for arg in (item if type(item) is tuple else [item]))
