"""Functions from a function to its derivatives. They nest, and never touch a `.grad`."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tinygrad_lc.engine.tensor import Tensor
from tinygrad_lc.transforms.argnums import ArgNums, check_call
from tinygrad_lc.transforms.cutoffs import checked_run, run_on
from tinygrad_lc.transforms.run import Function
from tinygrad_lc.transforms.tangents import pushforward


def value_and_grad(
    f: Function, argnums: ArgNums = 0, has_aux: bool = False, **unknown: Any
) -> Function:
    """A function that returns `(f(...), gradient)`, or `((value, aux), gradient)`."""
    check_call("value_and_grad", f, argnums, unknown)

    @functools.wraps(f, updated=())
    def evaluate(*args: Any, **kwargs: Any) -> Any:
        run = run_on(f, argnums, has_aux, args, kwargs)
        if not isinstance(run.out, Tensor) or run.out.size != 1:
            found = f"shape {run.out.shape}" if isinstance(run.out, Tensor) else type(run.out)
            raise TypeError(
                f"grad needs a function that returns a scalar, but got {found}. Reduce the result "
                "with np.sum, or use tg.jacobian; for extra results, pass has_aux=True."
            )
        if run.out.dtype.kind != "f" and type(run.returned) is not int:  # `return 0` is a branch
            raise TypeError(
                f"grad needs a function that returns a float, but got {run.out.dtype}. A count or "
                "a comparison has no slope to follow. Return a smooth loss, and the count beside "
                "it with has_aux=True."
            )
        (gradient,) = run.pullback(np.ones(run.out.shape) if run.out.ndim else 1)
        return ((run.value(), run.aux) if has_aux else run.value()), gradient

    return evaluate


def grad(f: Function, argnums: ArgNums = 0, has_aux: bool = False, **unknown: Any) -> Function:
    """A function that returns the gradient of the scalar `f(...)`, or `(gradient, aux)`."""
    check_call("grad", f, argnums, unknown)
    both = value_and_grad(f, argnums, has_aux)

    @functools.wraps(f, updated=())
    def evaluate(*args: Any, **kwargs: Any) -> Any:
        value, gradient = both(*args, **kwargs)
        return (gradient, value[1]) if has_aux else gradient

    return evaluate


def vjp(f: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`f(*primals)`, and a function from its cotangent to a tuple of the primals' gradients."""
    run = checked_run(f, primals, has_aux)
    return (run.value(), run.pullback, run.aux) if has_aux else (run.value(), run.pullback)


def jvp(
    f: Function, primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> tuple[Any, ...]:
    """`f(*primals)`, and its derivative in the direction of `tangents`."""
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise TypeError("jvp takes tuples of primals and tangents, as in jvp(f, (x,), (v,)).")
    run = checked_run(f, primals, has_aux)
    tangent = pushforward(run, tuple(tangents))
    return (run.value(), tangent, run.aux) if has_aux else (run.value(), tangent)


def hvp(f: Function, primals: Sequence[Any], tangents: Sequence[Any]) -> Any:
    """The Hessian of the scalar f times `tangents`, without forming it. Called like `jvp`.

    With one primal the result is shaped like it; with several it is a tuple.
    """
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise TypeError("hvp takes tuples of primals and tangents, as in hvp(f, (x,), (v,)).")
    products = checked_run(grad(f, range(len(primals))), primals, False).pullback(tuple(tangents))
    return products[0] if len(primals) == 1 else products
