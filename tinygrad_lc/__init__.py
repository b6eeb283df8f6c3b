"""A small autograd framework on NumPy: `import tinygrad_lc as tg`."""

import importlib
from typing import TYPE_CHECKING, Any

from tinygrad_lc import losses, ops, wiring
from tinygrad_lc.arrays.advice import instead_of as _instead_of
from tinygrad_lc.arrays.conversion import LostGradientError, tensor
from tinygrad_lc.arrays.dispatch import UnsupportedError, op
from tinygrad_lc.arrays.sparse import Sparse
from tinygrad_lc.engine.op import Op
from tinygrad_lc.engine.tensor import Tensor
from tinygrad_lc.scopes import no_grad, stage
from tinygrad_lc.transforms.derivatives import grad, hvp, jvp, value_and_grad, vjp
from tinygrad_lc.transforms.jacobians import hessian, jacobian
from tinygrad_lc.transforms.modules import tree_map
from tinygrad_lc.transforms.scan import scan
from tinygrad_lc.transforms.vectors import flatten

if TYPE_CHECKING:  # so that editors and type checkers know the lazy names
    from tinygrad_lc import datasets, linear, nn, numpy, optim, plot, scipy, sklearn, testing
    from tinygrad_lc.check import GradientError, check_layer, gradcheck
    from tinygrad_lc.compiler import CompileError, compile
    from tinygrad_lc.randomness import seed
    from tinygrad_lc.stepper import explain
    from tinygrad_lc.storage import load, save
    from tinygrad_lc.training import fit, minibatches, predict
    from tinygrad_lc.transforms.mapping import vmap

__version__ = "0.1.0"


# These load on first use, so that importing the package costs little more than NumPy.
_LAZY_MODULES = (
    "datasets", "linear", "nn", "numpy", "optim", "plot", "scipy", "sklearn", "testing",
)  # fmt: skip
_LAZY_NAMES = {
    "GradientError": "check",
    "check_layer": "check",
    "gradcheck": "check",
    "explain": "stepper",
    "CompileError": "compiler",
    "compile": "compiler",
    "fit": "training",
    "minibatches": "training",
    "predict": "training",
    "seed": "randomness",
    "load": "storage",
    "save": "storage",
    "vmap": "transforms.mapping",
}


def __getattr__(name: str) -> Any:
    if name in _LAZY_MODULES:
        return importlib.import_module(f"{__name__}.{name}")
    if name not in _LAZY_NAMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}{_instead_of(name)}")
    found = getattr(importlib.import_module(f"{__name__}.{_LAZY_NAMES[name]}"), name)
    globals()[name] = found
    return found


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY_MODULES, *_LAZY_NAMES})
