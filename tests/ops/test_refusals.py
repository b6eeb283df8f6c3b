"""What has no gradient here is an error that names it, and no keyword is ignored."""

import inspect

import numpy as np
import pytest
from scipy import special

import tinygrad_lc as tg
from tinygrad_lc.arrays.dispatch import IMPLEMENTATIONS, POSITIONAL, name_of

A = np.array([[2.0, 1.0], [0.5, 3.0]])


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (np.linalg.eig, "np.linalg.eig"),
        (np.fft.rfft, "np.fft.rfft"),
        (np.power.reduce, "power.reduce"),
        (special.exprel, "exprel"),
        (lambda x: np.add(x, 1, order="F"), "order="),
        (lambda x: np.add(x, 1, dtype=int, casting="unsafe"), "dtype="),
        (lambda x: np.subtract.reduce(x, initial=1), "initial="),
        (lambda x: np.einsum("ij->i", x, order="F"), "order="),
        (lambda x: np.quantile(x, 0.5, weights=A, method="inverted_cdf"), "weights="),
        (lambda x: np.polyfit(x[0], x[1], 1, full=True), "full="),
    ],
)
def test_the_error_names_the_call_and_a_constant_goes_to_numpy(call, named):
    with pytest.raises(tg.UnsupportedError, match=f"{named}.*@tg.op"):
        call(tg.tensor(A, requires_grad=True))
    np.testing.assert_equal(call(tg.tensor(A)), call(A))


def positional_names(function):
    parameters = inspect.signature(function).parameters.values()
    return [parameter.name for parameter in parameters if parameter.kind in POSITIONAL]


def test_a_setting_given_by_position_means_what_it_does_to_numpy():
    compared = 0
    for function, ours in IMPLEMENTATIONS.items():
        if inspect.isfunction(getattr(function, "__wrapped__", None)):  # NumPy's, in Python
            theirs = positional_names(function)
            for position, name in enumerate(positional_names(ours.call)):
                assert name not in theirs or theirs.index(name) == position, name_of(function)
            compared += 1
    assert compared > 100


def test_out_checks_the_shape_and_changes_nothing_if_it_is_wrong():
    x = tg.tensor(A, requires_grad=True)
    buffer = np.zeros_like(x)
    with pytest.raises(ValueError, match=r"out= has shape \(2, 2\)"):
        np.sum(x, axis=0, out=buffer)
    assert not buffer.any()
