"""The twin of a SciPy sparse matrix. A program takes the matrix whole, however much it stores."""

from typing import Any, NoReturn

import numpy as np

from tinygrad_lc.arrays.matrices import ready_to_multiply
from tinygrad_lc.arrays.standins import StandIn
from tinygrad_lc.compiler.program import CompileError, Opaque, form_of
from tinygrad_lc.compiler.purity import plain
from tinygrad_lc.compiler.reads import Place
from tinygrad_lc.compiler.tracers import Role, Tracer
from tinygrad_lc.engine.hooks import interpreter
from tinygrad_lc.ops import matmul


def matrix_twin(mirror: Any, place: Place, name: str) -> Any:
    reads, real = mirror.reads, mirror.reads.values[place]
    if not mirror.trace:
        return real.copy()
    reads.same_type(place)
    for fact in ("shape", "dtype"):
        reads.require(f"{place}.{fact} == {reads.literal(getattr(real, fact))}")
    ready = reads.read(f"{reads.literal(ready_to_multiply)}({place})")
    tracer = mirror.trace.input(reads.values[ready], Role.ARGUMENT)
    reads.inputs[tracer.term] = ready
    mirror.trace.names.give(tracer.term, name)
    return MatrixTwin(tracer, type(real), name)


def call_method(matrix: Any, name: str, *args: Any) -> Any:
    """A call of its own, since the back ends take any other method for that of an array."""
    return getattr(matrix, name)(*args)


def for_users_op(item: Any) -> Any:
    """An op that stays one call gets a real matrix. As eagerly, that is a copy."""
    return item.after("copy").tracer if type(item) is MatrixTwin else item


class MatrixTwin(StandIn):
    """It has a shape and a dtype, and can be transposed, converted and multiplied."""

    __array_ufunc__ = None  # so that `array @ twin` comes here

    def __init__(self, tracer: Tracer, kind: type, label: str) -> None:
        self.tracer, self._kind, self._label = tracer, kind, label
        self.shape, self.dtype = tracer.example.shape, tracer.example.dtype
        self.ndim = len(self.shape)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._kind  # so that isinstance() takes the branch that it does eagerly

    def after(self, method: str, *args: Any) -> "MatrixTwin":
        example = call_method(self.tracer.example, method, *args)
        term = interpreter.get().add(
            Opaque(call_method), (self.tracer.term, method, *args), {}, form_of(example)
        )
        return MatrixTwin(Tracer(term, example), type(example), self._label)

    @property
    def T(self) -> "MatrixTwin":
        return self.after("transpose")

    def astype(self, dtype: Any) -> "MatrixTwin":
        return self.after("astype", np.dtype(dtype))

    def __matmul__(self, other: Any) -> np.ndarray:
        return matmul(self, plain(other))  # as eagerly, a tracked tensor is refused

    def __rmatmul__(self, other: Any) -> np.ndarray:
        return matmul(other, self)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.tracer.example, name):
            raise AttributeError(f"{self._kind.__name__!r} object has no attribute {name!r}")
        self._refuse()

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise CompileError(
            f"`{self._label}` is a sparse matrix, of which compiled code can use only .shape, "
            ".dtype, .T, .astype and matrix products. Do the rest outside, and pass in the result."
        )

    tocsr = __array__ = __bool__ = __getitem__ = __setitem__ = __neg__ = __abs__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __pow__ = _refuse
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse
    __hash__ = object.__hash__
