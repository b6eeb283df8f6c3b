"""Every op, one file for each family. Importing a family binds it to NumPy's functions."""

from tinygrad_lc.ops import keywords, missing, padding, queries, splitting, taking, ufunc_methods
from tinygrad_lc.ops.activations import *
from tinygrad_lc.ops.arithmetic import *
from tinygrad_lc.ops.constructors import *
from tinygrad_lc.ops.contractions import *
from tinygrad_lc.ops.convolution import *
from tinygrad_lc.ops.cumulative import *
from tinygrad_lc.ops.decompositions import *
from tinygrad_lc.ops.diagonals import *
from tinygrad_lc.ops.differences import *
from tinygrad_lc.ops.exponentials import *
from tinygrad_lc.ops.images import *
from tinygrad_lc.ops.indexing import *
from tinygrad_lc.ops.inverses import *
from tinygrad_lc.ops.joining import *
from tinygrad_lc.ops.labels import *
from tinygrad_lc.ops.normalization import *
from tinygrad_lc.ops.norms import *
from tinygrad_lc.ops.ordering import *
from tinygrad_lc.ops.probabilities import *
from tinygrad_lc.ops.products import *
from tinygrad_lc.ops.rearranging import *
from tinygrad_lc.ops.recurrence import *
from tinygrad_lc.ops.reductions import *
from tinygrad_lc.ops.rounding import *
from tinygrad_lc.ops.selection import *
from tinygrad_lc.ops.series import *
from tinygrad_lc.ops.shaping import *
from tinygrad_lc.ops.signals import *
from tinygrad_lc.ops.special import *
from tinygrad_lc.ops.statistics import *
from tinygrad_lc.ops.trigonometry import *

__all__ = sorted(name for name, item in globals().items() if callable(item))


def __dir__() -> list[str]:
    return __all__  # without the files that hold them
