"""`scipy.integrate`, for tensors. The gradient of `odeint` is in _adjoint.py."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.integrate

from tinygrad_lc.arrays.conversion import is_tracked
from tinygrad_lc.arrays.dispatch import UnsupportedError
from tinygrad_lc.arrays.operands import holds_tensor
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.ops.dtypes import as_array
from tinygrad_lc.scipy._adjoint import System, ode_solution, untracked
from tinygrad_lc.scipy._forwarding import names_of
from tinygrad_lc.trees import leaves, with_leaves

__all__, __getattr__, __dir__ = names_of(scipy.integrate)


def odeint(
    func: Callable[..., Any], y0: Any, t: Any, args: Any = (), *more: Any, **named: Any
) -> Any:
    """SciPy's `odeint`, with gradients for `y0`, `t` and the tensors in `args`."""
    call = inspect.signature(scipy.integrate.odeint).bind(func, y0, t, args, *more, **named)
    options = dict(list(call.arguments.items())[4:])
    if not holds_tensor([y0, t, leaves(args)]):  # unlike `in_place_of`, this looks inside dicts
        return scipy.integrate.odeint(untracked(func), y0, t, args, **options)
    if options.pop("full_output", False):
        raise UnsupportedError("scipy.integrate.odeint with full_output=", "Leave it out.")
    if not isinstance(args, tuple):
        raise TypeError("odeint takes args as a tuple. For one argument, write args=(x,).")

    flat = leaves(args)
    places = [n for n, leaf in enumerate(flat) if holds_tensor(leaf) or type(leaf) is np.ndarray]
    constants = [None if n in places else leaf for n, leaf in enumerate(flat)]
    outline, tfirst = with_leaves(args, range(len(flat))), options.pop("tfirst", False)

    def of_parameters(function: Callable[..., Any]) -> Callable[..., Array]:
        def called(y: Array, t: Array, *parameters: Array) -> Array:
            given = dict(zip(places, parameters, strict=True))
            args = with_leaves(outline, [given.get(n, leaf) for n, leaf in enumerate(constants)])
            return as_array(function(t, y, *args) if tfirst else function(y, t, *args))

        return called

    if options.get("Dfun"):
        options["Dfun"] = of_parameters(options["Dfun"])
    parameters = [flat[n] for n in places]
    tracked = tuple(n for n, parameter in enumerate(parameters) if is_tracked(parameter))
    y0, t = np.atleast_1d(as_array(y0, np.float64)), as_array(t, np.float64)
    system = System(of_parameters(func), tracked, options, is_tracked(y0), is_tracked(t))
    return ode_solution(y0, t, *parameters, system=system)
