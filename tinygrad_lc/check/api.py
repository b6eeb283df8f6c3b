"""Compare the engine's gradient with central differences along random directions."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tinygrad_lc.check.report import GradientError, Report
from tinygrad_lc.engine.transforms import Run, vjp
from tinygrad_lc.engine.trees import leaves, with_leaves


def gradcheck(
    f: Callable[..., Any],
    *args: Any,
    grad: Any = None,
    reference: Any = None,
    argnums: Any = None,
    order: int = 1,
    seed: int = 0,
    raises: bool = True,
) -> Report:
    """Check the gradient of `f(*args)`, and with `order=2` its second derivatives too."""
    if grad is not None or reference is not None:
        raise NotImplementedError("Hand-written gradients cannot be checked yet.")
    rng = np.random.default_rng(seed)
    chosen = range(len(args)) if argnums is None else np.atleast_1d(argnums) % len(args)
    flat = leaves(args)
    owners = [n for n, arg in enumerate(args) for _ in leaves(arg)]
    free = [i for i, x in enumerate(flat) if owners[i] in chosen and _is_float(x)]
    point = [np.array(flat[i], np.float64) for i in free]

    def of_free(*values: Any) -> list[Any]:
        given = dict(zip(free, values, strict=True))
        out = f(*with_leaves(args, [given.get(i, x) for i, x in enumerate(flat)]))
        return [leaf for leaf in leaves(out) if _is_float(leaf)]

    report = Report("passed")
    function = of_free
    for level in range(1, order + 1):
        out, pullback = vjp(function, *point)
        weights = [rng.normal(size=np.shape(o)).astype(o.dtype) for o in out]
        for n, claimed in enumerate(pullback(weights)):
            step = rng.normal(size=point[n].shape)
            values = np.array([_along(function, point, n, t * step, weights) for t in STEPS])
            right, left = (values[:2] - values[2]) / STEPS[:2]
            slope = float(np.vdot(claimed, step))
            slack = 1e-5 * max(abs(left), abs(right)) + 1e-7 * (1 + abs(values[2]))
            if not min(left, right) - slack <= slope <= max(left, right) + slack:
                reason = f"Order {level}, input {n}: slope {slope}, but measured {left}, {right}."
                report = Report("failed", reason)
        function = _gradient_of(function, weights)
    if raises and report.status != "passed":
        raise GradientError(report)
    return report


STEPS = np.array([1e-6, -1e-6, 0])


def _is_float(x: Any) -> bool:
    return hasattr(x, "dtype") and x.dtype.kind == "f"


def _along(function: Any, point: list[Any], n: int, step: Any, weights: list[Any]) -> float:
    out = Run(function, [x + step if i == n else x for i, x in enumerate(point)]).value()
    return sum(float(np.vdot(w, o)) for w, o in zip(weights, out, strict=True))


def _gradient_of(function: Any, weights: list[Any]) -> Any:
    return lambda *point: vjp(function, *point)[1](weights)
