"""`trace.compare`: mark gradients that were worked out by hand against the engine's."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tinygrad_lc.check.mistakes import Context, likely_mistake
from tinygrad_lc.engine.tensor import value_of
from tinygrad_lc.stepper.excerpts import subscript
from tinygrad_lc.stepper.marks import Mark, Marks
from tinygrad_lc.stepper.names import grouped
from tinygrad_lc.stepper.notation import without_d
from tinygrad_lc.stepper.slopes import UnknownSlopes, times
from tinygrad_lc.stepper.steps import BackwardPass, Input, Step, Variable, size_of
from tinygrad_lc.stepper.terms import terms_of

TOLERANCE = 1e-5  # of each entry, beside the rounding of the largest
MAX_PATHS = 4  # named in the advice
MAX_EXAMINED = 100  # paths, or constants


def compare(trace: BackwardPass, answers: Mapping[Any, Any]) -> Marks:
    given = _by_variable(trace, answers)
    with np.errstate(all="ignore"):
        faults = {variable: _fault(trace, variable, given[variable]) for variable in given}
        marks = [Mark(v.name, _completed_at(v), fault) for v, fault in faults.items()]
        if not (wrong := [variable for variable in given if faults[variable]]):
            return Marks(marks, None, [])
        mistake = _mistake(trace, wrong[0], given[wrong[0]])
    advice = [*_place(trace, wrong[0], given), *[f"Likely mistake: {mistake}"] * bool(mistake)]
    if len(wrong) > 1:
        advice.append("Mend that first: the later ones may only follow from it.")
    return Marks(marks, mistake, advice)


def _by_variable(trace: BackwardPass, answers: Mapping[Any, Any]) -> dict[Variable, Any]:
    """In backward order. An answer that holds no numbers becomes None."""
    if not answers:
        raise TypeError("compare needs gradients to mark, as in trace.compare(dW=dW, db=db).")
    names = {variable.name for variable in trace.variables}
    given: dict[Variable, Any] = {}
    for key, answer in answers.items():
        variable = trace.variable((isinstance(key, str) and without_d(key, names)) or key)
        if variable in given:
            raise ValueError(f"The gradient of {variable.name!r} is given twice. Give it once.")
        if isinstance(variable.value, tuple):
            raise TypeError(f"{variable.name!r} is several arrays. Give the gradient of each.")
        given[variable] = None
        with contextlib.suppress(ValueError):  # rows of unequal lengths
            array = np.asarray(value_of(answer))
            given[variable] = array if array.dtype.kind in "fiub" else None
    return {variable: given[variable] for variable in sorted(given, key=_completed_at)}


def _completed_at(variable: Variable) -> int:
    return variable.uses[-1][0] + 1 if variable.uses else 0


def _paths(trace: BackwardPass, variable: Variable) -> list[tuple[Step, Input]]:
    return [(trace[step], trace[step].inputs[n]) for step, n in variable.uses]


def _fault(trace: BackwardPass, variable: Variable, answer: np.ndarray | None) -> str | None:
    right = np.asarray(variable.grad)
    if answer is None:
        return "it is not an array of numbers"
    if answer.shape != right.shape:
        return f"its shape is {answer.shape}, and should be {right.shape}"
    if not (wrong := _differences(answer, right)).any():
        return None
    worst = int(np.where(wrong, np.abs(answer - right), -1).argmax())
    if not (wrong := _differences(answer, right, _terms_size(trace, variable, worst))).any():
        return None
    index = tuple(map(int, np.unravel_index(worst, right.shape)))
    found = f"is {answer[index] + 0:.6g}, and should be {right[index] + 0:.6g}"
    if not index:
        return f"it {found}"
    return f"{subscript(index)} {found} ({wrong.sum():,} of {wrong.size:,} entries differ)"


def _differences(answer: np.ndarray, right: np.ndarray, scale: float = 0) -> np.ndarray:
    """Where they differ by more than rounding, in numbers of the largest's size or of `scale`."""
    epsilon = max(float(np.finfo(x.dtype).eps) for x in (answer, right) if x.dtype.kind == "f")
    scale = max(scale, float(np.abs(right[np.isfinite(right)]).max(initial=0)))
    rounding = min(100 * epsilon, 0.005) * scale
    return ~np.isclose(answer.astype(float), right.astype(float), TOLERANCE, rounding, True)


