"""`scipy.stats`: distributions whose methods are ours where we have a formula, and else SciPy's."""

from collections.abc import Callable
from typing import Any

import scipy.stats

from tinygrad_lc.scipy import _multivariate, _univariate
from tinygrad_lc.scipy._forwarding import either, names_of

__all__, __getattr__, __dir__ = names_of(scipy.stats)

_METHODS = ("pdf", "logpdf", "pmf", "logpmf", "cdf", "logcdf", "sf", "logsf", "entropy")


def _method(distribution: str, formulas: Any, name: str) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        theirs = getattr(getattr(scipy.stats, distribution), name)
        return either(theirs, getattr(formulas, name), args, kwargs)

    call.__name__, call.__qualname__ = name, f"{distribution}.{name}"
    return call


class _Distribution:
    def __init__(self, name: str, formulas: Any) -> None:
        self._original = getattr(scipy.stats, name)
        self.__doc__ = self._original.__doc__
        for method in _METHODS:
            if hasattr(formulas, method):
                setattr(self, method, _method(name, formulas, method))

    def __call__(self, *args: Any, **kwargs: Any) -> "_Frozen":
        return _Frozen(self, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._original, name)


class _Frozen:
    """A distribution with its parameters, as `norm(loc, scale)` gives."""

    __slots__ = ("_args", "_distribution", "_kwargs", "_original")

    def __init__(self, distribution: _Distribution, args: Any, kwargs: dict[str, Any]) -> None:
        self._distribution, self._args, self._kwargs = distribution, args, kwargs
        self._original: Any = None

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        earlier = getattr(self._original, "random_state", None)
        # Frozen anew, since training changes the parameters. A seeded stream of draws goes on.
        self._original = self._distribution._original(*self._args, **self._kwargs)
        if earlier is not None:
            self._original.random_state = earlier
        return getattr(self._original, name)


def _with_parameters(name: str) -> Callable[..., Any]:
    unused = {"seed", "allow_singular"} if name == "entropy" else {"seed"}

    def call(self: _Frozen, *args: Any, **kwargs: Any) -> Any:
        parameters = {key: value for key, value in self._kwargs.items() if key not in unused}
        args += tuple(kwargs.pop(point) for point in ("x", "k") if point in kwargs)
        return getattr(self._distribution, name)(*args, *self._args, **parameters, **kwargs)

    return call


for _name in _METHODS:  # as real methods, so that the compiler sees which parameters they read
    setattr(_Frozen, _name, _with_parameters(_name))

norm = _Distribution("norm", _univariate.Normal())
t = _Distribution("t", _univariate.StudentT())
gamma = _Distribution("gamma", _univariate.Gamma())
chi2 = _Distribution("chi2", _univariate.ChiSquared())
beta = _Distribution("beta", _univariate.Beta())
poisson = _Distribution("poisson", _univariate.Poisson())
multivariate_normal = _Distribution("multivariate_normal", _multivariate.Normal())
dirichlet = _Distribution("dirichlet", _multivariate.Dirichlet())
