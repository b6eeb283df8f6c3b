"""Arithmetic, exponentials, trigonometry and rounding."""

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from scipy import special

from tests.ops.harness import Case
from tests.ops.strategies import scattered, scattered_together
from tinygrad_lc import ops
from tinygrad_lc.testing import arrays, broadcastable

SMOOTH = [
    np.negative, np.positive, np.conjugate, np.real, np.real_if_close, np.imag, np.square,
    np.exp, np.exp2, np.expm1, np.sin, np.cos, np.arctan, np.sinh, np.cosh, np.tanh, np.arcsinh,
    np.deg2rad, np.radians, np.rad2deg, np.degrees, special.expit, special.log_expit,
]  # fmt: skip
SMOOTH_BETWEEN_POINTS = [
    np.absolute, np.fabs, np.reciprocal, np.cbrt, np.sign, np.floor, np.ceil, np.trunc, np.fix,
    np.rint, np.modf, np.frexp, np.spacing,
]  # fmt: skip
OF_TWO_SMOOTH = [np.add, np.subtract, np.multiply, np.logaddexp, np.logaddexp2]
OF_TWO_SMOOTH_BETWEEN_POINTS = [
    np.divide, np.hypot, np.arctan2, np.copysign, np.heaviside, np.nextafter, np.floor_divide,
    np.remainder, np.fmod, np.divmod,
]  # fmt: skip

positive = arrays(low=0.25, high=4)
inside_unit = arrays(low=-0.9, high=0.9)

CASES = [
    *[Case(function, arrays()) for function in SMOOTH],
    *[Case(function, scattered()) for function in SMOOTH_BETWEEN_POINTS],
    *[Case(function, broadcastable()) for function in OF_TWO_SMOOTH],
    *[Case(function, scattered_together()) for function in OF_TWO_SMOOTH_BETWEEN_POINTS],
    *[Case(function, positive) for function in (np.sqrt, np.log, np.log2, np.log10, np.log1p)],
    *[Case(function, inside_unit) for function in (np.arcsin, np.arccos, np.arctanh, np.tan)],
    *[Case(f, scattered(), decimals=st.integers(-1, 1)) for f in (np.round, np.around)],
    Case(np.arccosh, arrays(low=1.25, high=4)),
    Case(np.angle, scattered(), deg=st.booleans()),
    Case(np.heaviside, np.array([-1, 0, 2]), arrays(3)),
    Case(np.ldexp, arrays((2, 3)), hnp.arrays(np.int32, 3, elements=st.integers(-4, 4))),
    Case(np.power, broadcastable(low=0.25)),
    Case(np.power, arrays(), st.integers(0, 4)),
    Case(np.power, arrays((2, 4)), np.arange(4, dtype=np.uint8)),
    Case(np.power, scattered(), st.integers(-3, -1)),
    Case(np.power, st.sampled_from([2, 0.5]), arrays()),
    Case(np.float_power, broadcastable(low=0.25)),
    Case(ops.softplus, arrays(), reference=lambda x: np.logaddexp(0, x)),
    Case(ops.stop_gradient, arrays(), reference=np.copy, derivatives=0),
]
