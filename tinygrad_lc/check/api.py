"""`gradcheck` and `check_layer`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from tinygrad_lc import randomness
from tinygrad_lc._checks import number, whole
from tinygrad_lc.check.arguments import Arguments, argument_names
from tinygrad_lc.check.diagnosis import add_evidence, add_verdicts, diagnose
from tinygrad_lc.check.foreign import Foreign, ForeignArguments, library_of
from tinygrad_lc.check.handwritten import HandWritten, Pair, WithGradient, WithJacobian, WithVjp
from tinygrad_lc.check.layers import Layer
from tinygrad_lc.check.precision import add_overflow
from tinygrad_lc.check.progress import showing_progress
from tinygrad_lc.check.reference import compare
from tinygrad_lc.check.report import GradientError, Report
from tinygrad_lc.check.subject import NoGradient, Traced
from tinygrad_lc.check.verdict import judge
from tinygrad_lc.transforms.argnums import ArgNums

Function = Callable[..., Any]


def gradcheck(
    f: Function,
    /,
    *args: Any,
    grad: Function | bool | None = None,
    vjp: Function | None = None,
    jacobian: Function | bool | None = None,
    reference: Function | None = None,
    argnums: ArgNums | None = None,
    order: int = 1,
    seed: int = 0,
    rtol: float = 0.0,
    raises: bool = True,
    **kwargs: Any,
) -> Report:
    """Check the gradient of `f(*args, **kwargs)`, and raise `GradientError` unless it passes.

    The gradient is the engine's, or PyTorch's or JAX's if the arrays are theirs, or one of these:

    grad       `grad(*args)` of the sum of the results, or True if `f` returns (value, gradient)
    vjp        `vjp(g, *args)`, the gradient for an upstream gradient `g`
    jacobian   `jacobian(*args)` with the result's axes first, or True if `f` returns both

    reference  the same function, written so that the engine can differentiate it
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
    form, derivative = _form({WithGradient: grad, WithVjp: vjp, WithJacobian: jacobian})
    with _quietly():
        if form or library_of(f, args, argnums):
            if order > 1:
                raise ValueError(
                    "order= needs the engine's gradient. To check any other second derivative, "
                    "pass the first as the function."
                )
            subject = _by_hand(f, args, kwargs, argnums, form, derivative)
            exact = _traced(reference, subject.arguments) if reference else None
            report = _check_by_hand(subject, exact, rtol, rng)
        elif reference is not None:
            raise TypeError("reference= is compared with a hand-written gradient: pass grad= too.")
        else:
            names, owner = argument_names(f, len(args)), getattr(f, "__self__", f)
            arguments = Arguments(names, args, kwargs, argnums, on_tensors=True, owner=owner)
            report = _check_engine(_traced(f, arguments), order, rtol, rng)
            add_overflow(report, _traced(f, arguments), arguments)
    if raises and not report:
        raise GradientError(report)
    return report


def check_layer(
    layer: Any,
    /,
    *inputs: Any,
    reference: Function | None = None,
    parameters: Mapping[str, str] | None = None,
    argnums: ArgNums | None = None,
    seed: int = 0,
    rtol: float = 0.0,
    raises: bool = True,
    **kwargs: Any,
) -> Report:
    """Check `layer.backward(upstream)` against `layer.forward(*inputs)`, parameters included.

    A parameter `w` is found by its gradient, `dw` or the like. For other names, pass
    `parameters={"w": "slope"}`. `reference` takes the inputs and then the parameters.

    The layer may also be a pair of functions, `out, cache = forward(*inputs)` and
    `backward(dout, cache)`. The other keywords are those of `gradcheck`.
    """
    __tracebackhide__ = True
    rtol, rng = number("rtol", rtol), np.random.default_rng(whole("seed", seed, 0))
    with _quietly():
        if isinstance(layer, tuple | list) and list(map(callable, layer)) == [True, True]:
            if parameters is not None:
                raise TypeError("The parameters of a pair are its arguments: use argnums=.")
            subject = _by_hand(layer[0], inputs, kwargs, argnums, Pair, layer[1])
            exact = _traced(reference, subject.arguments) if reference else None
        elif _has_methods(layer):
            names = argument_names(layer.forward, len(inputs))
            arguments = Arguments(names, inputs, kwargs, argnums)
            subject = Layer(layer, arguments, argnums is not None, parameters)
            exact = subject.reference(reference) if reference else None
        else:
            raise TypeError(
                "check_layer takes an object with the methods forward and backward, or a pair of "
                "such functions. For a function or a tg.nn.Module, use tg.gradcheck."
            )
        report = _check_by_hand(subject, exact, rtol, rng)
    if raises and not report:
        raise GradientError(report)
    return report


