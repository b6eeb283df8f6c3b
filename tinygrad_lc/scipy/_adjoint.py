"""The solution of y' = f(y, t, *parameters) as an op, with gradients by the adjoint method.

The adjoint a(t) is the gradient by y(t). It runs back in time by a' = -a df/dy, takes in the
upstream at each output, and the integral of a df/dp is the gradient by a parameter p.
"""

import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import scipy.integrate

from tinygrad_lc.arrays.conversion import LostGradientError, is_tracked
from tinygrad_lc.arrays.dispatch import op
from tinygrad_lc.arrays.standins import holds
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.engine.tensor import value_of
from tinygrad_lc.ops.arithmetic import stop_gradient
from tinygrad_lc.scipy._jumps import TIGHT, agrees, direction, moving_jump
from tinygrad_lc.transforms.derivatives import jvp, vjp
from tinygrad_lc.transforms.run import Run
from tinygrad_lc.trees import leaves, map_leaves

TOLERANCE = 1.49012e-8  # odeint's default, for rtol and atol
STRIDE = 8  # steps of the forward solve for each stop of the backward one
SUCCESSES = ("Integration successful", "Nothing was done")


class System(NamedTuple):
    func: Callable[..., Array]  # of y, t and the parameters
    tracked: tuple[int, ...]  # the parameters that need a gradient
    options: dict[str, Any]  # odeint's
    tracks_y0: bool
    tracks_t: bool

    def slope(self, y: Array, t: Array, *parameters: Array) -> Array:
        return np.reshape(self.func(y, t, *parameters), y.shape)

    def option(self, name: str, default: Any) -> Any:
        return default if self.options.get(name) is None else self.options[name]

    def merged(self, parameters: Sequence[Array], tracked: Sequence[Array]) -> list[Array]:
        """The parameters, with these in place of the tracked ones."""
        new = dict(zip(self.tracked, tracked, strict=True))
        return [new.get(n, parameter) for n, parameter in enumerate(parameters)]


def untracked(func: Callable[..., Any]) -> Callable[..., Any]:
    """For calls on plain arrays, where a tracked result can only come from outside."""

    def checked(*args: Any) -> Any:
        result = func(*args)
        if any(map(is_tracked, leaves(result))):
            raise LostGradientError(
                "odeint's function reads a tracked tensor from outside, whose gradient would be "
                "lost. Pass it in args=. For a model, pass a dict of its parameters there, and "
                "call nn.functional_call(model, parameters, y)."
            )
        return map_leaves(value_of, result)

    return checked


def _solved(func: Callable[..., Array], *args: Any, **options: Any) -> Array:
    ys, report = scipy.integrate.odeint(func, *args, full_output=True, **options)
    if not report["message"].startswith(SUCCESSES):  # SciPy only warns, and returns stray memory
        raise RuntimeError(f"odeint failed, so there is no gradient. {report['message']}")
    return ys


@op(needs_values=True)
def ode_solution(y0: Array, t: Array, *parameters: Array, system: System) -> Array:
    return _solved(untracked(system.slope), y0, t, parameters, **system.options)


@ode_solution.backward("y0", "t", "parameters")
def _(g: Array, out: Array, y0: Array, t: Array, *parameters: Array, system: System) -> Any:
    again = ode_solution(*map(stop_gradient, (y0, t, *parameters)), system=system)
    rtol = np.max(system.option("rtol", TOLERANCE))
    if holds(np.any(np.abs(again - out) > rtol * np.max(np.abs(again), axis=0))):
        raise RuntimeError(
            "odeint's function no longer gives what it gave in the forward pass. It reads a "
            "variable that has changed since, or draws random numbers. Pass those in args=."
        )
    by_y0, by_t, *by_tracked = ode_adjoint(g, y0, t, *parameters, system=system)
    return by_y0, by_t, system.merged([None] * len(parameters), by_tracked)


