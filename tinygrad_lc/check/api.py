"""`gradcheck` and `check_layer`."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from tinygrad_lc import randomness
from tinygrad_lc._checks import number, whole
from tinygrad_lc.check.arguments import Arguments
from tinygrad_lc.check.diagnosis import add_evidence, diagnose
from tinygrad_lc.check.handwritten import WithGradient
from tinygrad_lc.check.layers import Layer
from tinygrad_lc.check.reference import compare
from tinygrad_lc.check.report import GradientError, Report
from tinygrad_lc.check.subject import NoGradient, Subject, Traced
from tinygrad_lc.check.verdict import judge
from tinygrad_lc.transforms.argnums import ArgNums

Function = Callable[..., Any]


def gradcheck(
    f: Function,
    *args: Any,
    grad: Function | bool | None = None,
    reference: Function | None = None,
    argnums: ArgNums | None = None,
    order: int = 1,
    seed: int = 0,
    rtol: float = 0.0,
    raises: bool = True,
) -> Report:
    """Check the gradient of `f(*args)`, and raise `GradientError` unless it passes.

    grad       a hand-written gradient `grad(*args)`, or True if `f` returns (value, gradient).
               Without it, `f` is given tensors and the engine's gradient is checked
    reference  with `grad`: the same function, written so that the engine can differentiate it
    argnums    which arguments: by default all float arrays, or with `grad` the first argument
    order      2 checks the second derivatives too, and so on
    seed       picks other random probes
    rtol       a relative error to allow, for a gradient that is approximate on purpose
    raises     False returns the report whatever it says
    """
    __tracebackhide__ = True  # pytest then shows the caller's line and the report
    order, rtol = whole("order", order), number("rtol", rtol)
    rng = np.random.default_rng(whole("seed", seed, 0))
    if not callable(f):
        raise TypeError(f"gradcheck takes a function and its arguments, not {type(f).__name__}.")
    if grad is None or grad is False:
        if reference is not None:
            raise TypeError("reference= is compared with a hand-written gradient: pass grad= too.")
        arguments = Arguments(f, args, argnums, on_tensors=True)
        with _quietly():
            report = _check_engine(_traced(f, arguments), order, rtol, rng)
    else:
        if grad is not True and not callable(grad):
            raise TypeError("grad= takes a function, or True if f returns (value, gradient).")
        if order > 1:
            raise ValueError(
                "order= needs the engine's gradient. To check a hand-written second derivative, "
                "pass the first as the function."
            )
        arguments = Arguments(f, args, 0 if argnums is None else argnums, on_tensors=False)
        exact = _traced(reference, arguments) if reference else None
        with _quietly():
            report = _check_by_hand(WithGradient(f, grad, arguments), exact, rtol, rng)
    if raises and not report:
        raise GradientError(report)
    return report


def check_layer(
    layer: Any,
    *inputs: Any,
    reference: Function | None = None,
    parameters: Mapping[str, str] | None = None,
    argnums: ArgNums | None = None,
    seed: int = 0,
    rtol: float = 0.0,
    raises: bool = True,
) -> Report:
    """Check `layer.backward(upstream)` against `layer.forward(*inputs)`, parameters included.

    A parameter `w` is found by its gradient, `dw` or the like. For other names, pass
    `parameters={"w": "slope"}`. `reference` takes the inputs and then the parameters. The other
    keywords are those of `gradcheck`.
    """
    __tracebackhide__ = True
    rtol, rng = number("rtol", rtol), np.random.default_rng(whole("seed", seed, 0))
    if isinstance(layer, type) or not all(hasattr(layer, name) for name in ("forward", "backward")):
        raise TypeError(
            "check_layer takes an object with the methods forward and backward. For a function or "
            "a tg.nn.Module, use tg.gradcheck."
        )
    with _quietly():
        subject = Layer(layer, inputs, argnums, parameters)
        report = _check_by_hand(
            subject, subject.reference(reference) if reference else None, rtol, rng
        )
    if report and subject.may_be_parameters:
        report.status = "inconclusive"
        report.reason = (
            f"No gradient was found for {', '.join(subject.unchecked)}, though the rest is right. "
            f"Say where each is, as in parameters={{{subject.unchecked[0]!r}: 'its_gradient'}}. "
            "Arrays left out of that dict count as constants."
        )
    elif subject.unchecked:
        report.notes.append(f"Without a gradient, so not checked: {', '.join(subject.unchecked)}.")
    if raises and not report:
        raise GradientError(report)
    return report


@contextmanager
def _quietly() -> Iterator[None]:
    """Probes may leave the domain, and must not change the course of a training run."""
    streams = [randomness.initialisation.bit_generator, randomness.training.bit_generator]
    states = [stream.state for stream in streams]
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        for stream, state in zip(streams, states, strict=True):
            stream.state = state


def _traced(f: Function, arguments: Arguments) -> Traced:
    subject = Traced(lambda *tensors: arguments.call(f, tensors), arguments.variables)
    subject.context = arguments.given
    return subject


def _check_engine(subject: Traced, order: int, rtol: float, rng: np.random.Generator) -> Report:
    names = [variable.name for variable in subject.variables]
    subjects, reports = [subject], []
    for level in range(1, order + 1):
        if level > 1:
            subjects.append(subjects[-1].derivative(rng))
        subjects[-1].rtol = rtol
        verdict = judge(subjects[-1], rng, is_derivative=level > 1)
        report = Report(verdict.status, verdict.reason, verdict.error, level, names)
        if report.status == "failed":
            diagnose(report, subjects, verdict, rng)
        if not report:
            return report
        reports.append(report)
    report.max_error = max(each.max_error for each in reports)
    return report


def _check_by_hand(
    subject: Subject, reference: Traced | None, rtol: float, rng: np.random.Generator
) -> Report:
    subject.rtol, report = rtol, None
    if reference:
        with suppress(NoGradient):  # the verdict below will say so
            report = compare(subject, reference, rng)
    if report is None:
        verdict = judge(subject, rng)
        report = Report(verdict.status, verdict.reason, verdict.error)
        add_evidence(report, verdict, rng)
    report.checked = [variable.name for variable in subject.variables]
    return report