def _has_methods(layer: Any) -> bool:
    return not isinstance(layer, type) and hasattr(layer, "forward") and hasattr(layer, "backward")


def _form(options: dict[Any, Any]) -> tuple[Any, Any]:
    """The one way in which a derivative was given, if any, and that derivative."""
    given = [(form, d) for form, d in options.items() if d is not None and d is not False]
    if len(given) > 1:
        raise TypeError("Pass only one of grad=, vjp= and jacobian=.")
    for form, derivative in given:
        if form is WithVjp and not callable(derivative):
            raise TypeError("vjp= takes a function of the upstream gradient and the arguments.")
        if derivative is not True and not callable(derivative):
            raise TypeError(f"{form.keyword}= takes a function, or True if f returns both.")
    return given[0] if given else (None, None)


def _by_hand(
    f: Function,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    argnums: ArgNums | None,
    form: Any,
    derivative: Any,
) -> HandWritten:
    """The subject for any gradient but the engine's. With no `form`, it is another library's."""
    if argnums is None and form in (WithGradient, WithJacobian):
        argnums = 0
    names = argument_names(f, len(args))
    if library := library_of(f, args, argnums):
        if not form:
            f, args, names = library.as_function(f, args)
        arguments = ForeignArguments(library, names, args, kwargs, argnums)
        subject = form(f, derivative, arguments) if form else Foreign(f, arguments)
        arguments.settle_precision(subject)
    else:
        subject = form(f, derivative, Arguments(names, args, kwargs, argnums))
    if argnums is None and isinstance(subject, WithVjp):
        subject.keep_answered(subject.returned(subject.arrays(subject.start)))
    return subject


@contextmanager
def _quietly() -> Iterator[None]:
    """Probes may leave the domain, and must not change the course of a training run."""
    streams = [randomness.initialisation.bit_generator, randomness.training.bit_generator]
    states, legacy = [stream.state for stream in streams], np.random.get_state(legacy=False)
    try:
        with np.errstate(all="ignore"), showing_progress():
            yield
    finally:
        for stream, state in zip(streams, states, strict=True):
            stream.state = state
        np.random.set_state(legacy)


def _traced(f: Function, arguments: Arguments) -> Traced:
    subject = Traced(lambda *tensors: arguments.call_on_tensors(f, tensors), arguments.variables)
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
        add_verdicts(report, subjects[-1], verdict, rng)
        if not report:
            return report
        reports.append(report)
    report.max_error = max(each.max_error for each in reports)
    return report


def _check_by_hand(
    subject: HandWritten, reference: Traced | None, rtol: float, rng: np.random.Generator
) -> Report:
    subject.rtol, report = rtol, None
    names = [variable.name for variable in subject.variables]
    if reference:
        with suppress(NoGradient):  # the verdict below will say so
            report = compare(subject, reference, rng)
    if report is None:
        verdict = judge(subject, rng)
        report = Report(verdict.status, verdict.reason, verdict.error, checked=names)
        add_evidence(report, verdict, rng)
        add_verdicts(report, subject, verdict, rng)
    report.checked, unchecked = names, ", ".join(subject.unchecked)
    add_overflow(report, subject, subject.arguments)
    if report and subject.advice:
        report.status = "inconclusive"
        report.reason = f"No gradient was found for {unchecked}, though the rest is right. "
        report.reason += subject.advice
    elif unchecked:
        report.notes.append(f"Without a gradient, so not checked: {unchecked}.")
    return report