def _terms_size(trace: BackwardPass, variable: Variable, entry: int) -> float:
    """Where terms cancel, as for a bias before a normalisation, the gradient is all rounding."""
    size = 0.0
    for step, received in _paths(trace, variable)[:MAX_EXAMINED]:
        if not size_of(step.value):
            continue
        with contextlib.suppress(UnknownSlopes):
            terms = terms_of(step, received, np.array([entry]), effort=0)
            size += float(np.abs(times(terms.upstream, terms.slopes)).sum())
    return size if np.isfinite(size) else 0


def _place(trace: BackwardPass, variable: Variable, given: Mapping[Variable, Any]) -> Iterator[str]:
    paths = _paths(trace, variable)
    start = f"The first that is wrong, in backward order, is {_d(variable)}."
    if not paths:
        yield f"{start} The pass starts from it."
        return
    yield start + (f" It is the sum of {len(paths):,} paths." if len(paths) > 1 else "")
    for step, received in paths[:MAX_PATHS]:
        rule = f" sends back {received.formula}," if received.formula else " sends it back,"
        yield f"Step {step.index + 1}, {step.statement},{rule} where g is {_d(step.result)}."
    unmarked = {_d(s.result): None for s, _ in paths if s.result.uses and s.result not in given}
    if unmarked:
        names = " and ".join(list(unmarked)[:MAX_PATHS])
        yield f"The fault may lie earlier, since {names} went unmarked."


def _d(variable: Variable) -> str:
    return f"d{grouped(variable.name)}"


def _mistake(trace: BackwardPass, variable: Variable, answer: np.ndarray | None) -> str | None:
    right, paths = np.asarray(variable.grad), _paths(trace, variable)
    if answer is None:
        return None
    if answer.shape != right.shape:
        return _mistake_of_shape(variable, answer, right)
    arguments = (argument for step in trace for argument in step.arguments)
    constants = [a.value for a in dict.fromkeys(arguments) if a.grad is None][:MAX_EXAMINED]
    upstream = paths[0][0].upstream if len(paths) == 1 else None
    context = Context(
        name=variable.name,
        value=variable.value,
        given=[variable.value, *constants],
        upstream=upstream if getattr(upstream, "ndim", 0) else None,
    )
    found = _missing_paths(paths, answer, right), likely_mistake(answer, right, context)
    return " Or: ".join(filter(None, found)) or None


def _mistake_of_shape(variable: Variable, answer: np.ndarray, right: np.ndarray) -> str:
    def is_right(mended: np.ndarray) -> bool:
        return mended.shape == right.shape and not _differences(mended, right).any()

    if answer.squeeze().shape == right.squeeze().shape and is_right(answer.reshape(right.shape)):
        return "an axis of length 1 was dropped or added: the values are right. See keepdims=."
    if answer.ndim > 1 and is_right(answer.swapaxes(-1, -2)):
        return "the gradient is transposed."
    if answer.ndim >= right.ndim:
        padded = (1,) * (answer.ndim - right.ndim) + right.shape
        axes = tuple(axis for axis, size in enumerate(padded) if size != answer.shape[axis])
        summed = answer.sum(axes, keepdims=True)
        if summed.shape == padded and is_right(summed.reshape(right.shape)):
            return (
                f"a missing sum, with axis={axes[0] if len(axes) == 1 else axes}. {variable.name} "
                "was broadcast, so it collects the gradient of each copy."
            )
    return f"a gradient has the shape of its variable, and {variable.name} is {right.shape}."


def _missing_paths(
    paths: list[tuple[Step, Input]], answer: np.ndarray, right: np.ndarray
) -> str | None:
    if not 1 < len(paths) <= MAX_EXAMINED or not answer.any():
        return None
    for step, received in paths:
        share = np.asarray(received.contribution)
        for wording, expected in ("lacks", right - share), ("has only", share):
            if not _differences(answer, np.asarray(expected)).any():
                return (
                    f"a missing path: it {wording} the share from step {step.index + 1}. Where "
                    "paths meet, gradients add."
                )
    return None