@op(needs_values=True)
def ode_adjoint(*arrays: Array, system: System) -> tuple[Array, ...]:
    """The gradients by y0, t and each tracked parameter, from the upstream and the arguments."""
    g, y0, t, *parameters = arrays
    if not np.isfinite(g).all():  # the solver would fail, and the careful pass may yet mend it
        shapes = map(np.shape, [y0, t, *[parameters[n] for n in system.tracked]])
        return tuple(np.full(shape, np.nan) for shape in shapes)
    ys = ode_solution(y0, t, *parameters, system=system)
    adjoint, jump = np.zeros(ys.shape[1]), None
    totals = [np.zeros(np.shape(parameters[n])) for n in system.tracked]
    for end in range(len(t) - 1, 0, -1):
        adjoint = adjoint + g[end]
        if adjoint.any() and not np.isclose(t[end], t[end - 1], rtol=1e-14, atol=0):
            path = _path(system, ys[end - 1], t[end - 1], t[end], parameters)
            jump = _jump_on(system, path, parameters) if jump is None else jump
            adjoint, *parts = _carried_back(system, adjoint, path, parameters)
            totals = [total + part for total, part in zip(totals, parts, strict=True)]
    slope = untracked(system.slope)
    slopes = np.array([slope(y, time, *parameters) for y, time in zip(ys, t, strict=True)])
    by_t = np.sum(g * slopes, axis=1)
    by_t[0] = -adjoint @ slopes[0]  # a later start leaves less time for all the other outputs
    gradients = adjoint + g[0], by_t, *totals
    if jump is not None and not _are_borne_out(system, gradients, g, [y0, t, *parameters]):
        raise RuntimeError(
            f"The slope given to odeint jumps at t = {jump:.6g}, a moment that depends on y or "
            "args, and the gradient would leave out how that moment moves. Smooth the jump, as "
            "with tanh, or end one solve at that moment and start another. For a second "
            "derivative, a kink such as abs or maximum counts as a jump."
        )
    return gradients


def _jump_on(system: System, path: Any, parameters: Sequence[Array]) -> float | None:
    def slope(y: Array, t: float, *tracked: Array) -> Array:
        return np.asarray(system.slope(y, t, *system.merged(parameters, tracked)), np.float64)

    steps = np.column_stack([path.ts, path(path.ts).T])
    return moving_jump(slope, steps, [parameters[n] for n in system.tracked])


def _are_borne_out(system: System, gradients: Any, g: Array, arguments: list[Array]) -> bool:
    """A jump does no harm if nothing tracked moves it, or if the upstream does not feel it."""
    options = system.options | {"mxstep": 20 * (system.option("mxstep", 0) or 500)}

    def solve(place: int, x: Array) -> Array:
        y0, t, *parameters = (x if n == place else given for n, given in enumerate(arguments))
        for tolerance in (TIGHT, 3 * TIGHT, 10 * TIGHT):  # by chance, LSODA can stall at a jump
            tight = options | {"rtol": tolerance, "atol": tolerance}
            with suppress(RuntimeError), warnings.catch_warnings(action="ignore"):
                return _solved(untracked(system.slope), y0, t, tuple(parameters), **tight)
        return np.full(g.shape, np.nan)  # which agrees with nothing

    places = [0, 1, *[2 + n for n in system.tracked]]
    wanted = [system.tracks_y0, system.tracks_t, *[True] * len(system.tracked)]
    rtol = np.max(system.option("rtol", TOLERANCE))
    for place, gradient in compress(zip(places, gradients, strict=True), wanted):
        x = arguments[place]
        step = np.ones_like(x) if place == 1 else direction(x)  # the times must stay in order
        if not agrees(partial(solve, place), x, step, g, gradient, rtol):
            return False
    return True


def _path(system: System, y: Array, start: float, end: float, parameters: Sequence[Array]) -> Any:
    """y as a function of time. It is solved forwards again, as a decay blows up when reversed."""
    slope = untracked(system.slope)
    solution = scipy.integrate.solve_ivp(
        lambda t, y: slope(y, t, *parameters),
        (start, end),
        y,
        "LSODA",
        dense_output=True,
        rtol=system.option("rtol", TOLERANCE),
        atol=system.option("atol", TOLERANCE),
        max_step=system.option("hmax", 0) or np.inf,
    )
    if not solution.success:
        raise RuntimeError(f"odeint failed, so there is no gradient. {solution.message}")
    return solution.sol


