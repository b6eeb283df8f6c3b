"""Every op, one file for each family. Importing a family binds it to NumPy's functions."""

# fmt: off
# isort: skip_file
from tinygrad_lc.ops import (
    constructors, keywords, missing, padding, queries, splitting, taking, ufunc_methods,
)
from tinygrad_lc.ops.activations import elu, normal_cdf
from tinygrad_lc.ops.arithmetic import (
    abs, absolute, add, cbrt, copysign, divide, hypot, multiply, negative, positive, power,
    reciprocal, sqrt, square, stop_gradient, subtract,
)
from tinygrad_lc.ops.bessel import iv, ive, jv, kv, kve, yv
from tinygrad_lc.ops.contractions import contract, relabel
from tinygrad_lc.ops.convolution import conv2d, conv2d_filters, conv2d_transpose
from tinygrad_lc.ops.cumulative import cumprod, cumsum
from tinygrad_lc.ops.decompositions import cholesky, eigh, eigvalsh, qr, svd, svdvals
from tinygrad_lc.ops.determinants import cofactors, det, slogdet
from tinygrad_lc.ops.diagonals import diagonal
from tinygrad_lc.ops.differences import unwrap
from tinygrad_lc.ops.exponentials import (
    exp, exp2, expm1, frexp, ldexp, log, log1p, log2, log10, log_sigmoid, logaddexp, logaddexp2,
    sigmoid, softplus,
)
from tinygrad_lc.ops.images import fold, unfold, window_max
from tinygrad_lc.ops.incomplete import betainc, betaincc, gammainc, gammaincc, stdtr
from tinygrad_lc.ops.indexing import getitem, scatter, setitem
from tinygrad_lc.ops.inverses import inv, least_squares, pinv, solve
from tinygrad_lc.ops.joining import concatenate, stack
from tinygrad_lc.ops.labels import gather, negative_log_likelihood
from tinygrad_lc.ops.normalization import standardize
from tinygrad_lc.ops.norms import norm
from tinygrad_lc.ops.ordering import partition, sort
from tinygrad_lc.ops.probabilities import log_softmax, logsumexp, softmax
from tinygrad_lc.ops.products import matmul
from tinygrad_lc.ops.rearranging import roll, windows
from tinygrad_lc.ops.recurrence import lstm
from tinygrad_lc.ops.reductions import max, mean, min, prod, sum
from tinygrad_lc.ops.rounding import (
    angle, ceil, floor, floor_divide, fmod, heaviside, imag, nextafter, remainder, rint, round,
    sign, spacing, trunc,
)
from tinygrad_lc.ops.selection import clip, fmax, fmin, maximum, minimum, relu, where
from tinygrad_lc.ops.series import bessel_i, sinc
from tinygrad_lc.ops.shaping import broadcast_to, cast, copy, reshape, transpose
from tinygrad_lc.ops.signals import convolve, interp
from tinygrad_lc.ops.special import (
    beta, betaln, digamma, entr, erf, erfc, erfcinv, erfcx, erfinv, gamma, gammaln, gammasgn,
    log_ndtr, logit, ndtr, ndtri, poch, polygamma, rel_entr, rgamma, xlog1py, xlogy,
)
from tinygrad_lc.ops.statistics import bincount, std, var
from tinygrad_lc.ops.triangular import solve_triangular
from tinygrad_lc.ops.trigonometry import (
    arccos, arccosh, arcsin, arcsinh, arctan, arctan2, arctanh, cos, cosh, deg2rad, rad2deg, sin,
    sinh, tan, tanh,
)

__all__ = sorted(name for name, item in globals().items() if callable(item))


def __dir__() -> list[str]:
    return __all__  # without the files that hold them