def _carried_back(
    system: System, adjoint: Array, path: Any, parameters: Sequence[Array]
) -> list[Array]:
    """The adjoint at the start of a path, and the path's share of each gradient."""
    tracked = [parameters[n] for n in system.tracked]
    size, scale = len(adjoint), np.abs(adjoint).max()
    sign = np.sign(path.ts[0] - path.ts[-1])  # the clock is sign * t, since tcrit must increase
    # Stopping where the path did, the solver cannot stride over a pulse that the path resolved.
    stops = sign * np.append(path.ts[:0:-STRIDE], path.ts[0])

    def rate(state: Array, clock: float) -> Array:
        def slope(y: Array, *tracked: Array) -> Array:
            return system.slope(y, sign * clock, *system.merged(parameters, tracked))

        parts = Run(slope, [path(sign * clock), *tracked]).pull([state[:size]])
        return -sign * np.concatenate([part.ravel() for part in parts])

    # Tolerances are for an adjoint of size 1, and for a relative change in a large parameter.
    units = np.concatenate([np.ones(size), *[np.maximum(np.abs(p), 1).ravel() for p in tracked]])
    rtol = np.min(system.option("rtol", TOLERANCE))
    state = _solved(
        rate,
        np.pad(adjoint / scale, (0, len(units) - size)),
        stops,
        rtol=rtol,
        atol=rtol / units,
        tcrit=stops[1:],
        hmax=system.option("hmax", 0),
        mxstep=10 * (system.option("mxstep", 0) or 500),  # each output starts a new transient
        ml=size - 1,  # no rate depends on the integrals, so the Jacobian need not grow with them
        mu=size - 1,
    )[-1]
    shapes = [adjoint.shape, *map(np.shape, tracked)]
    parts = np.split(scale * state, np.cumsum([np.prod(shape, dtype=int) for shape in shapes]))
    return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=False)]


@ode_adjoint.backward("arrays")
def _(g: Any, out: Any, *arrays: Array, system: System) -> list[Any]:
    upstream, y0, t, *parameters = arrays

    def tangent(y0: Array, t: Array, *tracked: Array) -> Array:
        return _tangent(system, y0, t, system.merged(parameters, tracked), g)

    by_upstream, pullback = vjp(tangent, y0, t, *[parameters[n] for n in system.tracked])
    by_y0, by_t, *by_tracked = pullback(upstream)
    return [by_upstream, by_y0, by_t, *system.merged([None] * len(parameters), by_tracked)]


def _tangent(system: System, y0: Array, t: Array, parameters: list[Array], steps: Any) -> Array:
    """How the solution moves with these steps in y0, t and the parameters: the adjoint's transpose.

    That is the solution of a system twice the size, so it can be differentiated in its turn.
    """
    (step_y0, step_t, *step_tracked), size, count = steps, len(y0), len(parameters)

    def both(state: Array, t: Array, *given: Array) -> Array:
        def slope(y: Array, *tracked: Array) -> Array:
            return system.slope(y, t, *system.merged(given[:count], tracked))

        primals = [state[:size], *[given[n] for n in system.tracked]]
        return np.concatenate(jvp(slope, primals, [state[size:], *given[count:]]))

    options = {name: system.option(name, None) for name in ("tcrit", "rtol", "atol")}
    options |= {name: np.tile(x, 2) for name, x in options.items() if "tol" in name and np.ndim(x)}
    options |= {name: system.option(name, 0) for name in ("hmax", "mxstep")}
    tracked = (*system.tracked, *range(count, count + len(step_tracked)))
    start = np.concatenate([y0, step_y0 - step_t[0] * system.slope(y0, t[0], *parameters)])
    doubled = system._replace(func=both, tracked=tracked, options=options)
    states = ode_solution(start, t, *parameters, *step_tracked, system=doubled)
    slopes = [system.slope(states[n, :size], t[n], *parameters) for n in range(len(t))]
    return states[:, size:] + step_t[:, None] * np.stack(slopes)
